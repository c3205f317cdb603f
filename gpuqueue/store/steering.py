"""What people do to jobs."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from gpuqueue.model import ENDED_STATES, Request
from gpuqueue.store import queues
from gpuqueue.store.connection import Store, chunks
from gpuqueue.store.jobs import Record

# Those that take jobs out of a queue go last job first, so that none is set free by the ones before it.
LAST_FIRST = ("cancel", "hold")


def apply(
    store: Store, action: str, records: Sequence[Record], user: str, change: Callable[[Request], Request] | None = None
) -> list[int]:
    """Run cancel, retry, hold, release or priority. Returns the jobs whose state did not allow it."""
    refused = []
    for chunk in chunks(sorted(records, key=lambda record: record.id, reverse=action in LAST_FIRST)):
        moves = {}
        if change:
            for name, waiting in queues.by_name(store, {record.queue_name for record in chunk}).items():
                request = change(waiting.queue.request)
                kind = waiting.queue.kind if request.mem_mib is None else ""
                moves[name] = queues.definition(replace(waiting.queue, request=request, kind=kind))
        refused += store.script(
            action,
            bulk=True,
            ids=[record.id for record in chunk],
            ended={record.id: True for record in chunk if record.state in ENDED_STATES},
            queues=moves,
            user=user,
            forced=f"{action} by {user}",
        )
    return sorted(refused)
