"""Keeps a job's first-step spike away from a neighbour that has yet to take its memory."""

from gpuqueue.model.gpus import Claim, Gpu

SPIKE_LEAVES = 0.25  # the share of the free memory that a spike leaves
LOADED_SHARE = 0.75  # a job has loaded once it holds this share of its reservation; a measured one holds 80%
LOADING_S = 120  # a job that holds less than that for longer has simply reserved too much


def loading(gpu: Gpu, now: float) -> list[Claim]:
    """Return the claims on the GPU whose jobs have yet to take their memory."""
    return [c for c in gpu.claims if c.used_mib < LOADED_SHARE * c.reserved_mib and now - c.since < LOADING_S]


def clashes(claim: Claim, gpu: Gpu) -> bool:
    """Return whether a spike, of this job or of one that is loading, could leave another too little to start in."""
    starting = [claim, *loading(gpu, claim.since)]
    spiking = [other.untaken_mib for other in starting if other.spikes]
    if not spiking or len(starting) == 1:
        return False
    left_mib = ((gpu.free_mib or 0) - min(spiking)) * SPIKE_LEAVES ** min(len(spiking), len(starting) - 1)
    return left_mib < sum(other.untaken_mib for other in starting) - min(spiking)
