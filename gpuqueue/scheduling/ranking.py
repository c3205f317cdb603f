"""Which of the GPUs that a job fits on is best for it. Lower ranks are better."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gpuqueue.hardware import Gpu
from gpuqueue.scheduling.fit import Need, is_idle

Rank = tuple[float, ...]


def gpu_rank(need: Need, gpu: Gpu) -> Rank:
    shared = not is_idle(gpu)
    if need.mib is None:
        return (shared, 0, -gpu.room_mib)
    load = max(gpu.util or 0, sum(claim.util or 0 for claim in gpu.claims)) if shared else 0
    overload = max(0, load + (need.waiting.estimate.util or 0) - 100)
    # The tightest fit, which also keeps large cards for large jobs.
    return (shared, overload, gpu.room_mib - need.mib)


def _distance(one: Gpu, other: Gpu) -> int:
    return one.distances[other.index] if other.index < len(one.distances) and one is not other else 0


def _groups(need: Need, open_gpus: Sequence[Gpu], suitable: Sequence[Gpu]) -> Iterator[list[Gpu]]:
    """Each GPU with its nearest neighbours. Models are mixed only where the node has too few of any one."""
    count = need.request.gpus
    may_mix = max(Counter(gpu.name for gpu in suitable).values(), default=0) < count
    for first in open_gpus:
        others = [gpu for gpu in open_gpus if gpu is not first and (may_mix or gpu.name == first.name)]
        others.sort(key=lambda gpu: (not is_idle(gpu), _distance(first, gpu), gpu_rank(need, gpu)))
        if len(others) >= count - 1:
            yield sorted([first, *others[: count - 1]], key=lambda gpu: gpu.index)


def ranked_groups(need: Need, open_gpus: Sequence[Gpu], suitable: Sequence[Gpu]) -> list[tuple[Rank, list[Gpu]]]:
    """The ways to give a job its GPUs on one node."""
    if need.request.gpus == 1:
        return [(gpu_rank(need, gpu), [gpu]) for gpu in open_gpus]
    ranked = []
    for group in _groups(need, open_gpus, suitable):
        shared, *rest = (sum(column) for column in zip(*(gpu_rank(need, gpu) for gpu in group), strict=True))
        spread = sum(_distance(one, other) for one in group for other in group)
        ranked.append(((len({gpu.name for gpu in group}), shared, spread, *rest), group))
    return ranked
