"""The life of an attempt. Every step after the claim names its run, so it is safe to send twice."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpuqueue import codec
from gpuqueue.model import Attempt, Placement, Queue
from gpuqueue.scheduling.outcomes import Ending, Setting, Verdict, judge
from gpuqueue.scheduling.snapshot import Waiting
from gpuqueue.store import accounts, queues
from gpuqueue.store.connection import Store, pairs
from gpuqueue.store.jobs import Record
from gpuqueue.text import printable

KEPT_TAIL_BYTES = 8192

Samples = Sequence[Sequence[float]]


@dataclass(frozen=True)
class Memory:
    mem_mib: int | None = None
    source: str | None = None
    peak_mib: int | None = None


@dataclass(frozen=True)
class Claimed:
    record: Record
    envelope: str
    default_limit_s: float | None


def _start_fields(run: str, placement: Placement, memory: Memory) -> dict[str, Any]:
    return {
        "run": run,
        "worker": placement.worker,
        "node": placement.node,
        "placements": codec.dumps([placement]),
        "mem": memory.mem_mib,
        "source": memory.source,
    }


def claim(
    store: Store, waiting: Waiting, run: str, placement: Placement, memory: Memory, redis_run: str
) -> Claimed | str:
    """The queue's first job, or a word for why not: gone, closed, limit, paused or restarted."""
    reply = store.script(
        "claim",
        queue=waiting.name,
        uuids=placement.uuids,
        stagger_ms=math.ceil(waiting.queue.request.stagger_s * 1000),
        redis_run=redis_run,
        **_start_fields(run, placement, memory),
    )
    if isinstance(reply, str):
        return reply
    job_id, fields, envelope, limit_s = reply
    return Claimed(Record(pairs(fields) | {"id": job_id}), envelope or "", float(limit_s) if limit_s else None)


def adopt(store: Store, job_id: int, token: str, run: str, attempt: Attempt, memory: Memory) -> str:
    """adopted; superseded, if the job has moved on; or foreign, if this Redis has never had it."""
    fields = _start_fields(run, attempt.placements[0], memory)
    answer: str = store.script(
        "adopt", id=job_id, token=token, attempt=attempt.number, started=attempt.started_at, **fields
    )
    return answer


def progress(store: Store, job_id: int, run: str, memory: Memory, note: str, samples: Samples) -> None:
    store.script(
        "progress",
        id=job_id,
        run=run,
        mem=memory.mem_mib,
        source=memory.source,
        peak=memory.peak_mib,
        note=note or None,
        samples=codec.dumps(samples),
    )


def unclaim(store: Store, job_id: int, run: str) -> None:
    """Put back a job that was never launched."""
    store.script("finish", id=job_id, run=run, state="queued")


def finish(
    store: Store,
    job_id: int,
    run: str,
    queue: Queue,
    verdict: Verdict,
    attempt: Attempt,
    mem_source: str | None = None,
    tail: bytes = b"",
    samples: Samples = (),
) -> bool:
    """False if the run no longer holds the job."""
    attempt = replace(attempt, failure=verdict.failure, reason=verdict.reason)
    moved = verdict.request != queue.request
    applied = store.script(
        "finish",
        raw=tail[-KEPT_TAIL_BYTES:],
        id=job_id,
        run=run,
        state=verdict.state,
        failure=verdict.failure,
        reason=printable(verdict.reason) or None,
        queue=queues.definition(replace(queue, request=verdict.request)) if moved else None,
        tally=codec.dumps(verdict.tally),
        attempt=codec.dumps(attempt),
        seconds=attempt.seconds,
        exit_code=attempt.exit_code,
        mem=attempt.mem_mib,
        source=mem_source,
        peak=attempt.peak_mib,
        samples=codec.dumps(samples) if samples else None,
        usage=accounts.by_day(attempt),
        keep_usage_s=accounts.KEEP_DAYS * accounts.DAY_S,
    )
    return bool(applied)


def finish_lost(
    store: Store, record: Record, run: str, ending: Ending, attempt: Attempt, mem_source: str | None = None
) -> None:
    """End an attempt that no worker can account for, from what Redis has on it."""
    queue = queues.by_name(store, [record.queue_name])[record.queue_name].queue
    verdict = judge(record.id, record.spec, queue.request, record.tally, ending, Setting())
    finish(store, record.id, run, queue, verdict, attempt, mem_source)
