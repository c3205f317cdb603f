"""The steps in Redis by which the workers of a job across nodes gather, and by which a lost one's ranks are settled."""

import os
from collections.abc import Sequence

from gpuqueue.attempts.outcomes import Cause, Ending
from gpuqueue.model import codec
from gpuqueue.model.jobs import Attempt, Placement
from gpuqueue.model.ranks import rank_key
from gpuqueue.store import attempts, batches, jobs
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Record

GATHER_S = 10  # reservations that are not complete by then are given up
REST_MS = 150


def gather(store: Store, queue_name: str, plan: Sequence[Placement]) -> bool:
    """Call these workers to reserve for the queue's first job. Return False if it or any of them is already called."""
    run = os.urandom(12).hex()
    return bool(store.script("gather", queue=queue_name, plan=codec.dumps(plan), run=run, within_ms=GATHER_S * 1000))


def decline(store: Store, worker: str, key: str) -> None:
    store.script("decline", worker=worker, run=key, rest_ms=REST_MS)


def fetch(store: Store, job_id: int, key: str) -> attempts.Taken | str:
    """Return what a worker needs to launch a rank, or a word if its attempt is over."""
    return attempts.taken(store.script("rank", id=job_id, run=key))


def jobs_of(store: Store, worker: str) -> list[int]:
    """Return the ids of the jobs that have a rank on this worker which has not ended."""
    return [int(job_id) for job_id in store.command("HKEYS", f"gq:ranks:{worker}")]


def settle_lost(store: Store, record: Record, rank: int, detail: str, seen_at: float = 0) -> None:
    """End a rank that no worker can account for. `seen_at` is when its worker was last heard from."""
    started_at = record.started_at or 0
    # A rank outlives its worker, so it may have worked on until now, and a restart could destroy that.
    ending = Ending(Cause.LOST, batches.redis_time(store) - started_at, detail=detail)
    seconds = max(0, seen_at - started_at)
    attempt = Attempt(record.attempt, record.placements, started_at, seconds, mem_mib=record.mem_mib, rank=rank)
    attempts.finish_lost(store, record, rank_key(record.run, rank), ending, attempt, record.mem_source)


def settle_forgotten(store: Store, worker: str, who: str = "", seen_at: float = 0) -> None:
    """End all the ranks of a worker that has been given up."""
    for record in jobs.read(store, jobs_of(store, worker)):
        for rank, placement in enumerate(record.placements):
            if placement.worker == worker:
                settle_lost(store, record, rank, f"{placement.node} was given up{who and f' by {who}'}", seen_at)
