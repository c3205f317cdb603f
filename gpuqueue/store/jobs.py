"""Reads jobs from Redis."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from gpuqueue.model import codec
from gpuqueue.model.jobs import Attempt, Placement, Spec, Tally
from gpuqueue.model.units import parse_ranges
from gpuqueue.store.connection import Store, chunks, to_bytes

STORED_STATES = ("queued", "held", "running", "succeeded", "failed", "cancelled")
EVERY_ID = range(1, 10**14)
SCAN_STEP = 2000

Order = Literal["oldest", "newest", "lately_ended"]


class Words(NamedTuple):
    """What a search reads of a job."""

    id: int
    text: str  # its name, command, user and stored reason
    waits_in: str  # its queue and, if it waits for other jobs, its gates


def _spec(text: str) -> Spec:
    try:
        return codec.loads(Spec, text)
    except codec.ERRORS:
        return Spec("", "", "(damaged record)")


class Record:
    """A job as it is stored."""

    def __init__(self, fields: Mapping[str, str]) -> None:
        self._fields = fields
        self.id, self.batch, self.attempt = int(fields["id"]), int(fields["batch"]), int(fields["attempt"])
        self.user, self.state, self.token = fields["user"], fields["state"], fields["token"]
        self.queue_name = fields["origin"]
        self.blocked = fields["status"] == "deferred"
        self.gates = fields.get("needs", "").split()
        self.run, self.worker = fields.get("run", ""), fields.get("worker", "")
        self.reason, self.failure = fields.get("reason", ""), fields.get("failure")
        self.cancel, self.forced, self.mem_source = fields.get("cancel"), fields.get("forced"), fields.get("source")
        self.hold_reason = fields.get("hold_reason", "")  # why the queue itself has held it
        # How often it has been updated, the last update that its worker has read, and why that was not followed.
        self.revision, self.heard = int(fields.get("revision", 0)), int(fields.get("heard", 0))
        self.unheeded = fields.get("unheeded", "")
        self.exit_code, self.mem_mib, self.peak_mib = (
            int(fields[name]) if name in fields else None for name in ("exit_code", "mem", "peak")
        )
        self.failing = fields.get("failing")  # why its ranks are being stopped, once one of them has ended badly
        self.submitted_at, self.started_at, self.finished_at = (
            float(fields[name]) if name in fields else None for name in ("submitted", "started", "finished")
        )

    @cached_property
    def spec(self) -> Spec:
        return _spec(self._fields["spec"])

    @property
    def latest(self) -> Attempt | None:
        """Return the attempt that runs, as far as its worker has reported it, or the one with which the job ended."""
        with suppress(*codec.ERRORS):
            if "so_far" in self._fields and self.state not in ("queued", "held"):
                found = codec.loads(Attempt, self._fields["so_far"])
                return found if found.number == self.attempt else None
        return None

    def code(self, attempt: int) -> str | None:
        """Return the code that this attempt started with. That of a snapshot is known before any has."""
        return self.spec.code or self._fields.get(f"code:{attempt}")

    @property
    def tally(self) -> Tally:
        return codec.loads(Tally, self._fields.get("tally", "{}"))

    @property
    def placements(self) -> tuple[Placement, ...]:
        return tuple(codec.build(Placement, fields) for fields in json.loads(self._fields.get("placements", "[]")))


@dataclass(frozen=True)
class GateState:
    members: list[range]
    open: int
    reason: str


def read(store: Store, ids: Sequence[int]) -> list[Record]:
    """Return those of the jobs that exist."""
    return [Record(fields) for chunk in chunks(ids) for fields in json.loads(store.script("jobs", ids=list(chunk)))]


def scan(
    store: Store,
    states: Sequence[str],
    span: range = EVERY_ID,
    order: Order = "oldest",
    expect: int = SCAN_STEP,
    **filters: Any,
) -> Iterator[tuple[int, str]]:
    """Yield the id and state of each job in any of these stored states. The filters are user, node and since.

    Each job is looked for in all the states at once, so one that moves between them meanwhile is yielded exactly once.
    The order `lately_ended` reaches only the last jobs to end, and gives the latest first.
    """
    first, last = span.start, span.stop - 1
    step = SCAN_STEP if any(filters.values()) else min(expect, SCAN_STEP)
    while True:
        text, stop = store.script("find", states=states, first=first, last=last, order=order, step=step, **filters)
        words = text.split()
        yield from zip(map(int, words[::2]), words[1::2], strict=True)
        if not stop:
            return
        first, last = (first, stop - 1) if order == "newest" else (stop + 1, last)


def find(store: Store, state: str, span: range = EVERY_ID, expect: int = SCAN_STEP, **filters: Any) -> Iterator[int]:
    """Yield the ids of the jobs in one stored state. For several states, use `scan`."""
    return (job_id for job_id, _ in scan(store, [state], span, "oldest", expect, **filters))


def words(store: Store, ids: Sequence[int]) -> list[Words]:
    """Return what a search reads of those of the jobs that exist."""
    found = []
    for job_id, stored, rest, waits_in in json.loads(store.script("words", ids=ids)):
        spec = _spec(stored)
        found.append(Words(job_id, f"{spec.name} {spec.command} {rest}", waits_in))
    return found


def finish_times(store: Store, ids: Sequence[int]) -> dict[int, float]:
    """Return when each job ended, or 0 if it has not."""
    replies = store.commands([("HGET", f"rq:job:{job_id}", "finished") for job_id in ids])
    return {job_id: float(reply or 0) for job_id, reply in zip(ids, replies, strict=True)}


def stored_states(states: Collection[str]) -> set[str]:
    """Return the states under which the jobs that are shown in these are stored."""
    return {"running" if state == "unknown" else state for state in states}


def count(store: Store, spans: Sequence[range] = (EVERY_ID,)) -> dict[str, int]:
    """Return how many of these jobs are in each stored state. Each is counted once, however it moves meanwhile."""
    counts = dict.fromkeys(STORED_STATES, 0)
    for chunk in chunks(spans):
        numbers = store.script("count", states=STORED_STATES, spans=[(span.start, span.stop - 1) for span in chunk])
        counts = {state: counts[state] + number for state, number in zip(STORED_STATES, numbers, strict=True)}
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
    found = [codec.loads(Attempt, text) for text in store.command("LRANGE", f"gq:attempts:{job_id}", 0, -1)]
    return [replace(attempt, code=job.code(attempt.number)) for job in read(store, [job_id]) for attempt in found]


def samples(store: Store, job_id: int) -> list[tuple[float, int, int]]:
    return [tuple(point) for point in json.loads(store.command("GET", f"gq:samples:{job_id}") or "[]")]


def tail(store: Store, job_id: int) -> bytes:
    """Return the end of the last ended attempt's output."""
    return to_bytes(store.command("GET", f"gq:tail:{job_id}") or "")
