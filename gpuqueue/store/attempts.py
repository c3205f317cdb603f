"""Stores an attempt's steps in Redis. Each after the claim names the attempt's key, so it is safe to send twice."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpuqueue.attempts.live import Listing, LiveAttempt, Sample
from gpuqueue.attempts.outcomes import Circumstances, Ending, Verdict, judge
from gpuqueue.attempts.ranks import for_rank
from gpuqueue.model import codec
from gpuqueue.model.jobs import Attempt, Placement, Queue
from gpuqueue.model.text import printable
from gpuqueue.scheduling.snapshot import Waiting
from gpuqueue.store import accounts, queues
from gpuqueue.store.connection import Store, pairs
from gpuqueue.store.jobs import Record

KEPT_TAIL_BYTES = 8192

Samples = Sequence[Sample]


@dataclass(frozen=True)
class Memory:
    mem_mib: int | None = None
    source: str | None = None
    peak_mib: int | None = None
    peak_ram_mib: int | None = None

    @classmethod
    def of(cls, attempt: LiveAttempt) -> "Memory":
        return cls(attempt.mem_mib, attempt.source, attempt.meter.peak_mib or None, attempt.meter.ram_mib or None)


@dataclass(frozen=True)
class Taken:
    record: Record
    envelope: str
    default_limit_s: float | None


def taken(reply: Any) -> Taken | str:
    """Return the job in Redis's reply to a claim, or the word that says why there is none."""
    if isinstance(reply, str):
        return reply
    job_id, fields, envelope, limit_s = reply
    return Taken(Record(pairs(fields) | {"id": job_id}), envelope or "", float(limit_s) if limit_s else None)


def _start_fields(key: str, placements: Sequence[Placement], memory: Memory) -> dict[str, Any]:
    return {
        "run": key,
        "worker": placements[0].worker,
        "node": placements[0].node,
        "placements": codec.dumps(placements),
        "ranks": len(placements) if len(placements) > 1 else None,
        "mem": memory.mem_mib,
        "source": memory.source,
    }


def claim(
    store: Store, waiting: Waiting, key: str, placement: Placement, memory: Memory, redis_run: str
) -> Taken | str:
    """Take the queue's first job, or return a word for why not: gone, closed, limit, paused or restarted.

    The claim of a rank only says that it is ready, and gets the word `gathering`, unless it is the last of its job.
    """
    reply = store.script(
        "claim",
        queue=waiting.name,
        uuids=placement.uuids,
        stagger_ms=math.ceil(waiting.queue.request.stagger_s * 1000),
        redis_run=redis_run,
        is_rank=waiting.queue.request.ranks > 1,
        **_start_fields(key, [placement], memory),
    )
    return taken(reply)


def adopt(store: Store, job_id: int, token: str, key: str, attempt: Attempt, memory: Memory) -> Listing:
    """Tell Redis of an attempt that it does not list, and return what it makes of that."""
    run = key.removesuffix(f"-{attempt.rank}") if attempt.rank else key
    fields = _start_fields(run, attempt.placements, memory)
    fields["rank"] = attempt.rank
    answer = store.script("adopt", id=job_id, token=token, attempt=attempt.number, started=attempt.started_at, **fields)
    return Listing(answer)


def progress(store: Store, attempt: LiveAttempt, log_dir: str) -> None:
    """Store what a running attempt has been seen to use, and where it is."""
    memory = Memory.of(attempt)
    store.script(
        "progress",
        id=attempt.job_id,
        run=attempt.key,
        mem=memory.mem_mib,
        source=memory.source,
        peak=memory.peak_mib,
        note=attempt.note or None,
        so_far=codec.dumps(attempt.summary(log_dir)),
        samples=codec.dumps(attempt.samples),
    )


def note_code(store: Store, job_id: int, token: str, attempt: int, code: str) -> None:
    store.script("code", id=job_id, token=token, attempt=attempt, code=code)


def unclaim(store: Store, job_id: int, key: str, queue: Queue | None = None) -> None:
    """Put back a job that was never launched: in this queue, or else in the one that it came from."""
    store.script("finish", id=job_id, run=key, state="queued", queue=queue and queues.definition(queue))


def finish(
    store: Store,
    job_id: int,
    key: str,
    queue: Queue,
    verdict: Verdict,
    attempt: Attempt,
    mem_source: str | None = None,
    tail: bytes = b"",
    samples: Samples = (),
    ending: Ending | None = None,
) -> bool:
    """End an attempt with its verdict. Return False if it no longer holds the job.

    For a job across nodes this ends one rank, and needs its `ending`. The last rank to end also ends the attempt.
    """
    usage = accounts.by_day(replace(attempt, placements=(attempt.placements[attempt.rank],)))
    if ending and len(attempt.placements) > 1:
        verdict, attempt = for_rank(verdict, ending, attempt)
    outcome = "failed" if verdict.failure else "stopped" if verdict.state == "queued" else verdict.state
    attempt = replace(attempt, failure=verdict.failure, reason=verdict.reason, outcome=outcome, samples=tuple(samples))
    moved = verdict.request != queue.request
    applied = store.script(
        "finish",
        raw=tail[-KEPT_TAIL_BYTES:],
        id=job_id,
        run=key,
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
        precedence=verdict.precedence,
        tail_of=attempt.rank,
        usage=usage,
        keep_usage_s=accounts.KEEP_DAYS * accounts.DAY_S,
    )
    return bool(applied)


def finish_lost(
    store: Store, record: Record, key: str, ending: Ending, attempt: Attempt, mem_source: str | None = None
) -> None:
    """End an attempt that no worker can account for, from what Redis has on it."""
    queue = queues.by_name(store, [record.queue_name])[record.queue_name].queue
    verdict = judge(record.id, record.spec, queue.request, record.tally, ending, Circumstances())
    finish(store, record.id, key, queue, verdict, attempt, mem_source, ending=ending)
