"""Ranks the GPUs that a job fits on. Lower scores are better."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from gpuqueue.model.gpus import Gpu
from gpuqueue.scheduling.fit import expected_util, is_idle
from gpuqueue.scheduling.need import Need

Score = tuple[float, ...]

CONTENTION_UTIL = 60  # per cent; jobs that use less compute than this together do not slow each other


def gpu_score(need: Need, gpu: Gpu) -> Score:
    """Score one GPU for the job: idle before shared, then least contention for compute, then best fit."""
    shared, mib = not is_idle(gpu), need.on(gpu).mib
    if mib is None:
        return (shared, 0, -gpu.room_mib)
    if need.waiting.estimate.no_gpu:  # it slows nobody, so idle GPUs are left to jobs that need all of one
        return (not shared, 0, len(gpu.claims))
    overload = 0
    if shared:
        util = max(gpu.util or 0, expected_util(gpu)) + (need.waiting.estimate.util or 0)
        overload = max(0, util - CONTENTION_UTIL)
    may_be_too_small = need.scales_with_card and (gpu.total_mib or 0) < need.peak_mib
    # The tightest fit comes last in the score. It saves large cards for large jobs.
    return (shared, overload + may_be_too_small, gpu.room_mib - mib)


def _distance(one: Gpu, other: Gpu) -> int:
    """Return how far apart two GPUs are in the node's topology."""
    return one.distances[other.index] if other.index < len(one.distances) and one is not other else 0


def may_mix_models(count: int, suitable: Sequence[Gpu]) -> bool:
    """Return whether a job on `count` GPUs may mix models, which it may if the node has too few of any one."""
    return max(Counter(gpu.name for gpu in suitable).values(), default=0) < count


def _candidate_groups(
    need: Need, open_gpus: Sequence[Gpu], suitable: Sequence[Gpu], own_uuids: Collection[str]
) -> Iterator[list[Gpu]]:
    """Yield the groups of GPUs worth ranking: each GPU with its nearest neighbours."""
    count = need.request.gpus
    mixed = may_mix_models(count, suitable)
    for first in open_gpus:
        others = [gpu for gpu in open_gpus if gpu is not first and (mixed or gpu.name == first.name)]
        others.sort(key=lambda gpu: (not is_idle(gpu), _distance(first, gpu), gpu_score(need, gpu)))
        if len(others) >= count - 1:
            yield sorted([first, *others[: count - 1]], key=lambda gpu: gpu.index)
            if first.uuid in own_uuids:
                others.sort(key=lambda gpu: gpu.uuid not in own_uuids)
                yield sorted([first, *others[: count - 1]], key=lambda gpu: gpu.index)


def scored_groups(
    need: Need, open_gpus: Sequence[Gpu], suitable: Sequence[Gpu], own_uuids: Collection[str]
) -> list[tuple[Score, list[Gpu]]]:
    """Return the groups of one node's GPUs that a multi-GPU job could get, each with its score.

    `own_uuids` are GPUs that its user already has. Groups of those are included, since a GPU limit may allow no other.
    """
    ranked = []
    for group in _candidate_groups(need, open_gpus, suitable, own_uuids):
        shared, *rest = (sum(column) for column in zip(*(gpu_score(need, gpu) for gpu in group), strict=True))
        spread = sum(_distance(one, other) for one in group for other in group)
        ranked.append(((len({gpu.name for gpu in group}), shared, spread, *rest), group))
    return ranked
