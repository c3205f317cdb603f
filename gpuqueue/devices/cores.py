"""Measures how many CPU cores a job keeps busy."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import psutil

# The kernel counts in hundredths of a second, and a reading opens a file for each thread. So windows grow with age.
SHORTEST_WINDOW_S, LONGEST_WINDOW_S, WINDOW_SHARE = 1, 60, 0.1


class _CpuReading(NamedTuple):
    first_at: float
    at: float
    cpu_s: float
    cores: float | None


class CoreCounter:
    """Follows the CPU time of process trees, each known by its root."""

    def __init__(self) -> None:
        self._last: dict[int, _CpuReading] = {}

    def cores(self, root: int, containers: Sequence[int] = ()) -> float | None:
        """Return the cores that the tree used in its latest window, or None before the first has passed.

        The trees of `containers` count too.
        """
        now, last = monotonic(), self._last.get(root)
        if not last:
            self._last[root] = _CpuReading(now, now, _cpu_s([root, *containers], set()), None)
        elif now - last.at >= min(LONGEST_WINDOW_S, max(SHORTEST_WINDOW_S, WINDOW_SHARE * (now - last.first_at))):
            cpu_s = _cpu_s([root, *containers], set())
            self._last[root] = _CpuReading(last.first_at, now, cpu_s, max(0, cpu_s - last.cpu_s) / (now - last.at))
        return self._last[root].cores

    def keep_only(self, roots: Collection[int]) -> None:
        self._last = {root: reading for root, reading in self._last.items() if root in roots}


def _cpu_s(pids: Sequence[int], counted: set[int]) -> float:
    """Return the CPU time of processes and all below them, ended or not. psutil would read every process."""
    cpu_s = 0.0
    for pid in pids:
        if pid in counted:  # Podman's containers are in the job's tree anyway
            continue
        counted.add(pid)
        with suppress(psutil.Error, OSError):
            cpu_s += sum(psutil.Process(pid).cpu_times()[:4])
            for path in Path(f"/proc/{pid}/task").glob("*/children"):
                cpu_s += _cpu_s(list(map(int, path.read_text().split())), counted)
    return cpu_s
