"""Runs the script of a user's action, such as cancel or hold, on jobs in Redis."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from gpuqueue.model.jobs import Request
from gpuqueue.model.states import ENDED_STATES
from gpuqueue.store import queues
from gpuqueue.store.connection import Store, chunks
from gpuqueue.store.jobs import Record
from gpuqueue.store.scripts import Reply

# Those that take jobs out of a queue go last job first, so that none is set free by the ones before it.
LAST_FIRST = ("cancel", "hold")


class _ActionReply(Reply):
    done: int  # how many of the jobs there was time for
    refused: tuple[int, ...] = ()


def apply(
    store: Store,
    action: str,
    records: Sequence[Record],
    user: str,
    change: Callable[[Request], Request] | None = None,
    seen: Mapping[int, Collection[str]] | None = None,
    reason: str | None = None,
) -> list[int]:
    """Run the action with this name, and return the jobs whose state did not allow it.

    With `seen`, each job must also be in one of the stored states that it gives for its id. `change` gives a retried
    job its new request, and `reason` is for a hold.
    """
    refused: list[int] = []
    for chunk in chunks(sorted(records, key=lambda record: record.id, reverse=action in LAST_FIRST)):
        moves = {}
        if change:
            for name, waiting in queues.by_name(store, {record.queue_name for record in chunk}).items():
                moves[name] = queues.definition(replace(waiting.queue, request=change(waiting.queue.request)))
        ids = [record.id for record in chunk]
        ended = {record.id: True for record in chunk if record.state in ENDED_STATES}
        states = {job_id: dict.fromkeys(seen[job_id], True) for job_id in ids} if seen else None
        while ids:
            reply = store.script(
                action,
                _ActionReply,
                bulk=True,
                ids=ids,
                ended=ended,
                seen=states,
                queues=moves,
                user=user,
                reason=reason,
                forced=f"{action} by {user}",
            )
            ids = ids[reply.done :]
            refused += reply.refused
    return sorted(refused)
