"""Works out how much of its GPUs' compute an attempt has used on average, for people to read.

Unlike the figure by which jobs are packed, it counts the time in which the attempt stood still, and it makes no guess.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuqueue.memory.meter import reported_util
from gpuqueue.model.gpus import Gpu

MIN_TOLD_SHARE = 0.5  # the share of the time that must be known; a mean over less would say little


def _own_share(gpu: Gpu, key: str) -> int | None:
    """Return the per cent of the GPU's compute that this claim uses, or None if a neighbour's may be in the figure."""
    if (own := reported_util(gpu, key)) is not None:
        return min(100, own)
    has_neighbours = gpu.outsiders or any(claim.key != key and claim.used_mib for claim in gpu.claims)
    return None if has_neighbours and gpu.util else gpu.util


@dataclass(frozen=True)
class ComputeUse:
    """Sums over the time in which the attempt held GPU memory."""

    util_sum: float = 0
    told_s: float = 0
    untold_s: float = 0

    def after(self, seconds: float, gpus: Sequence[Gpu], key: str) -> "ComputeUse":
        """Return the sums after one more interval, at whose end the attempt's GPUs were read."""
        shares = [share for gpu in gpus if (share := _own_share(gpu, key)) is not None]
        if len(shares) < len(gpus):
            return replace(self, untold_s=self.untold_s + seconds)
        return replace(self, util_sum=self.util_sum + seconds * sum(shares) / len(gpus), told_s=self.told_s + seconds)

    @property
    def mean(self) -> int | None:
        """Return the mean in per cent, over time and over its GPUs, or None if too little of it is known."""
        is_known = self.told_s > 0 and self.told_s >= MIN_TOLD_SHARE * (self.told_s + self.untold_s)
        return round(self.util_sum / self.told_s) if is_known else None
