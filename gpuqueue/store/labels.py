"""The text that the program which submitted a batch keeps with it. The queue itself never reads it."""

from collections.abc import Collection

from gpuqueue.store.connection import Store


def read(store: Store, batches: Collection[int]) -> dict[int, tuple[range, str]]:
    """Return the job ids and the label of each of these batches that exists."""
    rows = store.commands([("HMGET", f"gq:batch:{number}", "first", "last", "label") for number in batches])
    return {
        number: (range(int(first), int(last) + 1), label or "")
        for number, (first, last, label) in zip(batches, rows, strict=True)
        if first
    }
