"""Works out which jobs a command means: by ids and batches, or by a filter."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from gpuqueue import config
from gpuqueue.errors import InputError
from gpuqueue.model.jobs import Batch, Job
from gpuqueue.model.nodes import Node
from gpuqueue.model.states import (
    ACTIVE_STATES,
    ENDED_STATES,
    STATES,
    STORED_STATES,
    WAITING_STATES,
    JobState,
    stored_states,
)
from gpuqueue.model.units import merge_ranges, parse_ranges, spans_of
from gpuqueue.store import batches, jobs
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Record, Words
from gpuqueue.store.nodes import Roster

MAX_SEARCH_CHARS = 1000
SEARCHED_ID = re.compile(r"#[0-9]{1,14}")
ENDED_SHARE = 1 / 3  # ended jobs get this share of the rows that running jobs leave, if waiting jobs want more too


@dataclass(frozen=True)
class Selection:
    """The jobs that an action is for."""

    spans: Sequence[range]
    named: frozenset[int] = frozenset()  # given one by one, not through a range or a batch
    seen: Mapping[int, Collection[str]] | None = None  # by id, the stored states in which the user means each job

    @classmethod
    def as_seen(cls, states: Mapping[int, Collection[str]]) -> "Selection":
        """Select jobs that the user has seen in a list, each only while it is in one of the states given for it."""
        stored = {job_id: stored_states(shown) for job_id, shown in states.items()}
        return cls(spans_of(states), frozenset(states), stored)

    def narrow(self, ids: Iterable[int]) -> list[int]:
        """Return those of the ids that are selected, or all of them if nothing is."""
        return [job_id for job_id in ids if not self.spans or any(job_id in span for span in self.spans)]


Id = int | str | Job | range
Ids = Id | Iterable[Id] | Selection


def resolve(store: Store, ids: Ids, batch: int | None = None) -> Selection:
    """Turn ids, ranges and a batch into a selection. An unknown id is an error, as is a range with no job in it."""
    if isinstance(ids, Selection):
        return ids
    given = [span for item in ([ids] if isinstance(ids, Id) else ids) for span in _spans(item)]
    merged = merge_ranges(given)
    if merged and _count(store, merged) < sum(map(len, merged)):
        for span in given:
            if not _count(store, [span]):
                raise _no_such_job(span)
    named = frozenset(span.start for span in given if len(span) == 1)
    if batch is not None:
        merged = merge_ranges([*merged, one_batch(store, batch).ids])
    return Selection(merged, named)


def required(store: Store, ids: Ids, batch: int | None) -> Selection:
    """Do as `resolve` does, for a command that changes jobs and so must be given some."""
    if not (selection := resolve(store, ids, batch)).spans:
        raise InputError("no job is named.\nGive ids, such as 7 or 12-40, or --batch B.")
    return selection


def existing(store: Store, spans: Sequence[range], states: Sequence[str] = STORED_STATES) -> list[int]:
    """Return the ids in the spans of the jobs that are in any of these stored states."""
    return sorted({job_id for span in spans for job_id, _ in jobs.scan(store, states, span)})


def one_job(store: Store, job: Id) -> Record:
    """Return one stored job. An unknown one is an error."""
    spans = _spans(job)
    if len(spans) != 1 or len(spans[0]) != 1:
        raise InputError(f"{job!r} is more than one job.\nGive a single id.")
    if not (found := jobs.read(store, spans[0])):
        raise _no_such_job(spans[0])
    return found[0]


def one_batch(store: Store, number: int) -> Batch:
    """Return one batch. An unknown one is an error."""
    if not (found := batches.read(store, [number])):
        raise InputError(f"there is no batch {number}.\n`gpuqueue show ID` names a job's batch.")
    return found[0]


def workers_named(roster: Roster, name: str) -> list[Node]:
    """Return the workers of one node. An unknown name is an error."""
    if not (found := [node for node in roster.nodes if node.name == name]):
        known = ", ".join(sorted({node.name for node in roster.nodes})[:10]) or "none"
        raise InputError(f"there is no node {name!r}.\nKnown nodes: {known}.")
    return found


def shown_state(roster: Roster, job_id: int, stored: JobState) -> JobState:
    """Return the state that users see for a job that is stored in this one."""
    return JobState.UNKNOWN if stored == JobState.RUNNING and job_id in roster.unknown else stored


def _spans(item: Id) -> list[range]:
    if isinstance(item, range):
        return [item] if item.step == 1 else [range(n, n + 1) for n in item]
    words = str(item.id if isinstance(item, Job) else item).split(",")
    return [span for word in words for span in parse_ranges([word])]


def _count(store: Store, spans: Sequence[range]) -> int:
    return sum(jobs.count(store, spans).values())


def _no_such_job(span: range) -> InputError:
    which = f"job {span.start}" if len(span) == 1 else f"job in {span.start}-{span.stop - 1}"
    return InputError(f"there is no {which}.\nSee `gpuqueue ls --all`.")


@dataclass(frozen=True)
class Filter:
    """The conditions that a job must meet to be listed. A field that is left out lets every job pass."""

    state: str | None = None  # several are separated by commas
    user: str | None = None
    batch: int | None = None
    node: str | None = None
    text: str | None = None
    since: str | None = None

    @property
    def states(self) -> list[str]:
        return (self.state or "").lower().replace(",", " ").split()


def for_a_change(wanted: Filter, mine: bool) -> Filter:
    """Check the filter of a command that changes something. With `mine`, its user is this one by default.

    An empty value is an error: it may come from a variable that is not set, and would let every job pass.
    """
    for flag, value in (("--state", wanted.state), ("--user", wanted.user), ("--search", wanted.text)):
        if value is not None and not value.replace(",", " ").strip():
            raise InputError(f"{flag} is empty, so nothing was changed.\nGive it a value, or leave it out.")
    return replace(wanted, user=wanted.user or config.user_name()) if mine else wanted


def searched_id(text: str | None) -> int | None:
    """Return the id that a search for a lone number may mean. That job is listed first."""
    word = "#" + _normalized(text or "").strip()
    return int(word[1:]) if SEARCHED_ID.fullmatch(word) else None


class Search:
    """The words of a `--search`, which must all be there. `#12` picks job 12, and a lone number also finds that job."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_SEARCH_CHARS:
            raise InputError(f"the search is too long.\nKeep it to {MAX_SEARCH_CHARS:,} characters.")
        words = _normalized(text).split()
        self.ids = {int(word[1:]) for word in words if SEARCHED_ID.fullmatch(word)}
        self.lone_id = searched_id(text)
        self._words = [word for word in words if not SEARCHED_ID.fullmatch(word)]

    def matches(self, job_id: int, text: str) -> bool:
        if self.ids and job_id not in self.ids:
            return False
        text = _normalized(text)
        return all(word in text for word in self._words) or job_id == self.lone_id


def _normalized(text: str) -> str:
    """Return the text in a form in which neither letter case nor the way of typing an accent matters."""
    return unicodedata.normalize("NFKC", text).casefold()


class JobFinder:
    """Finds the jobs that pass one filter. A search also reads their reasons, which `explain` returns by id."""

    def __init__(
        self, store: Store, roster: Roster, wanted: Filter, explain: Callable[[Sequence[int]], dict[int, str]]
    ) -> None:
        if unknown := set(wanted.states) - set(STATES):
            raise InputError(f"{min(unknown)!r} is not a state.\nChoose from {', '.join(STATES)}.")
        self._store, self._roster, self._explain = store, roster, explain
        self._states = wanted.states or STATES
        self._span = jobs.EVERY_ID if wanted.batch is None else one_batch(store, wanted.batch).ids
        self._search = Search(wanted.text) if wanted.text else None
        if self._search and (ids := self._search.ids):
            self._span = range(max(self._span.start, min(ids)), min(self._span.stop, max(ids) + 1))
        since = None
        if wanted.since is not None:
            from gpuqueue.model.since import parse_since

            since = parse_since(wanted.since, roster.now)
        self._filters = {"user": wanted.user, "node": wanted.node, "since": since}
        self._reasons: dict[str, str] = {}  # by `_reason_key`

    def everything(self) -> Iterator[tuple[int, str]]:
        """Yield the id and state of each job that passes, in order of id."""
        return self._find(STATES)

    def up_to(self, limit: int) -> tuple[list[int], bool]:
        """Return at most `limit` ids, and whether there are more.

        Running jobs go first. The front of the queue and the latest jobs to end share the rows that are left. A job
        that a search names by its number is never cut: it gets a further row.
        """
        ids, is_cut = self._most_urgent(limit)
        lone_id = self._search.lone_id if self._search else None
        is_left_out = is_cut and lone_id not in ids
        if is_left_out and lone_id and lone_id in self._span and any(self._find(STATES, only=lone_id)):
            ids = sorted([*ids, lone_id])
        return ids, is_cut

    def first_in(self, state: str, count: int) -> list[int]:
        """Return the ids of the first jobs that pass and are in this state."""
        return self._first([state], count)

    def _most_urgent(self, limit: int) -> tuple[list[int], bool]:
        if len(first := self._first(STATES, limit + 1)) <= limit:
            return first, False
        running = self._first(ACTIVE_STATES, limit)
        waiting, ended = self._first(WAITING_STATES, limit), self._latest_ended(limit)
        left = limit - len(running)
        waiting = waiting[: max(left - len(ended), round(left * (1 - ENDED_SHARE)))]
        return sorted({*running, *waiting, *ended[: left - len(waiting)]}), True

    def _first(self, states: Sequence[str], count: int, order: jobs.Order = "oldest") -> list[int]:
        return [job_id for job_id, _ in islice(self._find(states, order, count), count)]

    def _latest_ended(self, count: int) -> list[int]:
        """Return the ids of ended jobs, the latest to end first."""
        latest = self._first(ENDED_STATES, count, "lately_ended")
        if len(latest) == count:
            return latest
        # Redis orders only the last jobs to end, and a filter may ask for earlier ones.
        ids = {*latest, *self._first(ENDED_STATES, count, "newest")}
        ended_at = {record.id: record.finished_at or 0 for record in jobs.read(self._store, list(ids))}
        return sorted(ended_at, key=lambda job_id: (ended_at[job_id], job_id), reverse=True)

    def _find(
        self, states: Sequence[str], order: jobs.Order = "oldest", expect: int = jobs.SCAN_STEP, only: int = 0
    ) -> Iterator[tuple[int, str]]:
        if not (states := [state for state in states if state in self._states]):
            return
        step = jobs.SCAN_STEP if self._search else expect
        span = range(only, only + 1) if only else self._span
        scanned = jobs.scan(self._store, stored_states(states), span, order, step, **self._filters)
        shown = ((job_id, shown_state(self._roster, job_id, state)) for job_id, state in scanned)
        found = ((job_id, state) for job_id, state in shown if state in states)
        if not self._search:
            yield from found
            return
        while chunk := dict(islice(found, step)):
            yield from ((job_id, chunk[job_id]) for job_id in self._matching(self._search, chunk))

    def _matching(self, search: Search, states: dict[int, JobState]) -> list[int]:
        """Return the jobs that match the search. A reason that many jobs share is worked out only once."""
        found = jobs.words(self._store, list(states))
        keys = {job.id: _reason_key(job, states[job.id]) for job in found if not search.matches(job.id, job.text)}
        unexplained = {key: job_id for job_id, key in keys.items() if key and key not in self._reasons}
        reasons = self._explain(list(unexplained.values())) if unexplained else {}
        self._reasons |= {key: reasons.get(job_id, "") for key, job_id in unexplained.items()}
        return [
            job.id
            for job in found
            if job.id not in keys or search.matches(job.id, f"{job.text} {self._reasons.get(keys[job.id], '')}")
        ]


def _reason_key(job: Words, state: str) -> str:
    """Return a key that jobs with the same reason share, or "" if the reason is stored and so has been searched."""
    if state == JobState.QUEUED:
        return job.waits_in
    return f"job {job.id}" if state in ACTIVE_STATES else ""
