"""Stores an attempt's steps in Redis. Each after the claim names the attempt's key, so it is safe to send twice.

A worker runs one rank of an attempt, and most attempts have no other.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum

from gpuqueue.attempts.live import Listing, LiveAttempt
from gpuqueue.attempts.outcomes import Cause, Ending, RunConditions, Verdict, judge
from gpuqueue.attempts.ranks import for_rank
from gpuqueue.model import codec
from gpuqueue.model.jobs import Attempt, Placement, Queue
from gpuqueue.model.ranks import rank_key
from gpuqueue.model.states import JobState
from gpuqueue.model.text import printable
from gpuqueue.scheduling.snapshot import Waiting
from gpuqueue.store import batches, queues, usage
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Record
from gpuqueue.store.scripts import Reply

KEPT_TAIL_BYTES = 8192


class ClaimOutcome(StrEnum):
    CLAIMED = "claimed"
    GATHERING = "gathering"  # this rank is ready, and others are not yet
    GONE = "gone"  # the queue has no job that may start
    CLOSED = "closed"  # the node is drained, or has been given up
    LIMIT = "limit"  # a limit of the lab or of the batch forbids it
    PAUSED = "paused"  # --stagger makes it wait
    RESTARTED = "restarted"  # Redis has restarted, and has yet to hear what runs


class ClaimReply(Reply):
    """Redis's answer to a worker that asks for a job. All but `outcome` is set only if the worker has got one."""

    outcome: ClaimOutcome
    record: Record | None = None
    envelope: str = ""
    default_limit_s: float | None = None
    written_count: int = 0  # the length of its batch's list of changed files
    service: Record | None = None  # the one that it uses


def claim(
    store: Store,
    waiting: Waiting,
    key: str,
    placement: Placement,
    redis_run: str,
    mem_mib: int | None,
    source: str | None,
) -> ClaimReply:
    """Take the queue's first job, to run under `key` with `mem_mib` on each GPU, a figure that comes from `source`.

    For a job across nodes, only the last rank's claim starts the attempt. The others then `fetch` it.
    """
    return store.script(
        "claim",
        ClaimReply,
        queue=waiting.name,
        run=key,
        placement=codec.dumps(placement),
        redis_run=redis_run,
        ranks=waiting.queue.request.ranks,
        max_running=waiting.queue.request.max_running,
        stagger_ms=math.ceil(waiting.queue.request.stagger_s * 1000),
        mem=mem_mib,
        source=source,
    )


def fetch(store: Store, job_id: int, key: str) -> ClaimReply:
    """Return the job for a rank whose attempt another worker's claim has started."""
    return store.script("fetch", ClaimReply, id=job_id, run=key)


def unclaim(store: Store, job_id: int, key: str, queue: Queue | None = None, hold_reason: str = "") -> None:
    """Put back a job that was never launched: in this queue, or else in its own. With a reason, it is held."""
    new_queue, reason = queue and queues.definition(queue), printable(hold_reason) or None
    store.script("unclaim", bool, id=job_id, run=key, queue=new_queue, hold_reason=reason)


def adopt(store: Store, attempt: LiveAttempt) -> Listing:
    """Tell Redis of an attempt that it does not list, and return what it makes of that."""
    return store.script(
        "adopt",
        Listing,
        id=attempt.job_id,
        token=attempt.token,
        rank=attempt.rank,
        attempt={
            "number": attempt.attempt,
            "started": attempt.started_at,
            "run": attempt.key.removesuffix(rank_key("", attempt.rank)),
            "placements": codec.dumps(attempt.placements),
        },
        mem=attempt.mem_mib,
        source=attempt.source,
    )


def progress(store: Store, attempt: LiveAttempt, log_dir: str) -> None:
    """Store what a running attempt has been seen to use, and where its log is."""
    so_far = attempt.summary(log_dir)
    store.script(
        "progress",
        bool,
        id=attempt.job_id,
        run=attempt.key,
        mem=so_far.mem_mib,
        source=attempt.source,
        peak=so_far.peak_mib,
        note=attempt.note or None,
        so_far=codec.dumps(replace(so_far, samples=())),
        samples=codec.dumps(so_far.samples),
    )


def note_code(store: Store, job_id: int, token: str, attempt: int, code: str) -> None:
    store.script("code", bool, id=job_id, token=token, attempt=attempt, code=code)


def finish(
    store: Store,
    job_id: int,
    key: str,
    queue: Queue,
    verdict: Verdict,
    attempt: Attempt,
    ending: Ending,
    mem_source: str | None = None,
    written: Sequence[str] = (),
    remark: str = "",
) -> bool:
    """End one rank with its verdict. The last rank to end also ends the attempt.

    A job that is queued again gets the `remark` when it succeeds. Return False if the rank no longer holds the job.
    """
    used = usage.entries(store, queue.request.user, attempt)
    verdict, attempt = for_rank(verdict, ending, attempt)
    outcome = "failed" if verdict.failure else "stopped" if verdict.state == JobState.QUEUED else verdict.state
    stored = replace(attempt, failure=verdict.failure, reason=verdict.reason, outcome=outcome, samples=())
    has_new_request = verdict.request != queue.request
    return store.script(
        "finish",
        bool,
        raw=ending.tail[-KEPT_TAIL_BYTES:],
        id=job_id,
        run=key,
        state=verdict.state,
        failure=verdict.failure,
        reason=printable(verdict.reason) or None,
        queue=queues.definition(replace(queue, request=verdict.request)) if has_new_request else None,
        tally=codec.dumps(verdict.tally),
        attempt=codec.dumps(stored),
        seconds=attempt.seconds,
        exit_code=attempt.exit_code,
        mem=attempt.mem_mib,
        source=mem_source,
        peak=attempt.peak_mib,
        samples=codec.dumps(attempt.samples) if attempt.samples else None,
        precedence=verdict.precedence,
        undoes=verdict.undoes or None,
        remark=remark or None,
        tail_of=attempt.rank,  # the rank whose last output is kept, if this report decides
        usage=used,
        written=list(map(codec.dumps, written)) or None,  # as ASCII, since cjson cannot read every path
    )


def finish_lost(store: Store, record: Record, rank: int, detail: str, seen_at: float = 0) -> None:
    """End a rank that no worker can account for. `seen_at` is when its worker was last heard from."""
    started_at = record.started_at or 0
    # A rank outlives its worker, so it may have worked on until now, and a restart could destroy that.
    ending = Ending(Cause.LOST, batches.redis_time(store) - started_at, detail=detail)
    seconds = max(0, seen_at - started_at)
    attempt = Attempt(record.attempt, record.placements, started_at, seconds, mem_mib=record.mem_mib, rank=rank)
    attempt = replace(attempt, code=record.code(record.attempt))
    queue = queues.by_name(store, [record.queue_name])[record.queue_name].queue
    verdict = judge(record.id, record.spec, queue.request, record.tally, ending, RunConditions())
    remark = f"what attempt {record.attempt} did after its node's last heartbeat was checked only in its folders"
    outcome = (verdict, attempt, ending, record.mem_source)
    finish(
        store,
        record.id,
        rank_key(record.run, rank),
        queue,
        *outcome,
        remark=remark * (verdict.undoes and record.spec.watch),
    )
