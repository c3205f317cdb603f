"""Follows jobs until they end."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from gpuqueue import config
from gpuqueue.client.part import Part
from gpuqueue.client.views import View
from gpuqueue.errors import GpuqueueError, Refused, Unreachable, WaitTimeout
from gpuqueue.model.jobs import OPEN_STATES, Batch
from gpuqueue.model.units import plural
from gpuqueue.store import batches, jobs
from gpuqueue.store.connection import Store

FIRST_POLL_S, SLOWEST_POLL_S = 0.02, 0.5
DETAILS_EVERY_S = 2


@dataclass(frozen=True)
class Progress:
    counts: Mapping[str, int]
    seconds_left: float | None = None
    note: str = ""  # why nothing runs, or that Redis is away

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @property
    def open(self) -> int:
        return sum(self.counts.get(state, 0) for state in OPEN_STATES)


class Watcher(Part):
    """Follows jobs for the commands that wait, and remembers which ends they have reported."""

    def watch(self, spans: Sequence[range], timeout_s: float | None) -> Iterator[Progress]:
        """Yield the jobs' progress until they have ended."""
        return watch(self._store, spans, timeout_s)

    def mine(self) -> list[Batch]:
        """Return the batches that a `wait` without ids is for. As in bash, each end is reported once, however old."""
        user = config.user_name()
        still_open = [batch for batch in batches.still_open(self._store) if batch.user == user and not batch.pool]
        return still_open + batches.unwaited(self._store, user)

    def mark_reported(self, found: Sequence[Batch]) -> None:
        """Leave these batches out of the next `wait` without ids."""
        batches.mark_waited(self._store, config.user_name(), found)


def watch(store: Store, spans: Sequence[range], timeout_s: float | None) -> Iterator[Progress]:
    """Yield the jobs' progress until they have ended. It rides out a Redis that goes away after the first answer."""
    began = details_at = time.monotonic()
    deadline = math.inf if timeout_s is None else began + timeout_s
    progress = first = Progress(jobs.count(store, spans))
    witness = _witness(store, spans)
    while True:
        try:
            # While there is a backlog, a job that looks cancelled may be about to be revived by a retry.
            backlog = store.advance_backlog()
            progress = replace(progress, counts=jobs.count(store, spans))
            detailed = time.monotonic() - details_at > DETAILS_EVERY_S
            if (detailed or not progress.open) and (progress.total < first.total or _witness(store, spans) != witness):
                raise GpuqueueError(
                    "Redis no longer has these jobs: it lost its data, or they were cleaned.\n"
                    "Those that had started run on to their end; submit the others again."
                )
            if detailed:
                progress, details_at = _with_details(store, spans, progress), time.monotonic()
            if not progress.open and backlog == "done":
                yield Progress(progress.counts)
                return
            yield progress
        except Refused:
            raise
        except Unreachable:
            backlog = "unknown"
            yield replace(progress, note="Redis is away; running jobs go on")
        if time.monotonic() >= deadline:
            raise WaitTimeout(
                f"{plural(progress.open, 'job')} had not ended after {timeout_s:g} s.\n"
                "Nothing was cancelled; see `gpuqueue ls`."
            )
        if backlog != "more":
            time.sleep(min(SLOWEST_POLL_S, FIRST_POLL_S + (time.monotonic() - began) / 20))


def _witness(store: Store, spans: Sequence[range]) -> list[str]:
    """Return the first job's batch token. Ids repeat if Redis starts empty, but tokens do not."""
    return [record.token for record in jobs.read(store, [span[0] for span in spans[:1]])]


def _with_details(store: Store, spans: Sequence[range], progress: Progress) -> Progress:
    view = View(store)
    theirs = [b for b in batches.still_open(store) if any(s.start < b.ids.stop and b.ids.start < s.stop for s in spans)]
    ends = [batch.expected_finish_at or 0 for batch in view.batches(theirs)]
    note = ""
    if not view.counts(spans)["running"]:
        ids = (
            n for state in ("running", "queued", "held") for s in spans for n in jobs.find(store, state, s, expect=1)
        )
        note = "".join(f"job {job.id}: {job.reason}" for job in view.describe(jobs.read(store, [next(ids, 0)])))
    return Progress(progress.counts, max(ends) - view.roster.now if ends and all(ends) else None, note)
