"""The base of the client's internal parts.

The command line and the dashboard need more than the public `Client` offers, and never touch the store themselves.
They make a part from their client instead, such as `Operations(client).forget("gpu3")`. Parts are not public API.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpuqueue.client import Client
    from gpuqueue.store.connection import Store


class Part:
    """A group of related calls on one client's Redis. It keeps no state, so it is made wherever it is needed."""

    def __init__(self, client: "Client") -> None:
        self._store = client._store


def connection_for_worker(client: "Client") -> "Store":
    """Return the client's connection, for `worker` and `run` to hand to the worker that they start."""
    return client._store
