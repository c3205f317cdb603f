"""Forecasts when jobs start and batches end, by running `decide` forward on the kinds' known times.

A job whose time is unknown, or that has outrun it, is taken never to end. What waits behind it then has no forecast.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import chain

from gpuqueue.scheduling.board import Board, Place
from gpuqueue.scheduling.placement import decide
from gpuqueue.scheduling.preemption import without
from gpuqueue.scheduling.snapshot import Snapshot, Waiting

OVERRUN = 1.1  # a job that has run this many times its known time is no longer like the others
MOST_ROUNDS, MOST_WORK = 60, 2000  # the second is rounds times GPUs and queues, so that `ls` stays quick


@dataclass(frozen=True)
class BatchLoad:
    """What a batch has left to do."""

    waiting: int  # the number of its jobs that wait, ready or not
    running: int
    running_for_s: float  # the time that its running jobs have run, added up
    job_s: float | None  # the mean time of its jobs, if that is known


@dataclass
class Forecast:
    starts: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))  # by queue name, in line order
    finishes: dict[int, float] = field(default_factory=dict)  # by batch


def forecast(snapshot: Snapshot, kind_s: Mapping[str, float], loads: Mapping[int, BatchLoad]) -> Forecast:
    """Return the expected starts and finishes.

    `kind_s` has the known times of the running jobs' kinds. Jobs with no kind take the mean time of their batch.
    """
    return _Future(snapshot, kind_s, loads).play()


def _end_of(since: float, seconds: float | None, now: float) -> float:
    ends = (since + seconds, since + seconds * OVERRUN) if seconds else ()
    return next((at for at in ends if at > now), math.inf)


class _Future:
    def __init__(self, snapshot: Snapshot, kind_s: Mapping[str, float], loads: Mapping[int, BatchLoad]) -> None:
        self.snapshot, self.loads, self.found = snapshot, loads, Forecast()
        self.kind_s = {**kind_s, **{one.queue.kind: one.estimate.seconds for one in snapshot.waiting}}
        live = (node for node in snapshot.nodes if node.state != "offline")
        claims = {c.key: c for node in live for gpu in node.gpus for c in gpu.claims if c.batch is not None}
        self.claim_ends: dict[str, float] = {}
        self.planned: list[tuple[Place, float]] = []  # the planned starts, each with its end
        # The end of each job that runs or has been planned, by batch.
        self.ends: dict[int, list[float]] = defaultdict(list)
        self.claimed_for_s: dict[int, float] = defaultdict(float)
        counted: set[object] = set()  # a job across nodes has a claim for each rank
        for key, claim in claims.items():
            batch = claim.batch or 0
            self.claim_ends[key] = _end_of(claim.since, self._seconds(claim.kind, batch), snapshot.now)
            if (claim.job or key) not in counted:
                counted.add(claim.job or key)
                self.ends[batch].append(self.claim_ends[key])
                self.claimed_for_s[batch] += snapshot.now - claim.since
        for batch, load in loads.items():
            if (
                unseen := load.running - len(self.ends[batch])
            ) > 0:  # they have no GPU, so only their mean age is known
                since = snapshot.now - (load.running_for_s - self.claimed_for_s[batch]) / unseen
                self.ends[batch] += [_end_of(since, load.job_s, snapshot.now)] * unseen
        self.width = Counter({batch: len(ends) for batch, ends in self.ends.items()})  # the most that run at once

    def _seconds(self, kind: str, batch: int) -> float | None:
        return self.kind_s.get(kind) if kind else self.loads[batch].job_s if batch in self.loads else None

    def play(self) -> Forecast:
        size = len(self.snapshot.waiting) + sum(len(node.gpus) for node in self.snapshot.nodes)
        now, rounds = self.snapshot.now, min(MOST_ROUNDS, MOST_WORK // max(1, size))
        while rounds and now < math.inf and (cluster := self._cluster_at(now)).waiting:
            decisions, rounds = decide(cluster), rounds - 1
            for place in (*decisions.starts, *decisions.held):
                self._start(place, now)
            pauses = (now + one.paused_s for one in self._waiting_at(now) if one.paused_s)
            ends = (*self.claim_ends.values(), *chain.from_iterable(self.ends.values()), *pauses)
            now = min((at for at in ends if at > now), default=math.inf)
        stuck = {one.queue.batch for one in self._waiting_at(now)} if now == math.inf else set()
        finishes = {batch: self._finish(batch, load) for batch, load in self.loads.items() if batch not in stuck}
        self.found.finishes = {batch: at for batch, at in finishes.items() if at < math.inf}
        return self.found

    def _cluster_at(self, now: float) -> Snapshot:
        before = self.snapshot
        cluster = replace(without(before, {key for key, end in self.claim_ends.items() if end <= now}), now=now)
        board = Board(cluster)
        for place in (place for place, end in self.planned if end > now):
            board.take(place)
        return replace(cluster, nodes=list(board.nodes.values()), shares=board.shares, waiting=self._waiting_at(now))

    def _waiting_at(self, now: float) -> list[Waiting]:
        before, waiting = self.snapshot, []
        for one in before.waiting:
            if len(starts := self.found.starts.get(one.name, ())) < one.count:
                free_at = starts[-1] + one.queue.request.stagger_s if starts else before.now + one.paused_s
                waited_s = now - starts[-1] if starts else one.waited_s + now - before.now
                left, paused_s = one.count - len(starts), max(0, free_at - now)
                running = self._running(one.queue.batch, now)
                waiting.append(replace(one, count=left, waited_s=waited_s, paused_s=paused_s, batch_running=running))
        return waiting

    def _running(self, batch: int, now: float) -> int:
        return sum(at > now for at in self.ends[batch])

    def _start(self, place: Place, now: float) -> None:
        queue = place.need.waiting.queue
        end = _end_of(now, self._seconds(queue.kind, queue.batch), now)
        self.planned.append((place, end))
        self.found.starts[place.need.waiting.name].append(now)
        self.ends[queue.batch].append(end)
        self.width[queue.batch] = max(self.width[queue.batch], self._running(queue.batch, now))

    def _finish(self, batch: int, load: BatchLoad) -> float:
        """Return when the batch should end.

        Jobs that were not planned are taken to go on at the batch's pace so far.
        """
        if not (ends := self.ends[batch]):
            return math.inf
        if (left := load.running + load.waiting - len(ends)) <= 0:
            return max(ends)
        return max(ends) + max(1, left / self.width[batch]) * (load.job_s or math.inf)
