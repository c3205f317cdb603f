"""Forecasts when jobs start and batches end, by simulating the scheduler with the jobs' expected run times.

A job whose run time is unknown, or that has overrun it, is assumed to run until its time limit, or else for ever.
"""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from itertools import chain

from gpuqueue.scheduling.board import Board, Place
from gpuqueue.scheduling.endings import without_attempts
from gpuqueue.scheduling.multinode import place_all_ranks
from gpuqueue.scheduling.placement import decide
from gpuqueue.scheduling.run_times import BatchLoad, End, RunTimes, expected_end
from gpuqueue.scheduling.snapshot import Snapshot, Waiting

MAX_ROUNDS = 60
BISECT_AFTER_ROUNDS = 3  # after this many in a row that start nothing, the next room is found by bisection
MAX_WORK = 2000  # rounds times the number of GPUs and queues, so that `ls` stays quick
MAX_WORK_FOR_ONE_JOB = 20_000  # someone who asks about one job can wait longer for its start


@dataclass
class Forecast:
    """Expected times of starts and finishes. Those that cannot be forecast are missing."""

    starts: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))  # by queue name, in line order
    finishes: dict[int, float] = field(default_factory=dict)  # by batch


def forecast(snapshot: Snapshot, times: RunTimes, max_work: int = MAX_WORK) -> Forecast:
    """Return the expected starts and finishes."""
    return _Simulation(snapshot, times).run(max_work)


def _has_room(cluster: Snapshot) -> bool:
    """Return whether a job that may start fits somewhere. That is far quicker to tell than which jobs do start."""
    board = Board(cluster)
    return any(place_all_ranks(board, board.need(waiting)) for waiting in cluster.startable())


class _Simulation:
    """Runs a scheduling round at each moment at which a job ends or a stagger expires."""

    def __init__(self, snapshot: Snapshot, times: RunTimes) -> None:
        self.snapshot, self.loads, self.result = snapshot, times.loads, Forecast()
        of_waiting = {waiting.queue.kind: waiting.estimate.seconds for waiting in snapshot.waiting}
        self.times = replace(times, kind_s={**times.kind_s, **of_waiting})
        running = self.times.running(snapshot)
        self.attempt_ends = {attempt.key: attempt.end.at for attempt in running}
        self.planned: list[tuple[Place, float]] = []  # the planned starts, each with its end
        self.ends: dict[int, list[End]] = defaultdict(list)  # of each job that runs or has been planned, by batch
        self.tried: set[str] = set()  # the queues whose trial on a short GPU is taken to prove their jobs long
        claimed_for_s: dict[int, float] = defaultdict(float)
        for attempt in {attempt.job or attempt.key: attempt for attempt in running}.values():  # one rank of each
            if attempt.batch is not None:
                self.ends[attempt.batch].append(attempt.end)
                claimed_for_s[attempt.batch] += snapshot.now - attempt.since
        for batch, load in self.loads.items():
            without_gpu = load.running - len(self.ends[batch])
            if without_gpu > 0:  # these have no claims, so only their mean age is known
                since = snapshot.now - (load.running_for_s - claimed_for_s[batch]) / without_gpu
                self.ends[batch] += [expected_end(since, load.job_s, None, snapshot.now)] * without_gpu
        self.peak_running = Counter({batch: len(ends) for batch, ends in self.ends.items()})

    def run(self, max_work: int) -> Forecast:
        size = len(self.snapshot.waiting) + sum(len(node.gpus) for node in self.snapshot.nodes)
        now, rounds, in_vain = self.snapshot.now, min(MAX_ROUNDS, max_work // max(1, size)), 0
        while rounds and now < math.inf and (cluster := self._cluster_at(now)).waiting:
            decisions, rounds = decide(cluster), rounds - 1
            for place in (places := (*decisions.starts, *decisions.deferred)):
                self._start(place, now)
            moments, in_vain = self._moments_after(now), 0 if places else in_vain + 1
            # A wide job may have to wait for most of the cluster's jobs, and there is no round for each of those.
            cost = len(moments).bit_length()
            if in_vain >= BISECT_AFTER_ROUNDS and rounds > cost and not _has_room(cluster):
                del moments[: bisect_left(moments, True, key=lambda at: _has_room(self._cluster_at(at)))]
                rounds -= cost
            now = moments[0] if moments else math.inf
        stuck = {waiting.queue.batch for waiting in self._waiting_at(now)} if now == math.inf else set()
        finishes = {batch: self._batch_finish(batch, load) for batch, load in self.loads.items() if batch not in stuck}
        self.result.finishes = {batch: at for batch, at in finishes.items() if at < math.inf}
        return self.result

    def _moments_after(self, now: float) -> list[float]:
        """Return, in order, the times at which a job ends, a stagger expires or a `--begin` comes."""
        queues = self._waiting_at(now)
        pauses = (now + waiting.paused_s for waiting in queues)
        begins = (waiting.queue.request.begin_at or now for waiting in queues)
        ends = (*self.attempt_ends.values(), *(end.at for end in chain(*self.ends.values())))
        return sorted({at for at in (*ends, *pauses, *begins) if now < at < math.inf})

    def _cluster_at(self, now: float) -> Snapshot:
        """Return the snapshot for a future moment: without the jobs that have ended, and with those planned."""
        ended = {key for key, end in self.attempt_ends.items() if end <= now}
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
                waited_s = min(waited_s, max(0, now - (waiting.queue.request.begin_at or -math.inf)))
                left, paused_s = waiting.count - len(starts), max(0, free_at - now)
                running = self._running(waiting.queue.batch, now)
                if waiting.name in self.tried:
                    waiting = replace(waiting, restarts_cleanly=False)
                queues.append(replace(waiting, count=left, waited_s=waited_s, paused_s=paused_s, batch_running=running))
        return queues

    def _running(self, batch: int, now: float) -> int:
        return sum(end.at > now for end in self.ends[batch])

    def _start(self, place: Place, now: float) -> None:
        waiting, queue = place.need.waiting, place.need.waiting.queue
        limit_s = min(waiting.time_limit_s or math.inf, place.short_s or math.inf)
        end = expected_end(now, self.times.seconds(queue.kind, queue.batch), now + limit_s, now)
        if place.short_s and end.is_limit:
            self.tried.add(waiting.name)
        self.planned.append((place, end.at))
        self.result.starts[place.need.waiting.name].append(now)
        self.ends[queue.batch].append(end)
        self.peak_running[queue.batch] = max(self.peak_running[queue.batch], self._running(queue.batch, now))

    def _batch_finish(self, batch: int, load: BatchLoad) -> float:
        """Return when the batch should end. Jobs beyond the simulation are assumed to go on at its pace so far.

        Its own jobs' time limits tell nothing here: most end long before, and a resumable one goes on after.
        """
        if not (ends := self.ends[batch]) or any(end.is_limit for end in ends):
            return math.inf
        if (left := load.running + load.waiting - len(ends)) <= 0:
            return max(ends).at
        return max(ends).at + max(1, left / self.peak_running[batch]) * (load.job_s or math.inf)
