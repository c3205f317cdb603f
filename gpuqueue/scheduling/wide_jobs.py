"""Decides when a job on several GPUs may hold other jobs back.

The GPUs that such a job waits for stand idle until the last of them is free, which may take days, and its start keeps
them from many other jobs. So until it is *overdue* it gives way to a crowd, and reserves only GPUs that are known to
come free. The more batches wait, the later it is overdue. The figures are tuned on `benchmarks.replay`.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from gpuqueue.model.gpus import Claim
from gpuqueue.scheduling.need import Need
from gpuqueue.scheduling.snapshot import Snapshot

OVERDUE_S = 4 * 3600  # while one batch of one-GPU jobs waits
OVERDUE_PER_BATCH_S = 12 * 3600  # for each further one
MAX_BATCHES = 14  # no more are counted, so that every job is overdue in the end
CROWD_BATCHES = 4  # of other users' one-GPU jobs


class WideJobs:
    """The rules for jobs on several GPUs, in one scheduling round."""

    def __init__(self, snapshot: Snapshot, needs: Sequence[Need]) -> None:
        self._snapshot = snapshot
        narrow = {one.waiting.queue.batch: one.request.user for one in needs if one.width == 1 and one.eligible_gpus}
        self._narrow_batches = Counter(narrow.values())  # by user
        self.overdue_s = OVERDUE_S + OVERDUE_PER_BATCH_S * max(0, min(len(narrow), MAX_BATCHES) - 1)
        self._sweeps = {waiting.queue.batch for waiting in snapshot.waiting}

    def is_overdue(self, need: Need) -> bool:
        return need.width > 1 and need.waiting.waited_s >= self.overdue_s

    def goes_last(self, need: Need) -> bool:
        """Return whether the job gets only the GPUs that all other jobs leave, since a crowd of them waits."""
        if need.request.gpus < 2 or need.request.ranks > 1 or need.waiting.kept or self.is_overdue(need):
            return False
        return self._narrow_batches.total() - self._narrow_batches[need.request.user] >= CROWD_BATCHES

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
