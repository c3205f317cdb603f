"""Ranks GPUs for a command that is started by hand. These are pure functions."""

from collections.abc import Iterable, Sequence

from gpuqueue.devices.mig import NOT_ALONE, usable_together
from gpuqueue.errors import GpuqueueError
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.units import format_size, plural

MIN_ROOM_MIB = 1024  # about what a framework takes before the first tensor
UTIL_STEP = 5  # a desktop's per cent or two should not outweigh gigabytes


def rank(gpus: Iterable[Gpu], by_util: bool = True) -> list[Gpu]:
    """Return the GPUs, best first: those that are usable and unclaimed, then by load, then by room."""

    def badness(gpu: Gpu) -> tuple[int, ...]:
        util = gpu.util if gpu.util is not None else 100 if count_users(gpu) else 0
        return (
            gpu.problem is not None,
            _closed(gpu),
            sum(claim.whole for claim in gpu.claims),
            gpu.room_mib < MIN_ROOM_MIB,
            bool(gpu.claims),
            util // UTIL_STEP if by_util else 0,
            -gpu.room_mib,
            -(gpu.free_mib or 0),
            gpu.index,
        )

    return sorted(gpus, key=badness)


def best(gpus: Sequence[Gpu], count: int, mem_mib: int | None = None, by_util: bool = True) -> list[Gpu]:
    """Return the best `count` GPUs with `mem_mib` of room each, or raise `GpuqueueError`."""
    together = usable_together(gpus, count)
    fitting = [gpu for gpu in rank(together, by_util) if can_take(gpu, mem_mib)]
    if len(fitting) >= count:
        return fitting[:count]
    wanted = plural(count, "GPU") + (f" with {format_size(mem_mib)} of room" if mem_mib else "")
    note = f" ({NOT_ALONE})" if len(together) < len(gpus) else ""
    raise GpuqueueError(
        f"cannot pick {wanted}: {len(fitting)} of {len(gpus)} can be had now{note}.\n"
        "Ask for less, or wait in the queue with `gpuqueue submit` or `gpuqueue shell`."
    )


def can_take(gpu: Gpu, mem_mib: int | None = None) -> bool:
    return not gpu.problem and not _closed(gpu) and gpu.room_mib >= (mem_mib or 0)


def is_idle(gpu: Gpu) -> bool:
    return not (gpu.problem or gpu.claims or gpu.outsiders) and gpu.room_mib >= min(MIN_ROOM_MIB, gpu.total_mib or 0)


def count_users(gpu: Gpu) -> int:
    """Return how many processes compute on the GPU. A claim counts even before it has a process."""
    return max(len(gpu.claims), sum(not process.graphics for process in gpu.processes))


def _closed(gpu: Gpu) -> bool:
    """Return whether one more process would take what a job or a pick was promised.

    A pick that named no size was promised nothing, so its GPU can be shared as a last resort.
    """
    if gpu.one_process and count_users(gpu):
        return True
    promised = [claim for claim in gpu.claims if claim.job is not None or not claim.whole]
    crowded = any(claim.jobs_per_gpu and len(gpu.claims) >= claim.jobs_per_gpu for claim in promised)
    return bool(promised) and (crowded or gpu.room_mib < MIN_ROOM_MIB)
