"""Compare-and-swap, for values that several processes read, change and write back."""

from collections.abc import Sequence

from gpuqueue.store.connection import Store
from gpuqueue.store.scripts import Reply


class _SwapReply(Reply):
    stale: frozenset[str] = frozenset()


def swap(
    store: Store,
    rows: Sequence[tuple[str, str, str]],
    keep_s: int | None = None,
    wake: bool = False,
    bulk: bool = False,
) -> frozenset[str]:
    """Store each row's new value if its key still has the old one, and return the keys that did not.

    A row is a key, its old value or "" for none, and its new value. With `wake`, a worker then looks for jobs to start.
    """
    return store.script("swap", _SwapReply, bulk=bulk, rows=rows, keep_s=keep_s, wake=wake).stale
