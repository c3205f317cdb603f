"""GPUs, and what is on them, as plain values. A figure that the driver does not give is None."""

import math
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gpuqueue.model.resources import NO_RESOURCES, RAM, Resources
from gpuqueue.model.rules import DrainOrder

MARGIN_MIB = 256
BOX_SIZES_GIB = (2, 4, 5, 6, 8, 10, 11, 12, 16, 20, 24, 32, 40, 48, 64, 72, 80, 94, 96, 141, 180, 192, 288)
MIN_OF_BOX = 0.925  # error correction takes a sixteenth of some cards


def box_mib(total_mib: int) -> int:
    """Return the size printed on the box of a card with this much memory: 24G for 24,564 MiB, and 16G for 15,360."""
    printed = (gib * 1024 for gib in BOX_SIZES_GIB)
    return next((mib for mib in printed if MIN_OF_BOX * mib <= total_mib <= mib), total_mib)


@dataclass(frozen=True)
class Process:
    pid: int
    mem_mib: int | None = None
    user: str | None = None  # None, like the command, where the pid is from another namespace
    command: str | None = None
    graphics: bool = False  # it holds memory but does not make the GPU busy: a desktop's, or the MPS server
    util: int | None = None
    claim: str | None = None  # key of the claim that it runs under
    job: int | None = None

    def runs(self, *programs: str) -> bool:
        """Return whether it is one of these programs, started directly or through an interpreter."""
        return any(os.path.basename(word) in programs for word in (self.command or "").split()[:2])

    def to_json(self) -> dict[str, Any]:
        return {"pid": self.pid, "user": self.user, "mem_mib": self.mem_mib, "command": self.command, "job": self.job}


@dataclass(frozen=True)
class Claim:
    """Memory promised on one GPU, to a job or to a pick, and what that job is promised of its machine."""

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
    util: int | None = None  # the per cent of the GPU's compute that it is expected to use
    cores: float = 0  # the cores that it is expected to keep busy, for each of its GPUs
    spikes: bool = False  # at its first step it takes most of what is free, for a moment
    family: str = ""  # while it is a probe: the kinds that may learn from it
    ends_at: float | None = None  # when it is expected to end
    limit_at: float | None = None  # when its time limit ends it
    short_s: float | None = None  # if it is on the GPUs for short jobs: how long it may stay there
    movable: bool = False  # its job could be stopped and started again
    trespassing: bool = False  # it holds what a neighbour was promised, and its job cannot be started again
    resources: Resources = NO_RESOURCES
    held_ram_mib: int = 0  # how much of its host memory its worker last saw it hold; other users cannot look
    expected_ram_mib: int = 0  # on unified memory: the host memory that it is expected to take, reserved or not
    used_mib: int = 0  # not stored, nor is the next: each reader takes them from its own readings
    unexplained_mib: int = 0  # memory that has appeared on its GPU under no claim since it began

    @property
    def is_on_trial(self) -> bool:
        """Return whether it is on the GPUs for short jobs, and its time limit would let it outstay its time there."""
        return self.short_s is not None and (self.limit_at or math.inf) > self.since + self.short_s

    @property
    def leaves_by(self) -> float:
        """Return when its time limit, or its time on the GPUs for short jobs, is up. That may be infinity."""
        return min(self.limit_at or math.inf, self.since + self.short_s if self.short_s else math.inf)

    def end_after(self, now: float) -> float:
        """Return when it should have left its GPU, or infinity. History counts only until it has been outrun."""
        expected_at = self.ends_at if self.ends_at and self.ends_at > now else math.inf
        return max(now, min(expected_at, self.leaves_by))

    @property
    def untaken_mib(self) -> int:
        return max(0, self.reserved_mib - self.used_mib)

    @property
    def promised_ram_mib(self) -> int:
        return self.resources[RAM.key] or self.expected_ram_mib

    @property
    def untaken_ram_mib(self) -> int:
        return max(0, self.promised_ram_mib - self.held_ram_mib)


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
    distances: tuple[int, ...] = ()  # its distance to each GPU of the node, by index; lower is closer
    processes: tuple[Process, ...] = ()
    claims: tuple[Claim, ...] = ()
    outsiders: bool = False  # something computes here under no claim
    unlisted_mib: int = 0  # what outsiders hold that the driver does not list, such as those in another container
    unified: bool = False  # its memory is the host's
    wsl: bool = False  # Windows shares it, and its desktop holds memory there with no listed process
    busy: bool = False  # its compute has been full for some seconds
    suspect: bool = False  # its `problem` is not yet proven, so it still takes jobs that other cards have failed
    paused_for: tuple[str, ...] = ()  # if any, its `problem` holds only for jobs with one of these `likeness_keys`
    parent: int | None = None  # for a MIG slice, the index of its card
    sliced: bool = False  # a card whose slices take the jobs; it has a `problem`, but nothing is wrong
    drain: DrainOrder | None = None  # set when its node is read from Redis

    @property
    def drained(self) -> bool:
        return self.drain is not None and not self.drain.left_s

    @property
    def state(self) -> str:
        return "unavailable" if self.problem or self.drained else "ok"

    @property
    def reason(self) -> str | None:
        """Return why it is unavailable, or is going to be."""
        return self.problem or (self.drain.describe("drained") if self.drain else None)

    @property
    def usable(self) -> bool:
        return self.suspect or not self.problem

    @property
    def available_mib(self) -> int:
        """Return the free memory, less what its jobs have yet to take of that as host memory."""
        return (self.free_mib or 0) - (sum(claim.untaken_ram_mib for claim in self.claims) if self.unified else 0)

    @cached_property
    def room_mib(self) -> int:
        """Return the memory that can still be promised: what is free, less what is reserved and not yet taken."""
        if not self.usable or self.free_mib is None or any(claim.whole for claim in self.claims):
            return 0
        return max(0, self.available_mib - sum(claim.untaken_mib for claim in self.claims) - MARGIN_MIB)

    def to_json(self) -> dict[str, Any]:
        return {
            "index": self.index,
            "uuid": self.uuid,
            "name": self.name,
            "parent": self.parent,
            "state": self.state,
            "reason": self.reason,
            "total_mib": self.total_mib,
            "used_mib": self.used_mib,
            "free_mib": self.free_mib,
            "reserved_mib": sum(claim.reserved_mib for claim in self.claims),
            "util": self.util,
            "jobs": sorted(claim.job for claim in self.claims if claim.job is not None),
            "processes": [process.to_json() for process in self.processes],
        }
