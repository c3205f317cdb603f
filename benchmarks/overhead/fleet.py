"""Measures many real worker processes, of 8 simulated GPUs each, on one Redis."""

import time
from collections import Counter

from benchmarks.overhead.measure import Figure, text
from tests.lab import Lab, until

IDLE_S = 30
SETTLE_S = 2
STARTED_TOGETHER = 8
JOBS_PER_NODE = 8


def rows(count):
    with Lab(config="") as lab:
        lab.start_redis()
        for number in range(1, count + 1):
            lab.start_worker(f"n{number:03}", ",".join(["24G"] * 8))
            if number % STARTED_TOGETHER == 0 or number == count:
                until(lambda up=number: lab.redis.zcard("gq:beats") == up, 120, "the workers to join")
        fleet = f"{count} nodes of 8 GPUs"
        yield Figure(f"{fleet}: Redis, idle", f"over {IDLE_S} s", "one core", idle_share(lab), "%", 15)
        yield Figure(f"{fleet}: workers that one submit wakes", "", "", woken(lab), "", 4)
        jobs = count * JOBS_PER_NODE
        seconds, wrong = run_everywhere(lab, jobs)
        yield Figure(f"{fleet}: jobs run twice or never", f"{jobs:,} jobs in {text(seconds)}", "", wrong, "", 0)


def idle_share(lab):
    def used_s():
        cpu = lab.redis.info("cpu")
        return cpu["used_cpu_sys"] + cpu["used_cpu_user"]

    before = used_s()
    time.sleep(IDLE_S)
    return (used_s() - before) / IDLE_S * 100


def woken(lab):
    with lab.redis.pubsub(ignore_subscribe_messages=True) as inboxes:
        inboxes.psubscribe("gq:inbox:*")
        lab.run("submit", "--wait", "--mem", "2G", "--", "true")
        channels, deadline = set(), time.monotonic() + SETTLE_S
        while time.monotonic() < deadline:
            if message := inboxes.get_message(timeout=0.1):
                channels.add(message["channel"])
    return len(channels)


def run_everywhere(lab, jobs):
    began = time.monotonic()
    ids = lab.submit("".join(f"echo {n} >> ran\n" for n in range(jobs)), "--lines", "--mem", "20G")
    lab.client.wait(ids, timeout=900)
    seconds, runs = time.monotonic() - began, Counter((lab.work / "ran").read_text().split())
    return seconds, sum(runs[str(n)] != 1 for n in range(jobs))
