"""Measures what a snapshot of a large project costs, beside --no-snapshot. It exits with 1 on a miss."""

import argparse
import random
import statistics
import sys
import time
from itertools import chain

from benchmarks.overhead.measure import Figure, medians, once, program, report, text
from gpuqueue.client import admin
from tests.checkouts import commit, write
from tests.lab import GPUQUEUE, Lab

FILE_BYTES, FILES_PER_FOLDER = 8192, 25
ROUNDS = 3  # of what needs a new snapshot
MOST_EXTRA_S = 0.3
SOURCE = random.Random(0)


def new_text():
    """Return a file's text. It compresses to about half."""
    return SOURCE.randbytes(FILE_BYTES // 2).hex()


def edit(lab):
    write(lab.work, {"src/0/0.py": new_text()})


def stored_bytes(lab):
    """Return the size of the snapshots' files in Redis."""
    return sum(lab.redis.hstrlen(key, "sealed") for key in lab.redis.scan_iter("gq:pack:*", count=1000))


def submit(lab, *flags):
    """Return an action that submits a job which fits on no GPU. It waits, and so keeps its snapshot."""
    return program(lab, *GPUQUEUE, "submit", "--mem", "80G", *flags, "--", "python", "src/0/0.py")


def extra(what, seconds, floor, floor_s, most=None):
    return Figure(what, text(seconds), f"{floor}: {text(floor_s)}", seconds - floor_s, " s more", most)


def one_submit(lab):
    """Return the seconds of a submit, those of one with --no-snapshot, and the bytes that the former has stored."""
    before, plain_s = stored_bytes(lab), once(submit(lab, "--no-snapshot"))
    return once(submit(lab)), plain_s, stored_bytes(lab) - before


def to_a_new_queue(lab):
    with Lab(config="") as new:
        new.work = lab.work
        new.start_redis()
        submit(new, "--no-snapshot")()  # this sets up the queue and the user's key
        return one_submit(new)


def after_an_edit(lab):
    edit(lab)
    return one_submit(lab)


def new_snapshots(lab, what, measure):
    """Measure submits that have something to store."""
    seconds, plain_s, stored = map(statistics.median, zip(*(measure(lab) for _ in range(ROUNDS)), strict=True))
    yield extra(what, seconds, "`--no-snapshot`", plain_s)
    yield Figure(f"{what}: stored", f"{stored:,} bytes", "", stored / 1024**2, " MiB")


def unchanged(lab, what):
    submit(lab)()
    before = stored_bytes(lab)
    assert before, "no snapshot was stored"
    seconds, plain_s = medians(submit(lab), submit(lab, "--no-snapshot"))
    yield extra(what, seconds, "`--no-snapshot`", plain_s, MOST_EXTRA_S)
    yield Figure(f"{what}: stored", "", "", stored_bytes(lab) - before, " bytes", 0)


def start_seconds(lab, snapshot=True):
    """Return the time from the end of the node's drain to the first act of a job that has waited for that."""
    lab.run("drain", "a")
    job = lab.client.submit(["date", "+%s.%N"], snapshot=snapshot, env=lab.env, cwd=lab.work)
    resumed = time.time()
    admin.resume(lab.client.connection, "a", force=False)  # the command would add its own start-up
    lab.client.wait([job.id], timeout=120)
    return float(lab.client.logs(job.id)) - resumed


def starts(lab, where):
    """Measure the job that has its node unpack a snapshot, and the next one."""
    rounds = []
    for _ in range(ROUNDS):
        edit(lab)
        rounds.append((start_seconds(lab), start_seconds(lab), start_seconds(lab, snapshot=False)))
    first_s, later_s, plain_s = map(statistics.median, zip(*rounds, strict=True))
    yield extra(f"{where}, a snapshot's first start on a node", first_s, "a later one", later_s)
    yield extra(f"{where}, a later start", later_s, "`--no-snapshot`", plain_s)


def project_rows(where, save, count):
    """Measure one project. `save` writes its files."""
    with Lab(config="") as lab:
        lab.start_redis()
        lab.add("a")
        save(lab.work, {f"src/{n // FILES_PER_FOLDER}/{n}.py": new_text() for n in range(count)})
        yield from new_snapshots(lab, f"{where}, a first submit", to_a_new_queue)
        yield from unchanged(lab, f"{where}, a submit of the unchanged tree")
        yield from new_snapshots(lab, f"{where}, a submit after one edit", after_an_edit)
        yield from starts(lab, where)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.snapshots", description=__doc__)
    parser.add_argument("--files", type=int, default=5000, help=f"of {FILE_BYTES:,} bytes each")
    count = parser.parse_args().files
    print(f"{count:,} Python files of {FILE_BYTES:,} bytes")
    sys.exit(report(chain(project_rows("In git", commit, count), project_rows("Outside git", write, count))))


if __name__ == "__main__":
    main()
