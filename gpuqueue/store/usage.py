"""Stores the lab's use, as sums for each day (UTC) and each user, node and model of GPU.

What an attempt has reserved is added when it ends. What the GPUs do is added as their workers see it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import field

from gpuqueue.model.jobs import Attempt
from gpuqueue.model.resources import RAM, Resources
from gpuqueue.model.usage import NO_GPU, UNKNOWN, Figure, GpuState, Grouping, Report, split_by_day
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Record
from gpuqueue.store.scripts import Reply

MODELS_KEY = "gq:usage:models"


class Entry(NamedTuple):
    """Amounts to add to one row of one day."""

    day: int
    by: Grouping
    name: str
    amounts: dict[str, float]


class Span(NamedTuple):
    """A stretch of time in which a GPU was in one state, or was idle for a job, or was used outside the queue."""

    uuid: str
    what: GpuState | Figure
    user: str  # empty for a state
    start: float
    end: float


class _RunningRank(Reply):
    record: Record
    rank: int
    known_until: float


class _UsageReply(Reply):
    by_name: dict[str, dict[str, float]] = field(default_factory=dict)
    by_day: dict[int, dict[str, float]] = field(default_factory=dict)
    running: tuple[_RunningRank, ...] = ()
    models: dict[str, str] = field(default_factory=dict)


def entries(store: Store, user: str, attempt: Attempt) -> list[Entry]:
    """Return what an attempt has taken on the node of its `rank`, for each grouping."""
    uuids = attempt.placements[attempt.rank].uuids
    models = dict(zip(uuids, store.command("HMGET", MODELS_KEY, *uuids), strict=True)) if uuids else {}
    return [entry for by in Grouping for entry in _entries(by, user, attempt, models)]


def _entries(by: Grouping, user: str, attempt: Attempt, models: Mapping[str, str | None]) -> Iterator[Entry]:
    placement = attempt.placements[attempt.rank]
    gpus = len(placement.devices)
    held = {
        Figure.GPUS: gpus,
        Figure.GPU_MEMORY: gpus * (attempt.mem_mib or attempt.peak_mib or 0),
        **placement.resources.or_else(Resources({RAM.key: attempt.peak_ram_mib or 0})),
    }
    if not any(held.values()):
        return
    names = {
        Grouping.USER: [user],
        Grouping.NODE: [placement.node],
        Grouping.MODEL: [models.get(uuid) or UNKNOWN for uuid in placement.uuids] or [NO_GPU],
    }[by]
    for name, count in Counter(names).items():  # GPUs of several models divide the amounts among them
        for day, start, end in split_by_day(attempt.started_at, attempt.started_at + attempt.seconds):
            seconds = (end - start) * count / len(names)
            yield Entry(day, by, name, {figure: amount * seconds for figure, amount in held.items() if amount})


def add_spans(store: Store, worker: str, node: str, models: Mapping[str, str], spans: Iterable[Span]) -> None:
    """Add what a worker has seen its GPUs do, and note their models by UUID. Times are by Redis's clock.

    Time that has been counted already is left out, so spans may be sent again, and by each worker on a machine.
    """
    parts = []
    for span in spans:
        # Every worker on a machine sees the GPU, but a job's idle time comes only from the job's own worker.
        source = worker if span.what is Figure.IDLE else span.uuid
        names = {Grouping.NODE: node, Grouping.MODEL: models.get(span.uuid, UNKNOWN)}
        if span.user:
            names[Grouping.USER] = span.user
        for day, start, end in split_by_day(span.start, span.end):
            parts.append({"source": source, "figure": span.what, "names": names, "day": day, "from": start, "to": end})
    store.script("add_spans", bool, models=models, spans=parts)


def read(store: Store, by: Grouping, days: range) -> Report:
    """Return the use on these days. A running job counts up to now, or up to a silent worker's last heartbeat."""
    reply = store.script("usage", _UsageReply, by=by, first=days[0], last=days[-1])
    by_name = defaultdict(Counter[str], {name: Counter(sums) for name, sums in reply.by_name.items()})
    by_day = defaultdict(Counter[str], {day: Counter(sums) for day, sums in reply.by_day.items()})
    for entry in _running_entries(by, reply.running, reply.models):
        if entry.day in days:
            by_name[entry.name].update(entry.amounts)
            by_day[entry.day].update(entry.amounts)
    return Report(by, days, dict(by_name), dict(by_day))


def _running_entries(by: Grouping, ranks: Sequence[_RunningRank], models: Mapping[str, str]) -> Iterator[Entry]:
    for running in ranks:
        job = running.record
        started_at = job.started_at or running.known_until
        so_far = Attempt(
            job.attempt,
            job.placements,
            started_at,
            running.known_until - started_at,
            mem_mib=job.mem_mib,
            peak_mib=job.peak_mib,
            peak_ram_mib=job.latest.peak_ram_mib if job.latest else None,
            rank=running.rank,
        )
        yield from _entries(by, job.user, so_far, models)
