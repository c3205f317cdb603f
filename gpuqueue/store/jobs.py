"""Reading jobs."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gpuqueue import codec
from gpuqueue.model import Attempt, Placement, Spec, Tally
from gpuqueue.store.connection import Store, chunks, to_bytes
from gpuqueue.units import parse_ranges

STORED_STATES = ("queued", "held", "running", "succeeded", "failed", "cancelled")
EVERY_ID = range(1, 10**14)
SCAN_STEP = 2000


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
        self.exit_code, self.mem_mib, self.peak_mib = (
            int(fields[name]) if name in fields else None for name in ("exit_code", "mem", "peak")
        )
        self.submitted_at, self.started_at, self.finished_at = (
            float(fields[name]) if name in fields else None for name in ("submitted", "started", "finished")
        )

    @cached_property
    def spec(self) -> Spec:
        try:
            return codec.loads(Spec, self._fields["spec"])
        except codec.ERRORS:
            return Spec("", "", "(damaged record)")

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
    """Those of the jobs that exist."""
    return [Record(fields) for chunk in chunks(ids) for fields in json.loads(store.script("jobs", ids=list(chunk)))]


def find(
    store: Store,
    state: str,
    span: range = EVERY_ID,
    newest: bool = False,
    expect: int = SCAN_STEP,
    **filters: Any,
) -> Iterator[int]:
    """Ids in a stored state, read as they are asked for. The filters are user, node and text."""
    first, last = span.start, span.stop - 1
    step = SCAN_STEP if any(filters.values()) else min(expect, SCAN_STEP)
    while True:
        ids, stopped_at = store.script("find", state=state, first=first, last=last, newest=newest, step=step, **filters)
        yield from map(int, ids)
        if not stopped_at:
            return
        first, last = (first, int(stopped_at) - 1) if newest else (int(stopped_at) + 1, last)


def count(store: Store, spans: Sequence[range] = (EVERY_ID,)) -> dict[str, int]:
    """Jobs in each stored state, all at one instant."""
    numbers = store.script("count", states=STORED_STATES, spans=[(span.start, span.stop - 1) for span in spans])
    return dict(zip(STORED_STATES, numbers, strict=True))


def gates(store: Store, names: Collection[str]) -> dict[str, GateState]:
    rows = store.commands([("HMGET", f"gq:gate:{name}", "members", "open", "reason") for name in names])
    return {
        name: GateState(parse_ranges([members]), int(still_open), reason)
        for name, (members, still_open, reason) in zip(names, rows, strict=True)
        if members
    }


def attempts(store: Store, job_id: int) -> list[Attempt]:
    return [codec.loads(Attempt, text) for text in store.command("LRANGE", f"gq:attempts:{job_id}", 0, -1)]


def samples(store: Store, job_id: int) -> list[tuple[float, int, int]]:
    return [tuple(point) for point in json.loads(store.command("GET", f"gq:samples:{job_id}") or "[]")]


def tail(store: Store, job_id: int) -> bytes:
    """The end of the last ended attempt's output."""
    return to_bytes(store.command("GET", f"gq:tail:{job_id}") or "")
