"""Says when jobs should end: by the history of their kind or batch, or else by their time limit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuqueue.scheduling.snapshot import Snapshot

MAX_OVERRUN = 1.1  # history says nothing of a job that has run this many times its expected time
STOPPING_S = 1  # what is left to a job that is past its time limit


@dataclass(frozen=True)
class BatchLoad:
    """What a batch has left to do."""

    waiting: int  # the number of its jobs that wait, ready or not
    running: int
    running_for_s: float  # the time that its running jobs have run, added up
    job_s: float | None  # the mean time of its jobs, if that is known


class End(NamedTuple):
    """When a job should end. That is never, if nothing tells."""

    at: float = math.inf
    is_limit: bool = False  # its time limit gives this, so it may end far sooner


class RunningAttempt(NamedTuple):
    """An attempt on a live node, or one rank of it."""

    key: str
    job: int | None
    user: str
    node: str  # its worker's id
    since: float
    end: End
    batch: int | None = None  # None if it has no GPU


def expected_end(since: float, seconds: float | None, limit_at: float | None, now: float) -> End:
    """Return the end of a job that started at `since`, and by its history takes `seconds`."""
    by_history = (since + seconds, since + seconds * MAX_OVERRUN) if seconds else ()
    at = next((end for end in by_history if end > now), math.inf)
    return End(max(limit_at, now + STOPPING_S), is_limit=True) if limit_at and limit_at < at else End(at)


@dataclass(frozen=True)
class RunTimes:
    """What history says of how long jobs take."""

    kind_s: Mapping[str, float | None] = field(default_factory=dict)
    loads: Mapping[int, BatchLoad] = field(default_factory=dict)  # by batch

    def seconds(self, kind: str, batch: int) -> float | None:
        """Return a job's expected time: that of its kind or, if it has none, the mean of its batch."""
        if kind:
            return self.kind_s.get(kind)
        return self.loads[batch].job_s if batch in self.loads else None

    def running(self, snapshot: Snapshot) -> list[RunningAttempt]:
        """Return the attempts in the order in which they should end. Of those with no known end, the older is first."""
        now, found = snapshot.now, {}
        live = [node for node in snapshot.nodes if node.state != "offline"]
        for node in live:
            for claim in (claim for gpu in node.gpus for claim in gpu.claims):
                if claim.batch is not None:
                    end = expected_end(claim.since, self.seconds(claim.kind, claim.batch), claim.leaves_by, now)
                    found[claim.key] = RunningAttempt(
                        claim.key, claim.job, claim.user, node.id, claim.since, end, claim.batch
                    )
        for node in live:
            for one in node.holdings:
                end = expected_end(now, None, one.limit_at, now)
                found.setdefault(one.key, RunningAttempt(one.key, one.job, one.user, node.id, now, end))
        return sorted(found.values(), key=lambda attempt: (attempt.end.at, attempt.since))
