"""Works out which jobs a command means."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from gpuqueue.errors import InputError
from gpuqueue.model.jobs import Batch, Job
from gpuqueue.model.units import merge_ranges, parse_ranges, spans_of
from gpuqueue.store import batches, jobs
from gpuqueue.store.connection import Store


@dataclass(frozen=True)
class Selection:
    """The jobs that an action is for."""

    spans: Sequence[range]
    named: frozenset[int]  # given one by one, not through a range or a batch
    seen: Mapping[int, Collection[str]] | None = None  # by id, the stored states in which the user means each job

    @classmethod
    def as_seen(cls, states: Mapping[int, Collection[str]]) -> "Selection":
        """Select jobs that the user has seen in a list, each only while it is in one of the states given for it."""
        stored = {n: jobs.stored_states(some) for n, some in states.items()}
        return cls(spans_of(states), frozenset(states), stored)


Id = int | str | Job | range
Ids = Id | Iterable[Id] | Selection


def _spans(item: Id) -> list[range]:
    if isinstance(item, range):
        return [item] if item.step == 1 else [range(n, n + 1) for n in item]
    words = str(item.id if isinstance(item, Job) else item).split(",")
    return [span for word in words for span in parse_ranges([word])]


def resolve(store: Store, ids: Ids, batch: int | None = None) -> Selection:
    """Turn ids, ranges and a batch into a selection. An unknown id is an error, as is a range with no job in it."""
    if isinstance(ids, Selection):
        return ids
    given = [span for item in ([ids] if isinstance(ids, Id) else ids) for span in _spans(item)]
    if given and _total(store, merge_ranges(given)) < sum(map(len, merge_ranges(given))):
        for span in given:
            if not _total(store, [span]):
                raise no_such_job(span)
    named = frozenset(span.start for span in given if len(span) == 1)
    return Selection(merge_ranges(given + ([] if batch is None else [one_batch(store, batch).ids])), named)


def required(store: Store, ids: Ids, batch: int | None) -> Selection:
    """Do as `resolve` does, for a command that changes jobs and so must be given some."""
    if not (selected := resolve(store, ids, batch)).spans:
        raise InputError("no job is named.\nGive ids, such as 7 or 12-40, or --batch B.")
    return selected


def _total(store: Store, spans: Sequence[range]) -> int:
    return sum(jobs.count(store, spans).values())


def no_such_job(span: range) -> InputError:
    which = f"job {span.start}" if len(span) == 1 else f"job in {span.start}-{span.stop - 1}"
    return InputError(f"there is no {which}.\nSee `gpuqueue ls --all`.")


def one_job(store: Store, job: Id) -> jobs.Record:
    spans = _spans(job)
    if len(spans) != 1 or len(spans[0]) != 1:
        raise InputError(f"{job!r} is more than one job.\nGive a single id.")
    if not (found := jobs.read(store, spans[0])):
        raise no_such_job(spans[0])
    return found[0]


def one_batch(store: Store, number: int) -> Batch:
    if not (found := batches.read(store, [number])):
        raise InputError(f"there is no batch {number}.\n`gpuqueue show ID` names a job's batch.")
    return found[0]


def existing(store: Store, spans: Sequence[range], states: Sequence[str] = jobs.STORED_STATES) -> list[int]:
    """Return the ids in the spans of the jobs that are in any of these stored states."""
    return sorted({job_id for span in spans for job_id, _ in jobs.scan(store, states, span)})
