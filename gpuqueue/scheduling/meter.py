"""Watching one run: its peak, and whether it has been seen at work for long enough to believe it."""

from dataclasses import dataclass

from gpuqueue.hardware import Gpu

COMPUTING_UTIL = 2  # per cent, on a GPU of its own
COMPUTING_UTIL_SHARED = 5  # above what its neighbours explain
FULL_UTIL = 95
GROWTH = 1.02
STEADY_SHARE = 1 / 3  # of the probe time, spent without growth
BLIND_RATE = 1 / 20  # how fast time counts where compute cannot be seen
LEAST_WORK_S = 1  # for a success to count as a measurement


def own_util(gpu: Gpu, key: str, util_before: int) -> int | None:
    """The share of a GPU's compute that is this claim's; None where it cannot be told."""
    own = [process.util for process in gpu.processes if process.claim == key and process.util is not None]
    if own or gpu.util is None:
        return sum(own) if own else None
    neighbours = [claim.util for claim in gpu.claims if claim.key != key and claim.used_mib]
    if not neighbours and not gpu.outsiders:
        return gpu.util if gpu.util >= COMPUTING_UTIL else 0
    others = util_before if gpu.outsiders or None in neighbours else sum(filter(None, neighbours))
    if others >= FULL_UTIL:
        return None
    return gpu.util - others if gpu.util - others >= COMPUTING_UTIL_SHARED else 0


@dataclass
class Meter:
    util_before: int = 0
    peak_mib: int = 0
    ram_mib: int = 0
    held_s: float = 0
    computed_s: float = 0  # time spent loading, tokenising or compiling does not count
    steady_s: float = 0
    steady_mib: int = 0
    util_sum: float = 0
    util_s: float = 0

    def sample(self, seconds: float, used_mib: int, util: int | None, exact: bool = True) -> None:
        if not used_mib:
            return
        self.peak_mib = max(self.peak_mib, used_mib)
        self.held_s += seconds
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
        """A run too short to be sampled at work may have been caught half loaded."""
        return self.peak_mib > 0 and (self.computed_s >= min(probe_s, LEAST_WORK_S) or self.held_s >= probe_s)
