"""Records a pre-emption in Redis."""

from gpuqueue.model import codec
from gpuqueue.model.text import printable
from gpuqueue.scheduling.preemption import Preemption
from gpuqueue.store.connection import Store

AGREED_S = 10  # how long a worker's agreement counts


def record(store: Store, preemption: Preemption, worker: str) -> bool:
    """Record that this worker would start its rank of the job. Once all have, ask for the stops and keep the room.

    Return False if another worker has yet to agree, any of the jobs has moved on, or the room has been drained.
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
        placements=codec.dumps(preemption.placements),
        worker=worker,
        agreed_ms=AGREED_S * 1000,
        kept_until=preemption.room.until,
    )
