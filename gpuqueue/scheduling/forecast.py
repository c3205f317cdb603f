"""Forecasts when jobs start and batches end, by simulating the scheduler with the jobs' expected run times.

A job whose run time is unknown, or that has overrun it, is assumed never to end. Jobs that wait for it have no
forecast.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import chain

from gpuqueue.scheduling.board import Board, Place
from gpuqueue.scheduling.endings import without_attempts
from gpuqueue.scheduling.placement import decide
from gpuqueue.scheduling.snapshot import Snapshot, Waiting

MAX_OVERRUN = 1.1  # a job that has run this many times its expected time has no forecast
MAX_ROUNDS = 60
MAX_WORK = 2000  # rounds times the number of GPUs and queues, so that `ls` stays quick


@dataclass(frozen=True)
class BatchLoad:
    """What a batch has left to do."""

    waiting: int  # the number of its jobs that wait, ready or not
    running: int
    running_for_s: float  # the time that its running jobs have run, added up
    job_s: float | None  # the mean time of its jobs, if that is known


@dataclass
class Forecast:
    """Expected times of starts and finishes. Those that cannot be forecast are missing."""

    starts: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))  # by queue name, in line order
    finishes: dict[int, float] = field(default_factory=dict)  # by batch


def forecast(snapshot: Snapshot, kind_s: Mapping[str, float], loads: Mapping[int, BatchLoad]) -> Forecast:
    """Return the expected starts and finishes.

    `kind_s` has the known times of the running jobs' kinds. Jobs with no kind take the mean time of their batch.
    """
    return _Simulation(snapshot, kind_s, loads).run()


def _expected_end(since: float, seconds: float | None, now: float) -> float:
    """Return when a job that started at `since` should end, or infinity if its time is unknown or overrun."""
    if not seconds:
        return math.inf
    return next((end for end in (since + seconds, since + seconds * MAX_OVERRUN) if end > now), math.inf)


class _Simulation:
    """Runs a scheduling round at each moment at which a job ends or a stagger expires."""

    def __init__(self, snapshot: Snapshot, kind_s: Mapping[str, float], loads: Mapping[int, BatchLoad]) -> None:
        self.snapshot, self.loads, self.result = snapshot, loads, Forecast()
        self.kind_s = {**kind_s, **{waiting.queue.kind: waiting.estimate.seconds for waiting in snapshot.waiting}}
        live_gpus = (gpu for node in snapshot.nodes if node.state != "offline" for gpu in node.gpus)
        claims = {claim.key: claim for gpu in live_gpus for claim in gpu.claims if claim.batch is not None}
        self.claim_ends: dict[str, float] = {}
        self.planned: list[tuple[Place, float]] = []  # the planned starts, each with its end
        # The end of each job that runs or has been planned, by batch.
        self.ends: dict[int, list[float]] = defaultdict(list)
        self.claimed_for_s: dict[int, float] = defaultdict(float)
        counted: set[object] = set()  # a multi-node job has a claim for each rank
        for key, claim in claims.items():
            batch = claim.batch or 0
            self.claim_ends[key] = _expected_end(claim.since, self._seconds(claim.kind, batch), snapshot.now)
            if (claim.job or key) not in counted:
                counted.add(claim.job or key)
                self.ends[batch].append(self.claim_ends[key])
                self.claimed_for_s[batch] += snapshot.now - claim.since
        for batch, load in loads.items():
            without_gpu = load.running - len(self.ends[batch])
            if without_gpu > 0:  # these have no claims, so only their mean age is known
                since = snapshot.now - (load.running_for_s - self.claimed_for_s[batch]) / without_gpu
                self.ends[batch] += [_expected_end(since, load.job_s, snapshot.now)] * without_gpu
        self.peak_running = Counter({batch: len(ends) for batch, ends in self.ends.items()})

    def _seconds(self, kind: str, batch: int) -> float | None:
        if kind:
            return self.kind_s.get(kind)
        return self.loads[batch].job_s if batch in self.loads else None

    def run(self) -> Forecast:
        size = len(self.snapshot.waiting) + sum(len(node.gpus) for node in self.snapshot.nodes)
        now, rounds = self.snapshot.now, min(MAX_ROUNDS, MAX_WORK // max(1, size))
        while rounds and now < math.inf and (cluster := self._cluster_at(now)).waiting:
            decisions, rounds = decide(cluster), rounds - 1
            for place in (*decisions.starts, *decisions.deferred):
                self._start(place, now)
            pauses = (now + waiting.paused_s for waiting in self._waiting_at(now) if waiting.paused_s)
            ends = (*self.claim_ends.values(), *chain.from_iterable(self.ends.values()), *pauses)
            now = min((at for at in ends if at > now), default=math.inf)
        stuck = {waiting.queue.batch for waiting in self._waiting_at(now)} if now == math.inf else set()
        finishes = {batch: self._batch_finish(batch, load) for batch, load in self.loads.items() if batch not in stuck}
        self.result.finishes = {batch: at for batch, at in finishes.items() if at < math.inf}
        return self.result

    def _cluster_at(self, now: float) -> Snapshot:
        """Return the snapshot for a future moment: without the jobs that have ended, and with those planned."""
        ended = {key for key, end in self.claim_ends.items() if end <= now}
        cluster = replace(without_attempts(self.snapshot, ended), now=now)
        board = Board(cluster)
        for place, end in self.planned:
            if end > now:
                board.take(place)
        return replace(cluster, nodes=list(board.nodes.values()), shares=board.shares, waiting=self._waiting_at(now))

    def _waiting_at(self, now: float) -> list[Waiting]:
        before, queues = self.snapshot, []
        for waiting in before.waiting:
            if len(starts := self.result.starts.get(waiting.name, ())) < waiting.count:
                free_at = starts[-1] + waiting.queue.request.stagger_s if starts else before.now + waiting.paused_s
                waited_s = now - starts[-1] if starts else waiting.waited_s + now - before.now
                left, paused_s = waiting.count - len(starts), max(0, free_at - now)
                running = self._running(waiting.queue.batch, now)
                queues.append(replace(waiting, count=left, waited_s=waited_s, paused_s=paused_s, batch_running=running))
        return queues

    def _running(self, batch: int, now: float) -> int:
        return sum(at > now for at in self.ends[batch])

    def _start(self, place: Place, now: float) -> None:
        queue = place.need.waiting.queue
        end = _expected_end(now, self._seconds(queue.kind, queue.batch), now)
        self.planned.append((place, end))
        self.result.starts[place.need.waiting.name].append(now)
        self.ends[queue.batch].append(end)
        self.peak_running[queue.batch] = max(self.peak_running[queue.batch], self._running(queue.batch, now))

    def _batch_finish(self, batch: int, load: BatchLoad) -> float:
        """Return when the batch should end. Jobs beyond the simulation are assumed to go on at its pace so far."""
        if not (ends := self.ends[batch]):
            return math.inf
        if (left := load.running + load.waiting - len(ends)) <= 0:
            return max(ends)
        return max(ends) + max(1, left / self.peak_running[batch]) * (load.job_s or math.inf)
