"""Ranks the GPUs that a job fits on. Lower scores are better."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from gpuqueue.model.gpus import Gpu
from gpuqueue.scheduling.fit import is_idle, load
from gpuqueue.scheduling.need import Need

Score = tuple[float, ...]

FREE_UTIL = 60  # per cent; measured pairs that want less together do not slow each other


def gpu_score(need: Need, gpu: Gpu) -> Score:
    shared, mib = not is_idle(gpu), need.on(gpu).mib
    if mib is None:
        return (shared, 0, -gpu.room_mib)
    if need.waiting.estimate.no_gpu:  # it slows nobody, so idle GPUs are left to jobs that need all of one
        return (not shared, 0, len(gpu.claims))
    overload = max(0, max(gpu.util or 0, load(gpu)) + (need.waiting.estimate.util or 0) - FREE_UTIL) if shared else 0
    # The tightest fit, which also keeps large cards for large jobs.
    gamble = need.takes_share and (gpu.total_mib or 0) < need.peak_mib
    return (shared, overload + gamble, gpu.room_mib - mib)


def _distance(one: Gpu, other: Gpu) -> int:
    return one.distances[other.index] if other.index < len(one.distances) and one is not other else 0


def may_mix(count: int, suitable: Sequence[Gpu]) -> bool:
    """Return whether a job may get cards of different models, as it may where the node has too few of any one."""
    return max(Counter(gpu.name for gpu in suitable).values(), default=0) < count


def _groups(need: Need, open_gpus: Sequence[Gpu], suitable: Sequence[Gpu], own: Collection[str]) -> Iterator[list[Gpu]]:
    """Yield the groups of GPUs worth ranking: each GPU with its nearest neighbours."""
    count = need.request.gpus
    mixed = may_mix(count, suitable)
    for first in open_gpus:
        others = [gpu for gpu in open_gpus if gpu is not first and (mixed or gpu.name == first.name)]
        others.sort(key=lambda gpu: (not is_idle(gpu), _distance(first, gpu), gpu_score(need, gpu)))
        if len(others) >= count - 1:
            yield sorted([first, *others[: count - 1]], key=lambda gpu: gpu.index)
            if first.uuid in own:
                others.sort(key=lambda gpu: gpu.uuid not in own)
                yield sorted([first, *others[: count - 1]], key=lambda gpu: gpu.index)


def scored_groups(
    need: Need, open_gpus: Sequence[Gpu], suitable: Sequence[Gpu], own: Collection[str]
) -> list[tuple[Score, list[Gpu]]]:
    """Return the groups of one node's GPUs that the job could get, each with its score.

    Under a limit on GPUs, only the groups with its user's `own` may be left.
    """
    ranked = []
    for group in _groups(need, open_gpus, suitable, own):
        shared, *rest = (sum(column) for column in zip(*(gpu_score(need, gpu) for gpu in group), strict=True))
        spread = sum(_distance(one, other) for one in group for other in group)
        ranked.append(((len({gpu.name for gpu in group}), shared, spread, *rest), group))
    return ranked
