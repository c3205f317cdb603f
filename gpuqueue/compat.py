"""The calls of other GPU pickers, with their arguments. Unlike theirs, a choice is held until the process ends.

Inside a queue job they keep to the job's own GPUs, whatever indexes the script names.
"""

import os
import warnings
from collections.abc import Iterable
from contextlib import suppress

from gpuqueue.devices.mig import usable_together
from gpuqueue.devices.ranking import best, can_take, count_users, is_idle, rank
from gpuqueue.devices.visible import VISIBLE, visible
from gpuqueue.errors import GpuqueueError, InputError
from gpuqueue.local.pick import ORDER, Picker, in_job, selection
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.units import plural

__all__ = ["GPUManager", "auto_set", "get_cuda_environ_vars", "get_free_gpus", "get_num_procs", "grab_gpus"]


def grab_gpus(
    num_gpus: int = 1,
    gpu_select: int | Iterable[int] | None = None,
    gpu_fraction: float = 0.95,
    max_procs: int = -1,
    env_set_ok: bool = False,
    gpu_min_memory: float | None = None,
) -> int:
    """As in py3nvml, set CUDA_VISIBLE_DEVICES to up to `num_gpus` free GPUs (-1: all), and return their number.

    A GPU is free if nobody has claimed it, it has `gpu_min_memory` MiB (or else `gpu_fraction` of its memory) free, and
    it runs at most `max_procs` processes (-1: any number). Too few, or no driver, is a RuntimeWarning.
    """
    if os.environ.get(VISIBLE) and not env_set_ok and not in_job():
        raise InputError(f"{VISIBLE} is set already. Unset it, or pass env_set_ok=True.")
    allowed = None if gpu_select is None else [gpu_select] if isinstance(gpu_select, int) else list(gpu_select)

    def free(gpu: Gpu) -> bool:
        least_mib = gpu_fraction * (gpu.total_mib or 0) if gpu_min_memory is None else gpu_min_memory
        return (
            can_take(gpu)
            and not gpu.claims
            and (allowed is None or gpu.index in allowed or gpu.parent in allowed)
            and (gpu.free_mib or 0) >= least_mib
            and not 0 <= max_procs < count_users(gpu)
        )

    def choose(gpus: list[Gpu]) -> list[Gpu]:
        ranked = rank(gpus if in_job() else filter(free, gpus))
        count = len(ranked) if num_gpus < 0 else num_gpus
        return (usable_together(ranked, count) or ranked[:1])[:count]

    if not (picker := _picker(warn=num_gpus != 0)):
        os.environ[VISIBLE] = ""
        return 0
    with picker:
        pick = picker.take(choose)
    os.environ.update(pick.environ)
    if len(pick.gpus) < abs(num_gpus):
        warnings.warn(f"too few GPUs are free: got {len(pick.gpus)}.", RuntimeWarning, stacklevel=2)
    return len(pick.gpus)


def get_num_procs() -> list[int]:
    """As in py3nvml, return each GPU's number of processes, or -1 if it is unavailable. A claim counts as one."""
    if not (picker := _picker()):
        return []
    with picker:
        gpus = [reading.gpu for reading in picker.read()]
        counts = {gpu.index: -1 if gpu.problem else count_users(gpu) for gpu in picker.offers(gpus)}
    # To a job, the GPUs that it was not given are never free.
    return [counts.get(gpu.index, max(1, count_users(gpu))) for gpu in gpus]


def get_free_gpus(max_procs: int = 0) -> list[bool]:
    """As in py3nvml, return for each GPU whether it runs at most `max_procs` processes."""
    return [0 <= count <= (0 if in_job() else max_procs) for count in get_num_procs()]


class _TooFewIdle(GpuqueueError):
    pass


def auto_set(
    num: int, allow_nonfree: bool = True, ask: bool = True, blacklist: Iterable[int] = (), show: bool = True
) -> list[int]:
    """As in gpuutil, set CUDA_VISIBLE_DEVICES to `num` GPUs, idle ones first, and return their indexes.

    It asks before it takes a busy one, and raises `GpuqueueError` if there are too few.
    """
    if num < 0:
        raise InputError(f"cannot pick {num} GPUs. Give 0 or more.")
    barred = set() if in_job() else set(blacklist)

    def choose(gpus: list[Gpu], busy_ok: bool) -> list[Gpu]:
        usable = [gpu for gpu in usable_together(gpus, num) if not barred & {gpu.index, gpu.parent}]
        idle = rank(filter(is_idle, usable))
        ranked = best(usable, num)
        if len(idle) < num and not busy_ok:
            raise _TooFewIdle(f"{plural(num, 'GPU')} wanted, but {len(idle)} idle. Wait, or allow busy ones.")
        return [*idle, *(gpu for gpu in ranked if gpu not in idle)][:num]

    with Picker() as picker:
        try:
            pick = picker.take(lambda gpus: choose(gpus, allow_nonfree and not ask))
        except _TooFewIdle:
            if not (allow_nonfree and _agrees("Too few GPUs are idle. Share a busy one? [y/N] ")):
                raise
            pick = picker.take(lambda gpus: choose(gpus, True))
    os.environ.update(pick.warn().environ)
    if show:
        print(f"Using GPU {', '.join(map(str, pick.indexes))}" if num else "Using no GPU")
    return pick.indexes


def get_cuda_environ_vars(select: str = "*") -> dict[str, str]:
    """As in pytorch_run_on_recommended_gpu, return the variables that select GPUs.

    `select` is `*` for the best GPU, `**` for the best two, or indexes such as `6 7`.
    """
    choose = selection(select)
    with Picker() as picker:
        return picker.take(choose).warn().environ


class GPUManager:
    """Like the package of this name, it hands out device names for PyTorch."""

    def __init__(self, gpu_available: bool = False, specified_device: int = -1) -> None:
        self.gpu_available, self.specified_device = gpu_available, specified_device
        self._handed_out: set[int] = set()

    def auto_choice(self) -> str:
        """Return `cpu`, or `cuda:N` for the specified device, or else each GPU in turn, most free memory first."""
        if not self.gpu_available:
            return "cpu"
        with Picker() as picker:
            pick = picker.take(self._choose, keep=True).warn()
            present = [reading.gpu for reading in picker.read()]
        os.environ[ORDER] = pick.environ[ORDER]
        self._handed_out.update(pick.indexes)
        return f"cuda:{[gpu.index for gpu in _in_cuda_order(present)].index(pick.indexes[0])}"

    def _choose(self, gpus: list[Gpu]) -> list[Gpu]:
        seen = _in_cuda_order(gpus)
        if 0 <= self.specified_device < len(seen):
            return [seen[self.specified_device]]
        if self.specified_device >= 0 and not in_job():
            raise InputError(f"there is no cuda:{self.specified_device}. This process sees {plural(len(seen), 'GPU')}.")
        if all(gpu.index in self._handed_out for gpu in seen if can_take(gpu)):
            self._handed_out.clear()
        return best([gpu for gpu in seen if gpu.index not in self._handed_out], 1, by_util=False)


def _in_cuda_order(gpus: list[Gpu]) -> list[Gpu]:
    """Return the GPUs that CUDA sees in this process, in the order of its numbers. With slices, it sees the first."""
    seen = visible(gpus, os.environ[VISIBLE]) if VISIBLE in os.environ else [gpu for gpu in gpus if not gpu.problem]
    return [gpu for gpu in seen if gpu.parent is not None][:1] or seen


def _picker(warn: bool = True) -> Picker | None:
    try:
        return Picker()
    except GpuqueueError as error:
        if warn:
            warnings.warn(str(error).splitlines()[0], RuntimeWarning, stacklevel=3)
        return None


def _agrees(question: str) -> bool:
    with suppress(EOFError):
        return input(question).strip().lower() in ("y", "yes")
    return False
