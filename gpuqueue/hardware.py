"""GPUs and nodes as plain values. A figure that the driver does not give is None."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

MARGIN_MIB = 256
JOBS_PER_GPU = 3


@dataclass(frozen=True)
class Process:
    pid: int
    mem_mib: int | None = None
    user: str | None = None  # None, like the command, where the pid is from another namespace
    command: str | None = None
    graphics: bool = False  # a desktop process, not a computation
    util: int | None = None
    claim: str | None = None  # key of the claim that it runs under
    job: int | None = None

    def to_json(self) -> dict[str, Any]:
        return {"pid": self.pid, "user": self.user, "mem_mib": self.mem_mib, "command": self.command, "job": self.job}


@dataclass(frozen=True)
class Claim:
    """Memory promised on one GPU, to a job or to a pick."""

    key: str
    user: str
    reserved_mib: int
    pid: int = 0  # its processes descend from this one, or are in its session
    since: float = 0
    whole: bool = False  # nothing may join it
    job: int | None = None
    batch: int | None = None
    kind: str = ""
    jobs_per_gpu: int | None = None
    measuring: bool = False
    util: int | None = None  # per cent of the GPU's compute that it is expected to use
    ends_at: float | None = None  # expected
    used_mib: int = 0  # not stored: each reader takes it from its own reading

    @property
    def untaken_mib(self) -> int:
        return max(0, self.reserved_mib - self.used_mib)


@dataclass(frozen=True)
class Gpu:
    index: int
    uuid: str
    name: str = ""
    problem: str | None = None  # why it is unavailable
    total_mib: int | None = None
    used_mib: int | None = None
    free_mib: int | None = None
    util: int | None = None
    one_process: bool = False  # exclusive compute mode
    distances: tuple[int, ...] = ()  # to each GPU of the node, by index; lower is closer
    processes: tuple[Process, ...] = ()
    claims: tuple[Claim, ...] = ()
    outsiders: bool = False  # something computes here under no claim
    busy: bool = False  # its compute has been full for some seconds

    @property
    def state(self) -> str:
        return "unavailable" if self.problem else "ok"

    @cached_property
    def room_mib(self) -> int:
        """What can still be promised. A job that is still loading has not taken its share yet."""
        if self.problem or self.free_mib is None or any(claim.whole for claim in self.claims):
            return 0
        return max(0, self.free_mib - sum(claim.untaken_mib for claim in self.claims) - MARGIN_MIB)

    def to_json(self) -> dict[str, Any]:
        return {
            "index": self.index,
            "uuid": self.uuid,
            "name": self.name,
            "state": self.state,
            "reason": self.problem,
            "total_mib": self.total_mib,
            "used_mib": self.used_mib,
            "free_mib": self.free_mib,
            "reserved_mib": sum(claim.reserved_mib for claim in self.claims),
            "util": self.util,
            "jobs": sorted(claim.job for claim in self.claims if claim.job is not None),
            "processes": [process.to_json() for process in self.processes],
        }


@dataclass(frozen=True)
class Node:
    """What one worker advertises."""

    id: str
    name: str
    user: str | None  # whose jobs it runs; None for everyone's
    gpus: tuple[Gpu, ...] = ()
    version: str = ""
    host: str = ""
    pool: str = ""  # a `gpuqueue run` keeps its worker and its jobs to each other
    jobs_per_gpu: int = JOBS_PER_GPU
    avoid_outsiders: bool = False
    cpu_slots: int = 1  # CPU jobs that it can still start
    ram_room_mib: int | None = None  # host memory that jobs may take before it swaps
    problem: str | None = None  # why it has stepped aside
    refusals: Mapping[str, str] = field(default_factory=dict)  # why it leaves a batch or a directory to others
    offline_after_s: float = 30
    state: str = "up"  # this and the next are set when it is read from Redis
    seen_at: float = 0

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "state": self.state,
            "reason": self.problem,
            "version": self.version,
            "gpus": [gpu.to_json() for gpu in self.gpus],
        }
