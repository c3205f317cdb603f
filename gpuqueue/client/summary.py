"""Groups ended jobs by how they went, for the lines that end a wait."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from gpuqueue.attempts.failures import cause
from gpuqueue.client import selection
from gpuqueue.client.part import Part
from gpuqueue.store import jobs

MOST_REMARKS_READ = 1000
# Reasons whose figure is the whole message. Others are grouped without their figures.
EXACT_FAILURES = ("time_limit", "idle")
EXACT_REASON = re.compile(r"^exit status \d+$")


class Group(NamedTuple):
    """Jobs that ended in one state for one cause."""

    state: str
    ids: list[int]
    reason: str
    varies: bool = False  # the reason is the first job's, and others differ from it in figures or paths


class Summary(Part):
    """Groups ended jobs by what became of them."""

    @property
    def is_private(self) -> bool:
        """Return whether these jobs are in the user's private Redis."""
        return self._store.private

    def setbacks(self, spans: Sequence[range]) -> list[Group]:
        """Return the failed jobs, then the cancelled ones, by cause. The largest group of each comes first."""
        groups: dict[tuple[str, str], Group] = {}
        for record in jobs.read(self._store, selection.existing(self._store, spans, ("failed", "cancelled"))):
            is_exact = record.failure in EXACT_FAILURES or EXACT_REASON.search(record.reason)
            key = record.state, record.reason if is_exact else cause(record.reason)
            group = groups.setdefault(key, Group(record.state, [], record.reason))
            group.ids.append(record.id)
            if record.reason != group.reason:
                groups[key] = group._replace(varies=True)
        return sorted(groups.values(), key=lambda group: (group.state != "failed", -len(group.ids)))

    def remarks(self, spans: Sequence[range]) -> tuple[list[Group], list[int]]:
        """Return the jobs that have a reason although they succeeded: grouped by it, and those too many to read."""
        ids = jobs.with_remarks(self._store, spans)
        by_reason: dict[str, list[int]] = defaultdict(list)
        for record in jobs.read(self._store, ids[:MOST_REMARKS_READ]):
            if record.state == "succeeded" and record.reason:  # an older worker may have run it again since
                by_reason[record.reason].append(record.id)
        return [Group("succeeded", some, reason) for reason, some in by_reason.items()], ids[MOST_REMARKS_READ:]

    def batch_numbers(self, spans: Sequence[range]) -> list[int]:
        """Return the batches in which the spans begin and end."""
        ends = jobs.read(self._store, [job_id for span in spans for job_id in (span[0], span[-1])])
        return sorted({record.batch for record in ends})
