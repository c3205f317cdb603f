"""Delays a start while a memory spike could crash a job that is still loading.

Some jobs briefly take most of the free memory at their first step. A neighbour that has not yet allocated its own
memory would then run out.
"""

from gpuqueue.model.gpus import Claim, Gpu

FREE_SHARE_IN_SPIKE = 0.25  # the share of the free memory that stays free during a spike
LOADED_SHARE = 0.75  # a job has loaded once it holds this share of its claim; a measured one holds 80%
LOADING_S = 120  # after this time a job counts as loaded, however little it holds


def loading(gpu: Gpu, now: float) -> list[Claim]:
    """Return the claims on the GPU whose jobs have not yet allocated their memory."""
    return [
        claim
        for claim in gpu.claims
        if claim.used_mib < LOADED_SHARE * claim.reserved_mib and now - claim.since < LOADING_S
    ]


def is_unsafe_start(claim: Claim, gpu: Gpu) -> bool:
    """Return whether a spike, of the new job or of one that is loading, could leave another too little memory."""
    starting = [claim, *loading(gpu, claim.since)]
    spiking = [other.untaken_mib for other in starting if other.spikes]
    if not spiking or len(starting) == 1:
        return False
    left_mib = ((gpu.free_mib or 0) - min(spiking)) * FREE_SHARE_IN_SPIKE ** min(len(spiking), len(starting) - 1)
    return left_mib < sum(other.untaken_mib for other in starting) - min(spiking)
