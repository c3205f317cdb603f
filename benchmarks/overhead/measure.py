"""Times actions and programs, and holds the results."""

import compileall
import os
import statistics
import subprocess
import time
from itertools import pairwise
from typing import NamedTuple

import gpuqueue

RUNS = 11
STAMPS = 30
STAMP = "date +%s.%N >> stamps"


class Figure(NamedTuple):
    what: str
    measured: str
    beside: str
    value: float
    unit: str
    most: float | None = None


def text(seconds):
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def ratio(what, seconds, floor, floor_s, most=None):
    return Figure(what, text(seconds), f"{floor}: {text(floor_s)}", seconds / floor_s, "x", most)


def once(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def medians(*actions):
    """Return the median seconds of each action. They take turns, so that a busy spell on the machine hits all alike."""
    rounds = [[once(action) for action in actions] for _ in range(RUNS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def program(lab, *argv):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return lambda: subprocess.run(list(map(str, argv)), env=lab.env, cwd=lab.work, check=True, **quiet)


def median_gap(lab):
    """Return the median time from one job's last act to the next one's, by the stamps that STAMPS jobs have written."""
    path = lab.work / "stamps"
    times = [float(line) for line in path.read_text().split()]
    path.unlink()
    assert len(times) == STAMPS
    return statistics.median(later - earlier for earlier, later in pairwise(times))


def report(figures):
    """Print a table of the figures as they come, and return whether any has missed its target."""
    # An install compiles the package, as it did the floors' modules. A checkout may never have been compiled.
    for folder in (gpuqueue.__path__[0], os.path.join(gpuqueue.__path__[0], "worker")):
        compileall.compile_dir(folder, quiet=1)
    print(f"{os.cpu_count()} cores\n\n| What | Measured | Beside | Result | Target |\n|---|---|---|---|---|")
    missed = False
    for row in figures:
        miss = row.most is not None and row.value > row.most
        missed |= miss
        target = "" if row.most is None else f"{row.most:g}{row.unit}{' MISSED' * miss}"
        print(f"| {row.what} | {row.measured} | {row.beside} | {row.value:.3g}{row.unit} | {target} |", flush=True)
    return missed
