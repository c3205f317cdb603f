"""A node as a plain value."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gpuqueue.model.gpus import Gpu
from gpuqueue.model.holdings import Holding
from gpuqueue.model.resources import NO_RESOURCES, RESOURCES, Resources
from gpuqueue.model.rules import DrainOrder

JOBS_PER_GPU = 3
LIGHT_JOBS_PER_GPU = 8


@dataclass(frozen=True)
class Resumable:
    """A running attempt that may be stopped for another job. Its claims have its key."""

    key: str
    job: int
    started_at: float
    priority: int = 0
    stop_s: float = 0  # the longest that a stop takes: its warning and its grace


@dataclass(frozen=True)
class Node:
    """What one worker advertises."""

    id: str
    name: str
    user: str | None  # whose jobs it runs; None for everyone's
    gpus: tuple[Gpu, ...] = ()
    version: str = ""
    host: str = ""
    machine: str = ""  # a hash that identifies the physical machine
    address: str = ""  # the address at which other nodes reach it
    pool: str = ""  # a `gpuqueue run` keeps its worker and its jobs to each other
    jobs_per_gpu: int = JOBS_PER_GPU
    light_jobs_per_gpu: int = 0  # a higher limit, for jobs that are measured to leave compute and cores to spare
    avoid_outsiders: bool = False
    offered: Resources = NO_RESOURCES
    free: Resources = NO_RESOURCES  # what can still be promised; less than 0 if jobs take more than there is
    problem: str | None = None  # why it has stepped aside
    refusals: Mapping[str, str] = field(default_factory=dict)  # why it leaves a batch or a directory to others
    resumable: tuple[Resumable, ...] = ()
    holdings: tuple[Holding, ...] = ()  # one for each of its attempts
    offline_after_s: float = 30
    state: str = "up"  # this and those below are set when it is read from Redis
    seen_at: float = 0
    drain: DrainOrder | None = None

    @property
    def max_jobs_per_gpu(self) -> int:
        return max(self.jobs_per_gpu, self.light_jobs_per_gpu)

    def serves(self, user: str) -> bool:
        """Return whether it runs this user's jobs. A node that is open to all runs none of root's."""
        return user != "root" if self.user is None else user == self.user

    def host_json(self) -> dict[str, Any]:
        """Return how much it offers of each resource, and how much of that can still be promised."""
        fields: dict[str, int] = {}
        for key in (resource.key for resource in RESOURCES):
            fields |= {key: self.offered[key], f"free_{key}": max(0, self.free[key])}
        return fields

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "state": self.state,
            "reason": self.problem or (self.drain.reason if self.drain else None) or None,
            "drain_at": self.drain and self.drain.at,
            "version": self.version,
            **self.host_json(),
            "gpus": [gpu.to_json() for gpu in self.gpus],
        }
