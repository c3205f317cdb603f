"""Which of the GPUs that a job fits on is best for it. Lower ranks are better."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from gpuqueue.hardware import Gpu
from gpuqueue.scheduling.fit import is_idle, load
from gpuqueue.scheduling.need import Need

Rank = tuple[float, ...]


def gpu_rank(need: Need, gpu: Gpu) -> Rank:
    shared = not is_idle(gpu)
    if need.mib is None:
        return (shared, 0, -gpu.room_mib)
    overload = max(0, max(gpu.util or 0, load(gpu)) + (need.waiting.estimate.util or 0) - 100) if shared else 0
    # The tightest fit, which also keeps large cards for large jobs.
    return (shared, overload, gpu.room_mib - need.mib)


def _distance(one: Gpu, other: Gpu) -> int:
    return one.distances[other.index] if other.index < len(one.distances) and one is not other else 0


def may_mix(count: int, suitable: Sequence[Gpu]) -> bool:
    """A job gets unlike cards only where the node has too few of any one model."""
    return max(Counter(gpu.name for gpu in suitable).values(), default=0) < count


def _groups(need: Need, open_gpus: Sequence[Gpu], suitable: Sequence[Gpu], own: Collection[str]) -> Iterator[list[Gpu]]:
    """Each GPU with its nearest neighbours."""
    count = need.request.gpus
    mixed = may_mix(count, suitable)
    for first in open_gpus:
        others = [gpu for gpu in open_gpus if gpu is not first and (mixed or gpu.name == first.name)]
        others.sort(key=lambda gpu: (not is_idle(gpu), _distance(first, gpu), gpu_rank(need, gpu)))
        if len(others) >= count - 1:
            yield sorted([first, *others[: count - 1]], key=lambda gpu: gpu.index)
            if first.uuid in own:
                others.sort(key=lambda gpu: gpu.uuid not in own)
                yield sorted([first, *others[: count - 1]], key=lambda gpu: gpu.index)


def ranked_groups(
    need: Need, open_gpus: Sequence[Gpu], suitable: Sequence[Gpu], own: Collection[str]
) -> list[tuple[Rank, list[Gpu]]]:
    """The ways to give a job several GPUs on one node. Under a limit, only those with its user's `own` may be left."""
    ranked = []
    for group in _groups(need, open_gpus, suitable, own):
        shared, *rest = (sum(column) for column in zip(*(gpu_rank(need, gpu) for gpu in group), strict=True))
        spread = sum(_distance(one, other) for one in group for other in group)
        ranked.append(((len({gpu.name for gpu in group}), shared, spread, *rest), group))
    return ranked
