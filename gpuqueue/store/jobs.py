"""Reads jobs from Redis."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import msgspec

from gpuqueue.model import codec
from gpuqueue.model.jobs import Attempt, Placement, Sample, Spec, Tally
from gpuqueue.model.states import STORED_STATES, WAITING_STATES, JobState
from gpuqueue.model.stops import StopReason
from gpuqueue.model.units import parse_ranges
from gpuqueue.store.connection import Store, chunks, to_bytes
from gpuqueue.store.scripts import Reply

EVERY_ID = range(1, 10**14)
SCAN_STEP = 2000

Order = Literal["oldest", "newest", "lately_ended"]


class Words(NamedTuple):
    """What a search reads of a job."""

    id: int
    text: str  # its name, command, user and stored reason
    waits_in: str  # its queue and, if it waits for other jobs, its gates


def _spec(text: str) -> Spec:
    return codec.loads_or(Spec("", "", name="(damaged record)"), text)


def _stored_as(name: str, default: Any) -> Any:
    return msgspec.field(name=name, default=default)


class Record(msgspec.Struct, kw_only=True, dict=True, eq=False):
    """A job as it is stored: the fields of its hash, and its spec."""

    id: int
    batch: int
    user: str
    token: str
    state: JobState
    attempt: int  # the number of its latest attempt, or 0
    queue_name: str = msgspec.field(name="origin")
    rq_status: str = msgspec.field(name="status")
    reason: str = ""
    failure: str | None = None
    exit_code: int | None = None
    hold_reason: str = ""  # why the queue itself has held it
    forced: str | None = None  # the last thing that someone else did to it
    run: str = ""  # the key of its latest attempt
    mem_mib: int | None = _stored_as("mem", None)
    mem_source: str | None = _stored_as("source", None)
    peak_mib: int | None = _stored_as("peak", None)
    submitted_at: float | None = _stored_as("submitted", None)
    started_at: float | None = _stored_as("started", None)
    finished_at: float | None = _stored_as("finished", None)
    ended_waiting: bool = False  # it ended while it waited, so its start and its figures are an earlier attempt's
    begin_at: float | None = None  # its `--begin`, while it is queued
    stop: StopReason | None = None  # why its running attempt has been asked to stop
    stop_detail: str = ""
    undo: int = 0  # the group whose undo it waits for
    rerun: str = ""  # why it has to run again, or has, if it saw the wrong files
    rerun_of: int = 0  # the attempt that did
    reruns: int = 0  # how many have
    revision: int = 0  # how often it has been updated
    confirmed_revision: int = _stored_as("heard", 0)  # the last update that its workers have answered
    update_problem: str = _stored_as("unheeded", "")  # why they could not follow that one
    # The properties below read these.
    _needs: str = _stored_as("needs", "")
    _spec: str = _stored_as("spec", "")
    _so_far: str = _stored_as("so_far", "")
    _tally: str = _stored_as("tally", "{}")
    _placements: str = _stored_as("placements", "[]")
    _codes: dict[int, str] = msgspec.field(name="codes", default_factory=dict)

    @property
    def blocked(self) -> bool:
        """Return whether it is held or waits for other jobs."""
        return self.rq_status == "deferred"

    @property
    def has_started(self) -> bool:
        """Return whether an attempt has begun since the job last waited."""
        return bool(self.attempt) and self.state not in WAITING_STATES and not self.ended_waiting

    @property
    def gates(self) -> list[str]:
        """Return the names of its dependencies."""
        return self._needs.split()

    @cached_property
    def spec(self) -> Spec:
        return _spec(self._spec)

    @property
    def latest(self) -> Attempt | None:
        """Return the attempt that runs, as far as its worker has reported it, or the one with which the job ended."""
        if self._so_far and self.state not in WAITING_STATES:
            with suppress(*codec.ERRORS):
                found = codec.loads(Attempt, self._so_far)
                return found if found.number == self.attempt else None
        return None

    def code(self, attempt: int) -> str | None:
        """Return the code that this attempt started with. That of a snapshot is known before any has."""
        return self._codes.get(attempt) or (self.spec.code if self.spec.snapshot_root else None)

    @property
    def tally(self) -> Tally:
        return codec.loads(Tally, self._tally)

    @cached_property
    def placements(self) -> tuple[Placement, ...]:
        """Return where each rank of its latest attempt is."""
        return codec.loads(tuple[Placement, ...], self._placements)


class _JobsReply(Reply):
    records: tuple[Record, ...] = ()


class _FindReply(Reply):
    jobs: tuple[tuple[int, JobState], ...] = ()
    stopped_at: int = 0  # the last id that it looked at, unless it has reached the end


class _StoredWords(Reply):
    id: int
    spec: str
    other_words: str
    waits_in: str


class _WordsReply(Reply):
    rows: tuple[_StoredWords, ...] = ()


@dataclass(frozen=True)
class GateState:
    members: list[range]
    open: int
    reason: str


def read(store: Store, ids: Sequence[int]) -> list[Record]:
    """Return those of the jobs that exist."""
    return [record for chunk in chunks(ids) for record in store.script("jobs", _JobsReply, ids=list(chunk)).records]


def scan(
    store: Store,
    states: Sequence[str],
    span: range = EVERY_ID,
    order: Order = "oldest",
    expect: int = SCAN_STEP,
    **filters: Any,
) -> Iterator[tuple[int, JobState]]:
    """Yield the id and state of each job in any of these stored states. The filters are user, node and since.

    Each job is looked for in all the states at once, so one that moves between them meanwhile is yielded exactly once.
    The order `lately_ended` reaches only the last jobs to end, and gives the latest first.
    """
    first, last = span.start, span.stop - 1
    step = SCAN_STEP if any(filters.values()) else min(expect, SCAN_STEP)
    while True:
        reply = store.script(
            "find", _FindReply, states=states, first=first, last=last, order=order, step=step, **filters
        )
        yield from reply.jobs
        if not reply.stopped_at:
            return
        first, last = (first, reply.stopped_at - 1) if order == "newest" else (reply.stopped_at + 1, last)


def find(store: Store, state: str, span: range = EVERY_ID, expect: int = SCAN_STEP, **filters: Any) -> Iterator[int]:
    """Yield the ids of the jobs in one stored state. For several states, use `scan`."""
    return (job_id for job_id, _ in scan(store, [state], span, "oldest", expect, **filters))


def words(store: Store, ids: Sequence[int]) -> list[Words]:
    """Return what a search reads of those of the jobs that exist."""
    found = []
    for row in store.script("words", _WordsReply, ids=ids).rows:
        spec = _spec(row.spec)
        found.append(Words(row.id, f"{spec.name} {spec.command} {row.other_words}", row.waits_in))
    return found


def count(store: Store, spans: Sequence[range] = (EVERY_ID,)) -> dict[str, int]:
    """Return how many of these jobs are in each stored state. Each is counted once, however it moves meanwhile."""
    counts: dict[str, int] = dict.fromkeys(STORED_STATES, 0)
    for chunk in chunks(spans):
        found = store.script("count", dict[str, int], spans=[(span.start, span.stop - 1) for span in chunk])
        counts = {state: counts[state] + found[state] for state in counts}
    return counts


def with_remarks(store: Store, spans: Sequence[range]) -> list[int]:
    """Return the ids of the jobs that succeeded with a reason, such as that their output could not be written."""
    found = store.commands([("ZRANGEBYSCORE", "gq:remarks", span.start, span.stop - 1) for span in spans])
    return [int(job_id) for ids in found for job_id in ids]


def gates(store: Store, names: Collection[str]) -> dict[str, GateState]:
    rows = store.commands([("HMGET", f"gq:gate:{name}", "members", "open", "reason") for name in names])
    return {
        name: GateState(parse_ranges([members]), int(still_open), reason)
        for name, (members, still_open, reason) in zip(names, rows, strict=True)
        if members
    }


def attempts(store: Store, job_id: int) -> list[Attempt]:
    """Return a job's ended attempts, oldest first."""
    found = [codec.loads(Attempt, text) for text in store.command("LRANGE", f"gq:attempts:{job_id}", 0, -1)]
    by_number = samples_by_attempt(store, job_id)
    return [
        replace(attempt, code=attempt.code or job.code(attempt.number), samples=by_number.get(attempt.number, ()))
        for job in read(store, [job_id])
        for attempt in found
    ]


def samples_by_attempt(store: Store, job_id: int) -> dict[int, tuple[Sample, ...]]:
    """Return the memory samples of a job's attempts, the running one included, by their numbers."""
    stored = store.read_hash(f"gq:samples:{job_id}")
    return {int(number): codec.loads(tuple[Sample, ...], text) for number, text in stored.items()}


def tail(store: Store, job_id: int) -> bytes:
    """Return the end of the last ended attempt's output."""
    return to_bytes(store.command("GET", f"gq:tail:{job_id}") or "")
