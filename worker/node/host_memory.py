"""Measures how much host memory each job holds."""

import math
import re
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpuqueue.devices.containers import roots_of
from gpuqueue.devices.threads import in_background
from gpuqueue.model.gpus import Claim
from gpuqueue.worker.supervision.processes import descendants

PAUSE_S = (0.5, 5)  # between two measurements of a job: when it has just started, and later
MAX_CPU_SHARE = 0.02  # the share of one core that measuring all jobs may take; a large process is slow to measure
# Pages of mapped files are left out, since the kernel takes them back when it is short.
OWN_PAGES = re.compile(rb"^(?:Pss_|Rss)(?:Anon|Shmem):\s+(\d+)", re.MULTILINE)
ALL_PAGES = re.compile(rb"^Pss: +(\d+)", re.MULTILINE)  # Linux before 5.3 gives only this


def tree_mib(pid: int, containers: Sequence[int] = ()) -> int:
    """Return the host memory of all the descendants of a process, and of the trees of `containers`."""
    return sum(map(_kib, {*containers, *descendants([pid, *containers])})) // 1024


def _kib(pid: int) -> int:
    """Return a process's memory. Pages that several share count once, unless it is another user's."""
    with suppress(OSError):
        try:
            figures = Path(f"/proc/{pid}/smaps_rollup").read_bytes()
        except PermissionError:
            figures = Path(f"/proc/{pid}/status").read_bytes()
        return sum(map(int, OWN_PAGES.findall(figures) or ALL_PAGES.findall(figures)))
    return 0


def _timed_tree_mib(claim: Claim) -> tuple[int, float]:
    return tree_mib(claim.pid, roots_of(claim.key)), time.thread_time()


@dataclass
class _Watch:
    due_at: float
    mib: int = 0
    pending: Future[tuple[int, float]] | None = None


class HostMemory:
    """Measures each job in a thread, since the kernel makes the reader wait while a process is stuck on a mount."""

    def __init__(self) -> None:
        self._watches: dict[str, _Watch] = {}

    def held_mib(self, claim: Claim) -> int:
        """Return the last figure for the claim's processes, and begin the next measurement if it is due."""
        now = time.monotonic()
        watch = self._watches.setdefault(claim.key, _Watch(now + PAUSE_S[0]))
        if watch.pending and watch.pending.done():
            (watch.mib, cost_s), watch.pending = watch.pending.result(), None
            pause_s = min(max(PAUSE_S[0], (time.time() - claim.since) / 10), PAUSE_S[1])
            watch.due_at = now + max(pause_s, cost_s * len(self._watches) / MAX_CPU_SHARE)
        if claim.pid and now >= watch.due_at:
            watch.pending, watch.due_at = in_background(partial(_timed_tree_mib, claim)), math.inf
        return watch.mib

    def forget(self, key: str) -> None:
        self._watches.pop(key, None)
