"""Decides when a job on several GPUs may hold other jobs back.

GPUs that are kept for such a job stand idle until the last of them is free. Where nobody knows when that will be, it
may take days, and every job that waits pays for them. So that is risked only for an *overdue* job, and the more
batches wait, the later a job is overdue. The figures are tuned on `benchmarks.replay`.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from gpuqueue.model.gpus import Claim
from gpuqueue.scheduling.need import Need
from gpuqueue.scheduling.snapshot import Snapshot

OVERDUE_S = 4 * 3600  # while one batch of one-GPU jobs waits
OVERDUE_PER_BATCH_S = 24 * 3600  # for each further one
MAX_BATCHES = 14  # no more are counted, so that every job is overdue in the end


class WideJobs:
    """The rules for jobs on several GPUs, in one scheduling round."""

    def __init__(self, snapshot: Snapshot, needs: Sequence[Need]) -> None:
        self._snapshot = snapshot
        narrow = {need.waiting.queue.batch for need in needs if need.width == 1 and need.eligible_gpus}
        self._overdue_s = OVERDUE_S + OVERDUE_PER_BATCH_S * max(0, min(len(narrow), MAX_BATCHES) - 1)
        self._sweeps = {waiting.queue.batch for waiting in snapshot.waiting}

    def is_overdue(self, need: Need) -> bool:
        return need.width > 1 and need.waiting.waited_s >= self._overdue_s

    def passes_fair_share(self, need: Need) -> bool:
        """Return whether the job goes before any user's turn. Each user has one such job at a time."""
        return self.is_overdue(need) and need.request.user not in self._users_with_wide_jobs

    @cached_property
    def _users_with_wide_jobs(self) -> set[str]:
        gpus = {gpu.uuid: gpu for node in self._snapshot.nodes if node.state != "offline" for gpu in node.gpus}
        claims = (claim for gpu in gpus.values() for claim in gpu.claims if claim.batch is not None)
        widths = Counter((claim.user, claim.job or claim.key) for claim in claims)
        return {user for (user, _), width in widths.items() if width > 1}

    def remaining_s(self, need: Need, blocker: Claim) -> float:
        """Return how much longer a job that is in this one's way counts as running, or infinity.

        History counts for a job of a sweep that is under way. Other jobs of one kind differ too widely.
        """
        now = self._snapshot.now
        if self.is_overdue(need) or need.request.ranks > 1:
            return min(blocker.end_after(now) - now, now - blocker.since)  # the guess is that it runs for as long again
        if blocker.batch in self._sweeps or blocker.short_s:
            return blocker.end_after(now) - now
        return (blocker.limit_at or math.inf) - now
