"""Measures what the check of order costs, and whether its records stay bounded. It exits with 1 on a miss."""

import argparse
import math
import os
import shutil
import statistics
import sys
from functools import partial

import psutil

from benchmarks import order_batch
from benchmarks.overhead.measure import Figure, report, text
from gpuqueue.worker.watch.findings import RECORD_FILES
from tests.lab import Lab, until

IMAGES, CLASSES = 1_000_000, 1000
LINKS_PER_FILE = 50_000  # ext4 allows 65,000
WRITTEN_FILES = 100_000
BATCH_SIZES = (1000, 3000, 10_000)
MOST_NODE_MB, MOST_REDIS_KB = 10, 100
MOST_GROWTH = 2  # of the time for each job, from the smallest batch to a larger one
CHECK_LIMIT_S = 20
SMALL_FILES, LARGE_FILE_MB, ROUNDS = 3000, 250, 5

# A worker that notes how long each turn of its loop takes. It can start and end no job meanwhile.
TIMED_WORKER = """
import sys, time
from gpuqueue.cli import main
from gpuqueue.worker.folder import WorkerFolder

turns, sleep, woke_at = open(sys.argv.pop(1), "a", buffering=1), WorkerFolder.sleep, time.monotonic()

def timed_sleep(self, seconds):
    global woke_at
    print(time.monotonic() - woke_at, file=turns)
    sleep(self, seconds)
    woke_at = time.monotonic()

WorkerFolder.sleep = timed_sleep
main()
"""
# The first round does nothing. It is there since a job is checked only if its script has another.
HEAD = """
import os, random, sys, time

if sys.argv[-1] == "idle":
    sys.exit()
began = time.process_time()
"""
READ_IMAGES = """
paths = [f"{folder}/{name}" for folder, _, names in os.walk("data") for name in names]
random.shuffle(paths)
for path in paths:
    with open(path, "rb", buffering=0) as file:
        file.read()
assert len(paths) == {count}
"""
WRITE_FILES = """
piece = os.urandom({piece_bytes})
for number in range({count}):
    if number % 1000 == 0:
        os.makedirs(f"out/{number // 1000}")
    with open(f"out/{number // 1000}/{number}.bin", "wb", buffering=0) as file:
        for _ in range({pieces}):
            file.write(piece)
"""


def program(template, **values):
    for name, value in values.items():
        template = template.replace(f"{{{name}}}", str(value))
    return f"{HEAD}{template}print(time.process_time() - began)\n"


def run_job(lab, source, watch=True):
    """Run a program as a round of a loop. Return its job's id, and the CPU seconds of its work."""
    (lab.work / "job.py").write_text(source)
    script = "for part in idle busy; do python job.py --part $part; done"
    ids = [job.id for job in lab.client.submit_script(script, cwd=lab.work, env=lab.env, watch=watch, mem="1G")]
    for job in lab.client.wait(ids, timeout=600):
        assert (job.state, job.attempts) == ("succeeded", 1), f"{lab.client.logs(job.id)}\n{lab.log('a')}"
    return ids[-1], float(lab.client.logs(ids[-1]).split()[-1])


class TimedWorker:
    def __init__(self, lab):
        self._lab, self._turns = lab, lab.root / "turns"
        flags = ("worker", "--name", "a", "--simulate", "24G")
        self._process = psutil.Process(lab.spawn("a", sys.executable, "-c", TIMED_WORKER, self._turns, *flags).pid)
        until(lambda: lab.node("a").get("state") == "up", what="the worker to be up")

    def figures(self, what, source, most_node_mb):
        """Run a job, and yield what it has cost the node, Redis and the worker."""
        lab, cpu_s, old_records = self._lab, self._cpu_s(), self._records()
        self._turns.write_text("")
        job_id, job_s = run_job(lab, source)
        cpu_s = self._cpu_s() - cpu_s
        until(self._turns.read_text, what="a turn of the worker")
        stall_s = max(map(float, self._turns.read_text().split()))
        node_mb = sum(path.stat().st_size for path in self._records() - old_records) / 1e6
        keys = [
            *lab.redis.scan_iter(f"*:{job_id}"),
            *lab.redis.scan_iter(f"gq:batch:{lab.client.job(job_id).batch}:written"),
        ]
        redis_kb = sum(lab.redis.memory_usage(key, samples=0) for key in keys) / 1e3
        assert node_mb and lab.redis.exists(f"gq:files:{job_id}"), "the job has left no records"
        unchecked = lab.client.attempts(job_id)[-1].unchecked
        beside = f"not checked: {unchecked}" if unchecked else ""
        yield Figure(f"{what}: records on the node", f"{node_mb:.1f} MB", beside, node_mb, " MB", most_node_mb)
        yield Figure(f"{what}: its keys in Redis", f"{redis_kb:.1f} kB", "", redis_kb, " kB", MOST_REDIS_KB)
        yield Figure(f"{what}: the worker's CPU time", text(cpu_s), f"the job's: {text(job_s)}", cpu_s / job_s, "x")
        yield Figure(f"{what}: the worker's longest stall", text(stall_s), "", stall_s, " s")

    def _cpu_s(self):
        times = self._process.cpu_times()
        return times.user + times.system

    def _records(self):
        return {path for name in RECORD_FILES for path in self._lab.state("a").glob(f"**/attempts/*/{name}")}


def class_name(number):
    return f"n{number % CLASSES:08}"


def image_name(number):
    return f"{class_name(number)}_{number}.JPEG"


def make_classes(lab):
    """Make the images, in a folder for each class, as ImageFolder wants them."""
    for first in range(CLASSES):
        (folder := lab.work / "data" / "train" / class_name(first)).mkdir(parents=True)
        if first % (LINKS_PER_FILE * CLASSES // IMAGES) == 0:
            (original := lab.root / f"image{first}").write_bytes(bytes(100))
        for number in range(first, IMAGES, CLASSES):
            os.link(original, f"{folder}/{image_name(number)}")


def flatten_classes(lab):
    top = lab.work / "data" / "train"
    for first in range(CLASSES):
        folder = top / class_name(first)
        for name in os.listdir(folder):
            os.rename(f"{folder}/{name}", f"{top}/{name}")
        folder.rmdir()


def reading(lab):
    worker, source = TimedWorker(lab), program(READ_IMAGES, count=IMAGES)
    make_classes(lab)
    yield from worker.figures(f"Reading {IMAGES:,} images in {CLASSES:,} folders", source, MOST_NODE_MB)
    flatten_classes(lab)
    yield from worker.figures(f"Reading {IMAGES:,} images in one folder", source, MOST_NODE_MB)


def writing(lab):
    source = program(WRITE_FILES, count=WRITTEN_FILES, pieces=1, piece_bytes=100)
    yield from TimedWorker(lab).figures(f"Writing {WRITTEN_FILES:,} files", source, most_node_mb=None)


def median_seconds(lab, source):
    """Return a program's CPU seconds, checked and under --no-watch. The two take turns, also at going first."""
    seconds = {True: [], False: []}
    for number in range(ROUNDS):
        for watch in (True, False) if number % 2 else (False, True):
            shutil.rmtree(lab.work / "out", ignore_errors=True)
            seconds[watch].append(run_job(lab, source, watch)[1])
    return statistics.median(seconds[True]), statistics.median(seconds[False])


def checked_writes(lab):
    lab.add("a")
    for what, size in (("100 bytes", 100), ("16 kB", 16_000)):
        seconds = median_seconds(lab, program(WRITE_FILES, count=SMALL_FILES, pieces=1, piece_bytes=size))
        checked_us, plain_us = (one / SMALL_FILES * 1e6 for one in seconds)
        beside, more = f"`--no-watch`: {plain_us:.1f} µs", checked_us - plain_us
        yield Figure(f"A checked write of a new file of {what}", f"{checked_us:.1f} µs", beside, more, " µs more")
    seconds = median_seconds(lab, program(WRITE_FILES, count=1, pieces=LARGE_FILE_MB, piece_bytes=10**6))
    checked_ms, plain_ms = (one / LARGE_FILE_MB * 1e6 for one in seconds)
    beside, more = f"`--no-watch`: {plain_ms:.0f} ms", checked_ms - plain_ms
    yield Figure("A checked write, for each GB", f"{checked_ms:.0f} ms", beside, more, " ms more")


def batches():
    for how, arrange in (("in order", list), ("in reverse order", lambda ids: list(reversed(ids)))):
        smallest_s = None
        for size in BATCH_SIZES:
            seconds, count, again = order_batch.check(arrange(range(1, size + 1)), CHECK_LIMIT_S)
            # In reverse order the last job's args.json is overwritten, so it has to be written again.
            assert again <= {size}, f"needless reruns: {sorted(again)}"
            each_s = seconds / count
            smallest_s = smallest_s or each_s
            growth = each_s / smallest_s if count == size else math.inf
            measured = text(seconds) if count == size else f"given up after {count:,}, in {text(seconds)}"
            what, beside = f"Checking {size:,} jobs {how}", f"{each_s * 1000:.2f} ms each"
            yield Figure(what, measured, beside, growth, "x for each job", MOST_GROWTH)


def in_a_lab(part):
    with Lab(config="") as lab:
        lab.start_redis()
        yield from part(lab)


def main():
    parts = {
        "batches": batches,
        "cost": partial(in_a_lab, checked_writes),
        "writing": partial(in_a_lab, writing),
        "reading": partial(in_a_lab, reading),
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks.order", description=__doc__)
    parser.add_argument("--only", choices=parts, help="run one part")
    args = parser.parse_args()
    chosen = [parts[args.only]] if args.only else parts.values()
    sys.exit(report(figure for part in chosen for figure in part()))


if __name__ == "__main__":
    main()
