"""Records a pre-emption in Redis."""

from gpuqueue.model import codec
from gpuqueue.model.text import printable
from gpuqueue.scheduling.preemption import Preemption
from gpuqueue.store.connection import Store


def record(store: Store, preemption: Preemption) -> bool:
    """Ask the workers for its stops, and keep its room.

    Return False if any of its jobs has moved on meanwhile, or the room has been drained.
    """
    waiting = preemption.waiting
    return store.script(
        "preempt",
        bool,
        queue=waiting.name,
        head=waiting.head,
        stops=[{"id": stop.job, "run": stop.key} for stop in preemption.stops],
        detail=printable(f"gave way to job {waiting.head} ({waiting.queue.request.user})"),
        room=codec.dumps(preemption.room),
        placement=codec.dumps(preemption.placement),
        kept_until=preemption.room.until,
    )
