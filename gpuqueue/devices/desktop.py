"""Tells the processes that only hold memory on a GPU, such as a desktop's, from those that make it busy."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace

from gpuqueue.model.gpus import Process

# The driver lists these as computations only.
SERVICES = ("nvidia-cuda-mps-server", "gnome-remote-desktop-daemon", "nxnode.bin")
WORKING_UTIL = 50  # per cent of the GPU; a browser that plays a video stays below it


def mark(processes: Sequence[Process], drawing: Collection[int], gpu_util: int | None) -> tuple[Process, ...]:
    """Set `graphics` on the services, and on the computations whose pids are in `drawing`, unless they work hard.

    A browser both draws and computes, but so does a simulator that trains a policy. Only their load differs.
    """
    quiet = {p.pid for p in processes if not p.graphics and (p.pid in drawing or _is_service(p))}
    # Without a figure for each process, the GPU's own is theirs only if nothing else computes there.
    unexplained = 0 if any(not p.graphics and p.pid not in quiet for p in processes) else gpu_util or 0
    return tuple(
        replace(p, graphics=(unexplained if p.util is None else p.util) < WORKING_UTIL) if p.pid in quiet else p
        for p in processes
    )


def _is_service(process: Process) -> bool:
    return any(os.path.basename(word) in SERVICES for word in (process.command or "").split()[:2])
