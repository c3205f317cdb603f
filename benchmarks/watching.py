"""Measures what watching costs a job, beside the same job under --no-watch. It exits with 1 on a miss."""

import argparse
import os
import shutil
import statistics
import sys
from functools import partial
from pathlib import Path

from benchmarks.overhead.measure import Figure, report
from gpuqueue.model.environment import WATCH_LIBRARY
from tests.checkouts import write
from tests.lab import Lab

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "pytorch"
FILES, FILES_PER_FOLDER = 5000, 25
MOST_PERCENT, MOST_US = 5, 10

# Each job's last line has the seconds that passed, and then the seconds of CPU time, in one or more parts.
TIMED = "TIMEFORMAT='%R %U %S'; time {}"
OPEN_FILES = """
import os, sys, time

paths = open(sys.argv[1]).read().splitlines()
flags = int(sys.argv[2])
began, began_cpu = time.perf_counter(), time.process_time()
for path in paths:
    os.close(os.open(path, flags))
print(time.perf_counter() - began, time.process_time() - began_cpu)
"""


def job_seconds(lab, command, watch, cpu_time):
    """Run a job that times itself, and return its seconds."""
    script = f"grep -c {WATCH_LIBRARY} /proc/self/maps; {command}"
    job = lab.client.submit(["bash", "-c", script], watch=watch, env=lab.env | {"LC_NUMERIC": "C"}, cwd=lab.work)
    (ended,) = lab.client.wait([job.id], timeout=120)
    lines = lab.client.logs(job.id).splitlines()
    assert ended.state == "succeeded", "\n".join(lines)
    assert (lines[0] != "0") == watch, f"the job was {'not ' * watch}watched\n{lab.log('a')}"
    passed_s, *cpu_s = map(float, lines[-1].split())
    return sum(cpu_s) if cpu_time else passed_s


def compare(lab, command, rounds, cpu_time, before=lambda: None):
    """Return a command's median seconds watched and unwatched. The two take turns, also at going first."""
    seconds = {True: [], False: []}
    for number in range(rounds):
        for watch in (True, False) if number % 2 else (False, True):
            before()
            seconds[watch].append(job_seconds(lab, command, watch, cpu_time))
    return statistics.median(seconds[True]), statistics.median(seconds[False])


def empty(folder):
    shutil.rmtree(folder, ignore_errors=True)
    for number in range(FILES // FILES_PER_FOLDER):
        (folder / str(number)).mkdir(parents=True)


def pytorch(lab, cpu_time):
    shutil.copytree(EXAMPLE, lab.work / "examples" / "pytorch")
    import_torch = TIMED.format("python -c 'import torch'")
    job_seconds(lab, import_torch, True, cpu_time)  # this brings PyTorch into the page cache
    remove_output = partial(shutil.rmtree, lab.work / "sweep-output", ignore_errors=True)
    for what, command, rounds in (
        ("`import torch`", import_torch, 9),
        ("The PyTorch example, as one job", TIMED.format("bash examples/pytorch/sweep.sh"), 3),
    ):
        watched_s, plain_s = compare(lab, command, rounds, cpu_time, remove_output)
        more = (watched_s / plain_s - 1) * 100
        yield Figure(what, f"{watched_s:.2f} s", f"`--no-watch`: {plain_s:.2f} s", more, "% more", MOST_PERCENT)


def opened_files(lab, cpu_time):
    """Measure jobs that open many files, each once."""
    kinds = {
        "Opening a data file under the job's folder": ("data", ".bin", os.O_RDONLY),
        "Opening a file outside it": (lab.root / "outside", ".bin", os.O_RDONLY),
        "Opening a frozen code file": ("src", ".py", os.O_RDONLY),
        "Opening a new file to write": ("out", ".bin", os.O_WRONLY | os.O_CREAT | os.O_TRUNC),
    }
    for what, (folder, suffix, flags) in kinds.items():
        paths = [f"{folder}/{n // FILES_PER_FOLDER}/{n}{suffix}" for n in range(FILES)]
        write(lab.work, {"open_files.py": OPEN_FILES, "paths.txt": "\n".join(paths)})
        if flags == os.O_RDONLY:
            write(lab.work, dict.fromkeys(paths, "pass\n"))
        command = f"python open_files.py paths.txt {flags}"
        seconds = compare(lab, command, 11, cpu_time, partial(empty, lab.work / "out"))
        watched_us, plain_us = (one / FILES * 1e6 for one in seconds)
        more = watched_us - plain_us
        yield Figure(what, f"{watched_us:.1f} µs", f"`--no-watch`: {plain_us:.1f} µs", more, " µs more", MOST_US)


def rows(parts, cpu_time):
    for part in parts:
        with Lab(config="") as lab:
            lab.start_redis()
            lab.add("a")
            yield from part(lab, cpu_time)


def main():
    parts = {"files": opened_files, "pytorch": pytorch}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.watching", description=__doc__)
    parser.add_argument("--only", choices=parts, help="run one part; `files` needs no PyTorch")
    parser.add_argument("--cpu-time", action="store_true", help="compare CPU time, which a busy machine disturbs less")
    args = parser.parse_args()
    sys.exit(report(rows([parts[args.only]] if args.only else parts.values(), args.cpu_time)))


if __name__ == "__main__":
    main()
