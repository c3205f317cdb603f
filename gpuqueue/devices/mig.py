"""The rules for MIG slices. Each is a GPU of its own, numbered after all the cards, and its card takes no job."""

from collections.abc import Iterable, Sequence

from gpuqueue.model.gpus import Gpu
from gpuqueue.model.units import format_ids

NOT_ALONE = "a MIG slice cannot be used together with another GPU"


def card_problem(slices: Iterable[int]) -> str:
    """Return why a card with these slices takes no job."""
    return f"it is cut into MIG slices; use GPU {format_ids(slices)}"


def with_slices(gpus: Sequence[Gpu], indexes: Iterable[int]) -> list[int]:
    """Return the indexes, followed by those of the slices of the cards among them."""
    named = list(indexes)
    return list(dict.fromkeys([*named, *(gpu.index for gpu in gpus if gpu.parent in named)]))


def usable_together(gpus: Iterable[Gpu], count: int) -> list[Gpu]:
    """Return the GPUs that can be among `count` of one process. CUDA shows a process at most one slice."""
    return [gpu for gpu in gpus if count <= 1 or gpu.parent is None]


def check_alone(gpus: Sequence[Gpu]) -> None:
    """Raise ValueError for a slice among other GPUs, where a program would silently get fewer than it asked for."""
    if len(usable_together(gpus, len(gpus))) < len(gpus):
        raise ValueError(NOT_ALONE)
