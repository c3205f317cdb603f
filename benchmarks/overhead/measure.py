"""Stopwatches."""

import statistics
import subprocess
import time
from itertools import pairwise
from typing import NamedTuple

RUNS = 11
STAMPS = 30
STAMP = "date +%s.%N >> stamps"


class Row(NamedTuple):
    what: str
    measured: str
    beside: str
    value: float
    unit: str
    most: float | None = None


def text(seconds):
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def ratio(what, seconds, floor, floor_s, most=None):
    return Row(what, text(seconds), f"{floor}: {text(floor_s)}", seconds / floor_s, "x", most)


def once(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def medians(*actions):
    """They take turns, so that a busy spell on the machine hits all alike."""
    rounds = [[once(action) for action in actions] for _ in range(RUNS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def program(lab, *argv):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return lambda: subprocess.run(list(map(str, argv)), env=lab.env, cwd=lab.work, check=True, **quiet)


def median_gap(lab):
    """Between the stamps that STAMPS jobs in a row have written: one job's last act to the next one's."""
    path = lab.work / "stamps"
    times = [float(line) for line in path.read_text().split()]
    path.unlink()
    assert len(times) == STAMPS
    return statistics.median(later - earlier for earlier, later in pairwise(times))
