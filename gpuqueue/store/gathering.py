"""The steps in Redis by which the workers of a job across nodes all reserve room for it before it starts."""

import os
from collections.abc import Sequence

from gpuqueue.model import codec
from gpuqueue.model.jobs import Placement
from gpuqueue.store.connection import Store

GATHER_S = 10  # reservations that are not complete by then are given up
REST_MS = 150


def begin(store: Store, queue_name: str, plan: Sequence[Placement]) -> bool:
    """Call these workers to reserve for the queue's first job. Return False if it or any of them is already called."""
    run = os.urandom(12).hex()
    return store.script("gather", bool, queue=queue_name, plan=codec.dumps(plan), run=run, within_ms=GATHER_S * 1000)


def decline(store: Store, worker: str, key: str) -> None:
    """End the gathering in which this worker was to have the rank with this key."""
    store.script("decline", bool, worker=worker, run=key, rest_ms=REST_MS)
