"""Which GPUs suit a command that is started by hand. Pure."""

from collections.abc import Iterable, Sequence

from gpuqueue.errors import GpuqueueError
from gpuqueue.hardware import Gpu
from gpuqueue.units import format_size, plural

LEAST_ROOM_MIB = 1024  # about what a framework takes before the first tensor
UTIL_STEP = 5  # a desktop's per cent or two should not outweigh gigabytes


def rank(gpus: Iterable[Gpu], by_util: bool = True) -> list[Gpu]:
    """Best first: usable, not full and promised to nobody; then the least busy; then the most room."""

    def badness(gpu: Gpu) -> tuple[int, ...]:
        util = gpu.util if gpu.util is not None else 100 if count_users(gpu) else 0
        return (
            gpu.problem is not None,
            _closed(gpu),
            sum(claim.whole for claim in gpu.claims),
            gpu.room_mib < LEAST_ROOM_MIB,
            bool(gpu.claims),
            util // UTIL_STEP if by_util else 0,
            -gpu.room_mib,
            -(gpu.free_mib or 0),
            gpu.index,
        )

    return sorted(gpus, key=badness)


def best(gpus: Sequence[Gpu], count: int, mem_mib: int | None = None, by_util: bool = True) -> list[Gpu]:
    fitting = [gpu for gpu in rank(gpus, by_util) if can_take(gpu, mem_mib)]
    if len(fitting) >= count:
        return fitting[:count]
    wanted = plural(count, "GPU") + (f" with {format_size(mem_mib)} of room" if mem_mib else "")
    raise GpuqueueError(
        f"cannot pick {wanted}: {len(fitting)} of {len(gpus)} can be had now.\n"
        "Ask for less, or wait in the queue with `gpuqueue submit` or `gpuqueue shell`."
    )


def can_take(gpu: Gpu, mem_mib: int | None = None) -> bool:
    return not gpu.problem and not _closed(gpu) and gpu.room_mib >= (mem_mib or 0)


def is_idle(gpu: Gpu) -> bool:
    return not (gpu.problem or gpu.claims or gpu.outsiders) and gpu.room_mib >= min(LEAST_ROOM_MIB, gpu.total_mib or 0)


def count_users(gpu: Gpu) -> int:
    """Processes that compute on it. A claim counts even before it has one."""
    return max(len(gpu.claims), sum(not process.graphics for process in gpu.processes))


def _closed(gpu: Gpu) -> bool:
    """A newcomer would break a promise. Picks that named no size were promised none, so they share as a last resort."""
    if gpu.one_process and count_users(gpu):
        return True
    promised = [claim for claim in gpu.claims if claim.job is not None or not claim.whole]
    crowded = any(claim.jobs_per_gpu and len(gpu.claims) >= claim.jobs_per_gpu for claim in promised)
    return bool(promised) and (crowded or gpu.room_mib < LEAST_ROOM_MIB)
