"""Chooses the jobs of a list: those that pass a filter and, if they are too many, those that matter most."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

from gpuqueue.client.selection import one_batch
from gpuqueue.errors import InputError
from gpuqueue.model.jobs import ENDED_STATES, STATES
from gpuqueue.store import jobs
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Words
from gpuqueue.store.nodes import Roster

if TYPE_CHECKING:
    from gpuqueue.client.search import Search

UNDER_WAY, WAITING = ("running", "unknown"), ("queued", "held")
ENDED_SHARE = 1 / 3  # ended jobs get this share of the rows that running jobs leave, if waiting jobs want more too


@dataclass(frozen=True)
class Filter:
    """What the user asks of each job. A field that is left out lets every job pass."""

    states: Sequence[str] = ()
    user: str | None = None
    batch: int | None = None
    node: str | None = None
    text: str | None = None
    since: str | None = None

    @classmethod
    def typed(
        cls,
        state: str | None = None,
        user: str | None = None,
        batch: int | None = None,
        node: str | None = None,
        text: str | None = None,
        since: str | None = None,
    ) -> "Filter":
        """Return the filter for these options, where `state` may name several states with commas."""
        return cls(state.lower().replace(",", " ").split() if state else (), user, batch, node, text, since)


class JobFinder:
    """Finds the jobs that pass one filter. `explain` returns the reasons that people see, for a list of ids."""

    def __init__(
        self, store: Store, roster: Roster, wanted: Filter, explain: Callable[[Sequence[int]], dict[int, str]]
    ) -> None:
        if unknown := set(wanted.states) - set(STATES):
            raise InputError(f"{min(unknown)!r} is not a state.\nChoose from {', '.join(STATES)}.")
        self._store, self._roster, self._explain = store, roster, explain
        self._states, self._search, since = wanted.states or STATES, None, None
        self._span = jobs.EVERY_ID if wanted.batch is None else one_batch(store, wanted.batch).ids
        if wanted.text:
            from gpuqueue.client.search import Search

            self._search = Search(wanted.text)
            if ids := self._search.ids:
                self._span = range(max(self._span.start, min(ids)), min(self._span.stop, max(ids) + 1))
        if wanted.since is not None:
            from gpuqueue.model.since import parse_since

            since = parse_since(wanted.since, roster.now)
        self._filters = {"user": wanted.user, "node": wanted.node, "since": since}
        self._reasons: dict[str, str] = {}  # by what a job waits in and for

    def everything(self) -> Iterator[tuple[int, str]]:
        """Yield the id and state of each job that passes, by id."""
        return self._find(STATES)

    def cut(self, limit: int) -> tuple[list[int], bool]:
        """Return up to `limit` ids, and whether there are more.

        Running jobs go first. The front of the queue and the latest jobs to end share the rows that are left.
        """
        most = limit + 1
        if len(first := self._first(STATES, most)) <= limit:
            return first, False
        running = self._first(UNDER_WAY, limit)
        waiting, ended = self._first(WAITING, most), self._latest_ended(most)
        left = limit - len(running)
        waiting = waiting[: max(left - len(ended), round(left * (1 - ENDED_SHARE)))]
        return sorted({*running, *waiting, *ended[: left - len(waiting)]}), True

    def _first(self, states: Sequence[str], most: int, order: jobs.Order = "oldest") -> list[int]:
        return [job_id for job_id, _ in islice(self._find(states, order, most), most)]

    def _latest_ended(self, most: int) -> list[int]:
        """Return the ids of ended jobs, the latest first.

        Redis lists only the last jobs to end, and none that an older version ended. The newest make up for that.
        """
        ids = {*self._first(ENDED_STATES, most, "lately_ended"), *self._first(ENDED_STATES, most, "newest")}
        ended_at = jobs.finish_times(self._store, list(ids))
        return sorted(ids, key=lambda job_id: (ended_at[job_id], job_id), reverse=True)

    def _find(
        self, states: Sequence[str], order: jobs.Order = "oldest", expect: int = jobs.SCAN_STEP
    ) -> Iterator[tuple[int, str]]:
        states = [state for state in states if state in self._states]
        if not (stored := list(jobs.stored_states(states))):
            return
        step = jobs.SCAN_STEP if self._search else expect
        scanned = jobs.scan(self._store, stored, self._span, order, step, **self._filters)
        shown = ((n, "unknown" if state == "running" and n in self._roster.unknown else state) for n, state in scanned)
        found = ((job_id, state) for job_id, state in shown if state in states)
        if not self._search:
            yield from found
            return
        while chunk := dict(islice(found, step)):
            yield from ((job_id, chunk[job_id]) for job_id in self._matches(self._search, chunk))

    def _matches(self, search: "Search", states: dict[int, str]) -> list[int]:
        """Return the jobs that hold the words. A reason that many jobs share is worked out for one of them."""
        found = jobs.words(self._store, list(states))
        sources = {job.id: _reason_source(job, states[job.id]) for job in found if not search.finds(job.id, job.text)}
        new = {source: n for n, source in sources.items() if source and source not in self._reasons}
        reasons = self._explain(list(new.values())) if new else {}
        self._reasons |= {source: reasons.get(job_id, "") for source, job_id in new.items()}
        return [
            job.id
            for job in found
            if job.id not in sources or search.finds(job.id, f"{job.text} {self._reasons.get(sources[job.id], '')}")
        ]


def _reason_source(job: Words, state: str) -> str:
    """Return a key that is equal for jobs with one reason, or "" if the job's reason is among its stored words."""
    return job.waits_in if state == "queued" else f"job {job.id}" if state in UNDER_WAY else ""
