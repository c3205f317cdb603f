"""Times snapshots of a checkout, beside `cp -r` of the same files."""

import argparse
import random
import subprocess
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import median

from gpuqueue.snapshots.plans import PlanSnapshots

from gpuqueue.planner.plan import Step
from tests.checkouts import commit, write

FILE_BYTES, FILES_PER_FOLDER = 8192, 25


def take_snapshot(repo):
    PlanSnapshots([Step("python fit.py", str(repo))], [True], {}).store("me", "queue", set)


def stored_bytes(folder):
    """Return the size of the files in a folder. Hard links to one file count once."""
    files = [path.lstat() for path in folder.rglob("*") if path.is_file() and "leases" not in path.parts]
    return sum({file.st_ino: file.st_size for file in files}.values())


def one_round(folder, count):
    """Yield what was done, its seconds, and the bytes that it stored."""
    text = partial(random.Random(0).randbytes, FILE_BYTES // 2)
    repo = commit(folder / "repo", {f"src/{n // FILES_PER_FOLDER}/{n}.py": text().hex() for n in range(count)})
    subprocess.run(["sync"], check=True)
    steps = {
        "cp -r": (partial(subprocess.run, ["cp", "-r", repo / "src", folder / "copy"], check=True), folder / "copy"),
        **dict.fromkeys(
            ("first snapshot", "same tree again", "after one edit"),
            (partial(take_snapshot, repo), repo / ".git/gpuqueue-me"),
        ),
    }
    for name, (action, place) in steps.items():
        if name == "after one edit":
            write(repo, {"src/0/0.py": text().hex()})
        before, began = stored_bytes(place), time.perf_counter()
        action()
        yield name, time.perf_counter() - began, stored_bytes(place) - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=3)
    asked = parser.parse_args()
    results = defaultdict(list)
    for _ in range(asked.rounds):
        with tempfile.TemporaryDirectory() as folder:
            for name, seconds, stored in one_round(Path(folder), asked.files):
                results[name].append((seconds, stored))
    print(f"{asked.files:,} files of {FILE_BYTES:,} bytes, medians of {asked.rounds}")
    for name, rows in results.items():
        seconds, stored = map(median, zip(*rows, strict=True))
        print(f"{name:16} {seconds:6.2f} s {stored:>12,.0f} new bytes")


if __name__ == "__main__":
    main()
