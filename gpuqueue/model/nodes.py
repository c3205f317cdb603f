"""A node as a plain value."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gpuqueue.model.gpus import Gpu
from gpuqueue.model.rules import DrainOrder

JOBS_PER_GPU = 3
MAX_RUNNING, RULES, UPDATES = "max-running", "rules", "update"
LIGHT_JOBS_PER_GPU = 8
# What this version's workers can do that those of the first release cannot. docs/storage.md says how to add one.
FEATURES: tuple[str, ...] = (MAX_RUNNING, RULES, UPDATES, "grace", "idle-limit", "requeue", "resumable", "signal")
FEATURES += ("cpus", "nodes", "ram")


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
    machine: str = ""  # a hash that identifies the physical machine; empty from a worker that does not report one
    address: str = ""  # the address at which other nodes reach it
    pool: str = ""  # a `gpuqueue run` keeps its worker and its jobs to each other
    jobs_per_gpu: int = JOBS_PER_GPU
    light_jobs_per_gpu: int = 0  # a higher limit, for jobs that are measured to leave compute and cores to spare
    avoid_outsiders: bool = False
    cpus: int | None = None  # the cores that it offers; the first release gives neither this nor the next
    ram_mib: int | None = None  # the host memory that it offers
    cpu_slots: int = 1  # the cores that can still be promised
    ram_room_mib: int | None = None  # the host memory that can still be promised
    problem: str | None = None  # why it has stepped aside
    refusals: Mapping[str, str] = field(default_factory=dict)  # why it leaves a batch or a directory to others
    resumable: tuple[Resumable, ...] = ()
    fixed_attempts: tuple[str, ...] = ()  # keys of the attempts whose supervisor is too old to take an update
    offline_after_s: float = 30
    features: tuple[str, ...] = field(default_factory=lambda: FEATURES)  # a plain default would not be stored
    state: str = "up"  # this and those below are set when it is read from Redis
    seen_at: float = 0
    drain: DrainOrder | None = None

    @property
    def most_jobs_per_gpu(self) -> int:
        return max(self.jobs_per_gpu, self.light_jobs_per_gpu)

    def host_json(self) -> dict[str, Any]:
        """Return its cores and host memory, and how much of each can still be promised."""
        return {
            "cpus": self.cpus,
            "free_cpus": None if self.cpus is None else max(0, self.cpu_slots),
            "ram_mib": self.ram_mib,
            "free_ram_mib": None if self.ram_room_mib is None else max(0, self.ram_room_mib),
        }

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
