"""Times `gpuqueue usage` over a year of a large lab, and weighs what that year takes in Redis."""

import json
import random
import sys
import time

from benchmarks.overhead.measure import Figure, medians, program, ratio, report, text
from gpuqueue.model import usage
from gpuqueue.model.resources import RESOURCES
from gpuqueue.model.usage import DAY_S, KEEP_DAYS, GpuState, Grouping, day_of
from tests.by_hand import ByHand, lines, submit
from tests.lab import GPUQUEUE, Lab

NAMES = {
    Grouping.USER: [f"member{number:03}" for number in range(100)],
    Grouping.NODE: [f"gpu{number:02}" for number in range(64)],
    Grouping.MODEL: [f"NVIDIA {name}" for name in ("H100 80GB HBM3", "A100-SXM4-80GB", "A40", "L40S", "L4", "T4")],
}
RUNNING = 512
MAX_S = 1


def fill(lab):
    """Store every figure for every user, node and model on each day that is kept, and start the jobs that run."""
    today, chance = day_of(time.time()), random.Random(0)
    for day in range(today + 1 - KEEP_DAYS, today + 1):
        for by, names in NAMES.items():
            gpu_s = 8 * DAY_S * len(NAMES[Grouping.NODE]) / len(names)
            most = dict.fromkeys([*usage.Figure, *(GpuState if by is not Grouping.USER else ())], gpu_s)
            most |= {one.key: gpu_s * (50_000 if one.is_size else 8) for one in RESOURCES} | {"mem": gpu_s * 40_000}
            rows = {name: {figure: round(chance.uniform(0, top), 3) for figure, top in most.items()} for name in names}
            stored = {name: json.dumps(row, separators=(",", ":")) for name, row in rows.items()}
            lab.redis.hset(f"gq:usage:{day}:{by}", mapping=stored)
    worker = ByHand(lab.client)
    submit(lab, lines(RUNNING))
    (waiting,) = worker.ready().values()
    for _ in range(RUNNING):
        worker.claim(waiting)
    assert len(lab.json("usage", "--since", "365d")["users"]) == len(NAMES[Grouping.USER]) + 1


def figures(lab):
    fill(lab)
    cases = {f"A year by {by}": ("--since", "365d", "--by", by) for by in Grouping}
    cases |= {"A year by user, as CSV": ("--since", "365d", "--csv"), "A month by user": ("--month", "last")}
    floor = program(lab, sys.executable, "-c", "import click, redis")
    lab.redis.slowlog_reset()
    floor_s, *times = medians(floor, *(program(lab, *GPUQUEUE, "usage", *flags) for flags in cases.values()))
    for what, seconds in zip(cases, times, strict=True):
        yield ratio(what, seconds, "importing click and redis", floor_s)
    yield Figure("The slowest of those", text(max(times)), "", max(times), " s", MAX_S)
    block_s = max(entry["duration"] for entry in lab.redis.slowlog_get(-1)) / 1e6
    yield Figure("The longest block of Redis", text(block_s), "", block_s, " s")
    mib = sum(lab.redis.memory_usage(key, samples=0) for key in lab.redis.scan_iter("gq:usage:*")) / 2**20
    yield Figure(f"{KEEP_DAYS} days in Redis", f"{mib:.1f} MiB", "", mib, " MiB")


if __name__ == "__main__":
    with Lab(config="") as lab:
        lab.start_redis(slowlog_log_slower_than=1000, slowlog_max_len=10_000)
        sys.exit(report(figures(lab)))
