"""Finds the jobs that another program, such as `rq empty`, has deleted from Redis, and writes them off."""

from collections.abc import Sequence

from gpuqueue.model.jobs import Queue, Request
from gpuqueue.model.states import STORED_STATES
from gpuqueue.store import batches, jobs, queues
from gpuqueue.store.connection import Store, chunks
from gpuqueue.store.scripts import Reply

REASON = "another program deleted it from Redis"
JOBS_PER_STEP = 200


class _DeletedReply(Reply):
    ids: tuple[int, ...] = ()


def find(store: Store) -> list[int]:
    """Return the ids of the jobs that are still counted, and whose record is gone."""
    counted = [job_id for job_id, _ in jobs.scan(store, STORED_STATES)]
    return [job_id for ids in chunks(counted) for job_id in store.script("deleted", _DeletedReply, ids=ids).ids]


def write_off(store: Store, ids: Sequence[int]) -> None:
    """Fail those of these deleted jobs that had not ended. What they asked for is lost, so they cannot run again."""
    for batch in batches.read(store, batches.all_numbers(store)):
        queue = queues.definition(Queue(batch.id, Request(batch.user, pool=queues.DAMAGED)))
        for some in chunks([job_id for job_id in ids if job_id in batch.ids], JOBS_PER_STEP):
            store.script("write_off", bool, bulk=True, batch=batch.id, ids=some, queue=queue, reason=REASON)
