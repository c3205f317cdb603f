"""Simulated GPUs and the programs on them, as a worker would read them."""

from dataclasses import dataclass, field, replace

from benchmarks.replay.workload import SimulatedJob
from examples.train import shared_speed
from gpuqueue.attempts.live import LiveAttempt
from gpuqueue.memory.meter import FULL_UTIL
from gpuqueue.model.gpus import Gpu, Process


@dataclass(eq=False)
class Execution:
    """An attempt, and what its program is really doing."""

    attempt: LiveAttempt
    job: SimulatedJob
    cards: list["Card"]
    left_s: float  # the seconds of work that it has left
    mib: int = 0
    util: int = 0
    works: bool = False  # False while it loads or saves
    speed: float = 0
    paced_at: float = 0

    def pace(self, now: float) -> bool:
        """Count the work done so far, and take up the speed of its slowest card. Return whether that is a new one."""
        before = self.speed
        self.left_s, self.paced_at = max(0, self.left_s - before * (now - self.paced_at)), now
        self.speed = min(card.speed for card in self.cards) if self.works else 0
        return self.speed != before


@dataclass(eq=False)
class Card:
    empty: Gpu
    executions: list[Execution] = field(default_factory=list)
    _reading: Gpu | None = None

    @property
    def speed(self) -> float:
        return float(shared_speed([one.util for one in self.executions]))

    @property
    def free_mib(self) -> int:
        return (self.empty.total_mib or 0) - sum(one.mib for one in self.executions)

    def changed(self) -> None:
        self._reading = None

    def read(self) -> Gpu:
        """Return the GPU with its claims. The driver gives each process's memory and compute."""
        if self._reading is None:
            demand = sum(one.util for one in self.executions)
            processes = (
                Process(one.job.id, one.mib, util=one.util * 100 // max(100, demand), claim=one.attempt.key)
                for one in self.executions
                if one.mib
            )
            self._reading = replace(
                self.empty,
                used_mib=(self.empty.total_mib or 0) - self.free_mib,
                free_mib=self.free_mib,
                util=min(100, demand),
                busy=demand >= FULL_UTIL,
                processes=tuple(processes),
                claims=tuple(replace(one.attempt.claim, used_mib=one.mib) for one in self.executions),
            )
        return self._reading
