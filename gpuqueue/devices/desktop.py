"""Tells the processes that only hold memory on a GPU, such as a desktop's, from those that make it busy."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace

from gpuqueue.devices import mps
from gpuqueue.model.gpus import Gpu, Process

# The driver lists these as computations only.
SERVICES = (mps.SERVER, "gnome-remote-desktop-daemon", "nxnode.bin")
WORKING_UTIL = 50  # per cent of the GPU; a browser that plays a video stays below it
WINDOWS_MIB, WINDOWS_SHARE = 4096, 0.25  # the Windows desktop may hold this much, or this share of a larger card


def mark(processes: Sequence[Process], drawing: Collection[int], gpu_util: int | None) -> tuple[Process, ...]:
    """Set `graphics` on the services, and on the computations whose pids are in `drawing`, unless they work hard.

    A browser both draws and computes, but so does a simulator that trains a policy. Only their load differs.
    """
    quiet = {p.pid for p in processes if not p.graphics and (p.pid in drawing or p.runs(*SERVICES))}
    # Without a figure for each process, the GPU's own is theirs only if nothing else computes there.
    unexplained = 0 if any(not p.graphics and p.pid not in quiet for p in processes) else gpu_util or 0
    return tuple(
        replace(p, graphics=(unexplained if p.util is None else p.util) < WORKING_UTIL) if p.pid in quiet else p
        for p in processes
    )


def is_wsl() -> bool:
    """Return whether Windows shares the GPUs. A service or a container there lacks the variable, but has the device."""
    return "WSL_DISTRO_NAME" in os.environ or os.path.exists("/dev/dxg")


def may_be_windows(gpu: Gpu, unlisted_mib: int, has_claims: bool) -> bool:
    """Return whether memory that no process accounts for may be the Windows desktop's, and not a computation's."""
    works_hard = not has_claims and (gpu.util or 0) >= WORKING_UTIL
    return gpu.wsl and not works_hard and unlisted_mib <= max(WINDOWS_MIB, WINDOWS_SHARE * (gpu.total_mib or 0))
