"""Stands in for the clock, the workers' loops and the jobs' programs. Every decision is left to gpuqueue's own code."""

import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from benchmarks.replay.backlog import Backlog
from benchmarks.replay.cards import Card, Execution
from benchmarks.replay.workload import SimulatedJob
from examples.train import SPIKE_S, SPIKE_SHARE
from gpuqueue.attempts import lessons, trials
from gpuqueue.attempts.effects import Learn, Release, Report, Resize, Signal
from gpuqueue.attempts.events import Claimed, Event, Exited, KindKnown, Promoted, Sampled
from gpuqueue.attempts.live import Ended, LiveAttempt, Running
from gpuqueue.attempts.new_attempt import new_attempt
from gpuqueue.attempts.outcomes import judge
from gpuqueue.attempts.sampling import LONGEST_INTERVAL_S
from gpuqueue.attempts.step import step
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.jobs import Queue, Request, Spec, Tally
from gpuqueue.model.nodes import LIGHT_JOBS_PER_GPU, Node, Resumable
from gpuqueue.model.resources import Resources
from gpuqueue.model.rules import Limits
from gpuqueue.model.stops import StopReason, StopRequest
from gpuqueue.scheduling.board import Place
from gpuqueue.scheduling.placement import decide, room_to_go_on
from gpuqueue.scheduling.preemption import preempt
from gpuqueue.security.envelope import Context, Private
from gpuqueue.worker.reporting.conditions import conditions_of

SAVE_S, RESUME_S = 60, 120  # the time without work that a resumable job spends at a stop, and after it
LOOK_AGAIN_S = 600  # some rules turn on the time; a worker looks every few seconds, which would take too long here
GIVE_UP_S = 86400  # a job that has not started on an empty cluster by then is lost
RAM_MIB = 2**20  # of each node
CORES_PER_NODE = 64
NO_LIMITS = Limits()
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {}.00 MiB."


@dataclass
class _JobProgress:
    """What a job carries from one attempt to the next."""

    job: SimulatedJob
    left_s: float
    tally: Tally
    attempts: int = 0
    ran_s: float = 0


class Simulation:
    """A cluster on which jobs are submitted with nothing declared. What it learns in one `play` lasts for the next."""

    def __init__(
        self,
        nodes: Mapping[str, Sequence[int]],
        resumable: bool = False,
        probe_s: float = Spec.probe_s,
        sample_s: float = LONGEST_INTERVAL_S,
        limits: Limits = NO_LIMITS,
    ) -> None:
        """Make a cluster from `nodes`, which has the MiB of each node's cards."""
        self.now, self.sample_s = 0.0, sample_s
        self.restarts: Counter[str] = Counter()  # by cause
        self._spec = Spec("", "", probe_s=probe_s, resumable=resumable)
        self._cards = {
            name: [Card(Gpu(n, f"{name}:{n}", f"GPU of {mib} MiB", total_mib=mib)) for n, mib in enumerate(sizes)]
            for name, sizes in nodes.items()
        }
        self._deciders = itertools.cycle(nodes)
        self._backlog = Backlog(limits, self._spec.restarts_cleanly)
        self._progress: dict[int, _JobProgress] = {}
        self._running: dict[str, Execution] = {}
        self._finish_times: dict[int, float] = {}
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._next_moves: dict[Execution, int] = defaultdict(int)  # each program's last entry in the agenda
        self._numbers = itertools.count(1)
        self._prompted = self._has_deferred = False

    def play(self, jobs: Sequence[SimulatedJob]) -> dict[int, float]:
        """Run until no job is left, and return when each one succeeded, by its id. The others are lost."""
        self._finish_times = {}
        for job in jobs:
            self._at(job.submitted_at, partial(self._submit, job))
        decided_at = busy_at = self.now
        while self._agenda or (self._backlog and self.now - busy_at < GIVE_UP_S):
            look_at = decided_at + LOOK_AGAIN_S if self._backlog else math.inf
            self.now = max(self.now, min(look_at, self._agenda[0][0] if self._agenda else math.inf))
            while self._agenda and self._agenda[0][0] <= self.now:
                heapq.heappop(self._agenda)[2]()
                busy_at = self.now
            if self._backlog and (self._prompted or self.now >= look_at):
                self._dispatch()
                decided_at = self.now
            self._prompted = False
        return self._finish_times

    def _at(self, when: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (when, next(self._numbers), action))

    # The workers' part.

    def _submit(self, job: SimulatedJob) -> None:
        self._progress[job.id] = _JobProgress(job, job.work_s, Tally())
        queue = Queue(job.batch, Request(job.user, gpus=job.gpus), kind=job.kind, signature=job.signature)
        self._backlog.add(queue, job.id, self.now)
        self._prompted = True

    def _nodes(self) -> list[Node]:
        resumable = defaultdict(list)
        for one in self._running.values() if self._spec.resumable else ():
            if isinstance((attempt := one.attempt).state, Running):
                found = Resumable(attempt.key, attempt.job_id, attempt.started_at, stop_s=SAVE_S)
                resumable[attempt.placement.node].append(found)
        host = Resources(cpus=CORES_PER_NODE, ram_mib=RAM_MIB)
        shared = partial(Node, user=None, light_jobs_per_gpu=LIGHT_JOBS_PER_GPU, offered=host, free=host)
        return [
            shared(name, name, gpus=tuple(card.read() for card in cards), resumable=tuple(resumable[name]))
            for name, cards in self._cards.items()
        ]

    def _dispatch(self) -> None:
        home = next(self._deciders)  # any worker may be the one that is woken, and it prefers its own node
        while self._backlog:
            snapshot = self._backlog.snapshot(self._nodes(), self.now)
            decisions = decide(snapshot, home)
            self._has_deferred = bool(decisions.deferred)
            if decisions.starts:
                self._start(decisions.starts[0])
            elif found := preempt(snapshot):
                self._backlog.keep(found.waiting.queue, found.room)
                for stop in found.stops:
                    self._apply(self._running[stop.key], StopRequest(StopReason.PREEMPT))
            else:
                return

    def _start(self, place: Place) -> None:
        need, key, uuids = place.need, f"attempt-{next(self._numbers):09}", place.placement.uuids
        cards = [self._cards[place.node.id][gpu.index] for gpu in place.gpus]
        claim = min((place.claim_on(card.read(), key, self.now) for card in cards), key=lambda one: one.reserved_mib)
        progress = self._progress[self._backlog.claim(need.waiting.queue, uuids, self.now)]
        progress.attempts += 1
        job = progress.job
        attempt = new_attempt(place, claim, job.id, progress.attempts, self.now, progress.tally, (place.placement,))
        self._running[key] = one = Execution(attempt, job, cards, progress.left_s)
        for card in cards:
            card.executions.append(one)
            card.changed()
        self._apply(one, Claimed(replace(self._spec, kind=job.kind), Context({}), Private()))
        resumes = progress.left_s < job.work_s
        self._move(one, RESUME_S if resumes else job.load_s, self._spike if job.spikes else self._work)
        if (trial_ends_at := trials.ends_at(one.attempt)) < math.inf:
            self._at(trial_ends_at, partial(self._end_trial, one))

    def _end_trial(self, one: Execution) -> None:
        if trials.ends_at(attempt := one.attempt) <= self.now:
            cluster = self._backlog.snapshot(self._nodes(), self.now)
            goes_on = room_to_go_on(cluster, trials.as_waiting(attempt), attempt.placement.uuids)
            self._apply(one, Promoted() if goes_on else trials.stop_request(attempt))
            self._prompted = True

    def _apply(self, one: Execution, event: Event) -> None:
        before = one.attempt.claim
        one.attempt, effects = step(one.attempt, event, self.now)
        for effect in effects:
            match effect:
                case Resize():
                    claim = one.attempt.claim
                    self._prompted |= claim.reserved_mib < before.reserved_mib or claim.util != before.util
                    for card in one.cards:
                        card.changed()
                case Signal():
                    self._stop(one)
                case Learn():
                    self._teach(one.attempt, lessons.of_sighting(one.attempt))
                case Release():
                    self._release(one)
                case Report():
                    self._report(one)

    def _sample(self, one: Execution, again: bool = True) -> None:
        """Read an attempt's GPUs, and do so again until it has shown all that it will.

        Its program never changes after.
        """
        if one.attempt.under_way:
            self._apply(one, Sampled(tuple(card.read() for card in one.cards)))
            attempt = one.attempt
            is_known = attempt.is_sound_measurement and attempt.meter.sure_mib == one.job.mib
            is_settled = attempt.known.peak_mib and not attempt.known.inferred and not attempt.claim.measuring
            if again and not (is_known and is_settled):
                self._at(self.now + self.sample_s, partial(self._sample, one))

    def _teach(self, attempt: LiveAttempt, lesson: lessons.Lesson | None) -> None:
        if lesson:
            estimate = self._backlog.learn(attempt.queue, lesson)
            for other in [other for other in self._running.values() if other.job.kind == attempt.queue.kind]:
                self._apply(other, KindKnown(estimate, tuple(card.read() for card in other.cards)))
            self._prompted = True

    def _release(self, one: Execution) -> None:
        one.works, self._prompted = False, True
        self._hold(one, 0, 0)
        del self._running[one.attempt.key], self._next_moves[one]
        for card in one.cards:
            card.executions.remove(one)
            card.changed()
        self._backlog.release(one.job.user, one.attempt.placement.uuids)

    def _report(self, one: Execution) -> None:
        attempt, progress = one.attempt, self._progress[one.job.id]
        assert isinstance(attempt.state, Ended)
        ending = attempt.state.ending
        where = conditions_of(attempt, self._nodes() if ending.exit_code else [])
        verdict = judge(attempt.job_id, attempt.spec, attempt.queue.request, attempt.tally, ending, where)
        progress.tally, progress.ran_s = verdict.tally, progress.ran_s + ending.seconds
        self._teach(attempt, lessons.of_lack_of_memory(attempt, ending, verdict))
        if verdict.state == "succeeded":
            self._finish_times[attempt.job_id] = self.now
            seconds = progress.ran_s if attempt.spec.resumable else ending.seconds
            self._teach(attempt, lessons.of_success(attempt, seconds))
        elif verdict.state == "queued":
            self.restarts[verdict.failure or ending.how] += 1
            progress.left_s = one.left_s if attempt.spec.resumable else one.job.work_s
            queue = replace(attempt.queue, request=verdict.request)
            self._backlog.add(queue, attempt.job_id, self.now, gave_way=ending.how is StopReason.PREEMPT)

    # The programs' part.

    def _move(self, one: Execution, after_s: float, action: Callable[[Execution], None]) -> None:
        """Say what a program does next, in place of what it was going to do."""
        self._next_moves[one] = number = next(self._numbers)
        self._at(self.now + after_s, lambda: action(one) if self._next_moves.get(one) == number else None)

    def _hold(self, one: Execution, mib: int, util: int) -> None:
        self._prompted |= mib < one.mib or self._has_deferred
        one.mib, one.util = mib, util
        for card in one.cards:
            card.changed()
        for other in dict.fromkeys(other for card in one.cards for other in card.executions):
            if other.pace(self.now) and other.speed:
                self._move(other, other.left_s / other.speed, self._exit)

    def _take(self, one: Execution, share_of_spare: float = 0) -> bool:
        """Have a program take its memory and a share of what is then free, or die for lack of it."""
        spare_mib = min(card.free_mib for card in one.cards) + one.mib - one.job.mib
        if spare_mib < 0:
            self._sample(one, again=False)
            self._exit(one, 1, OUT_OF_MEMORY.format(one.job.mib))
            return False
        is_first = not one.mib
        self._hold(one, one.job.mib + int(share_of_spare * spare_mib), one.job.util)
        if is_first:
            self._at(self.now, partial(self._sample, one))
        return True

    def _spike(self, one: Execution) -> None:
        if self._take(one, SPIKE_SHARE):
            self._move(one, SPIKE_S, self._work)

    def _work(self, one: Execution) -> None:
        one.works = True
        self._take(one)

    def _stop(self, one: Execution) -> None:
        one.works = False
        one.pace(self.now)
        self._move(one, SAVE_S if one.attempt.spec.resumable else 0, self._exit)

    def _exit(self, one: Execution, code: int = 0, output: str = "") -> None:
        self._apply(one, Exited(self.now - one.attempt.started_at, code, tail=output.encode()))
