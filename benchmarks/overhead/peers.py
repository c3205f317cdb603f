"""Measures the same work under other queues."""

import shutil
import sys

import redis
import rq

from benchmarks.overhead.measure import STAMP, STAMPS, median_gap, once


def _rq_url(lab):
    return lab.url.removesuffix("0") + "1"


def rq_enqueue_s(lab, count):
    queue = rq.Queue("stock", connection=redis.Redis.from_url(_rq_url(lab)))
    lines = (f"python train.py --seed {n}" for n in range(count))
    seconds = once(lambda: queue.enqueue_many([rq.Queue.prepare_data("os.system", (line,)) for line in lines]))
    queue.connection.flushdb()
    return seconds


def rq_gap_s(lab):
    queue = rq.Queue("stock", connection=redis.Redis.from_url(_rq_url(lab)))
    queue.enqueue_many([rq.Queue.prepare_data("os.system", (STAMP,)) for _ in range(STAMPS)])
    lab.spawn(
        "rq", sys.executable, "-m", "rq.cli", "worker", "--burst", "stock", env={"RQ_REDIS_URL": _rq_url(lab)}
    ).wait()
    queue.connection.flushdb()
    return median_gap(lab)


def task_spooler_gap_s(lab):
    """Return the seconds between two jobs under Task Spooler, or None if that is not installed."""
    if not shutil.which("tsp"):
        return None
    # The first job holds the only slot until all are queued.
    script = f"""
        export TS_SOCKET=$PWD/tsp.socket TMPDIR=$PWD
        tsp sh -c 'until [ -e queued ]; do sleep 0.05; done'
        for n in $(seq {STAMPS}); do tsp sh -c '{STAMP}'; done
        touch queued; tsp -w; tsp -K
    """
    lab.spawn("tsp", "sh", "-c", script).wait()
    return median_gap(lab)
