"""Watching one run: its peak, and whether it has been seen at work for long enough to believe it."""

from collections.abc import Collection
from dataclasses import dataclass

from gpuqueue.hardware import Gpu

COMPUTING_UTIL = 2  # per cent, on a GPU of its own
COMPUTING_UTIL_SHARED = 5  # above what its neighbours explain
FULL_UTIL = 95
MOST_DESKTOP_UTIL = 10
SMALL_OUTSIDER = 0.05  # of the card
GROWTH = 1.02
STEADY_SHARE = 1 / 3  # of the probe time, spent without growth
BLIND_RATE = 1 / 20  # how fast time counts where compute cannot be seen
LEAST_WORK_S = 1  # for a success to count as a measurement


def _has_desktop(gpu: Gpu) -> bool:
    return any(process.graphics for process in gpu.processes)


def others_util(gpu: Gpu) -> int:
    """What a job that starts now will find there. On an idle GPU the driver may still report the job before."""
    if gpu.claims or gpu.outsiders:
        return gpu.util or 0
    return min(gpu.util or 0, MOST_DESKTOP_UTIL) if _has_desktop(gpu) else 0


def is_shared(gpu: Gpu, key: str, own_pids: Collection[int] = ()) -> bool:
    """Whether the job would have had notably more memory with the GPU to itself."""
    if any(claim.key != key for claim in gpu.claims):
        return True
    others = [p.mem_mib for p in gpu.processes if not (p.claim or p.graphics or p.pid in own_pids)]
    if others and all(others):
        return gpu.outsiders and sum(filter(None, others)) > SMALL_OUTSIDER * (gpu.total_mib or 0)
    return gpu.outsiders and (bool(others) or not own_pids)


def own_util(gpu: Gpu, key: str, util_before: int) -> int | None:
    """The share of a GPU's compute that is this claim's; None where it cannot be told."""
    own = [process.util for process in gpu.processes if process.claim == key and process.util is not None]
    if own or gpu.util is None:
        return sum(own) if own else None
    neighbours = [claim.util for claim in gpu.claims if claim.key != key and claim.used_mib]
    if not neighbours and not gpu.outsiders and not _has_desktop(gpu):
        return gpu.util if gpu.util >= COMPUTING_UTIL else 0
    others = sum(filter(None, neighbours)) + _has_desktop(gpu) * min(util_before, MOST_DESKTOP_UTIL)
    if gpu.outsiders or None in neighbours:
        others = util_before
    if others >= FULL_UTIL:
        return None
    return gpu.util - others if gpu.util - others >= COMPUTING_UTIL_SHARED else 0


@dataclass
class Meter:
    util_before: int = 0
    peak_mib: int = 0
    ram_mib: int = 0
    blind_s: float = 0  # with memory held, and no telling whether it computes
    computed_s: float = 0  # time spent loading, tokenising or compiling does not count
    steady_s: float = 0
    steady_mib: int = 0
    util_sum: float = 0
    util_s: float = 0

    def sample(self, seconds: float, used_mib: int, util: int | None, exact: bool = True) -> None:
        if not used_mib:
            return
        self.peak_mib = max(self.peak_mib, used_mib)
        self.blind_s += seconds if util is None else 0
        if used_mib > self.steady_mib * GROWTH:
            # The growth may have come at the very end of the interval, so none of it counts.
            self.steady_mib, self.steady_s = used_mib, 0
            return
        worked_s = seconds * BLIND_RATE if util is None else seconds if util else 0
        self.computed_s += worked_s
        self.steady_s += worked_s
        if util and exact:
            self.util_sum += util * seconds
            self.util_s += seconds

    @property
    def util(self) -> int | None:
        return round(self.util_sum / self.util_s) if self.util_s else None

    def settled(self, probe_s: float) -> bool:
        return self.steady_s > 0 and self.computed_s >= probe_s and self.steady_s >= probe_s * STEADY_SHARE

    def saw_work(self, probe_s: float) -> bool:
        """A run that was not seen at work may have been caught half loaded, or have found nothing to do."""
        return self.peak_mib > 0 and (self.computed_s > min(probe_s, LEAST_WORK_S) or self.blind_s > probe_s)
