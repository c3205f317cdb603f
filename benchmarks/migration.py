"""Times the migration of a large lab from the last release, and the longest that it keeps Redis from all else."""

import argparse
import sys
import time

from tests.lab import Lab
from tests.release import RELEASES, Release

MAX_BLOCK_S = 1
# Run by the release: one node starts and ends jobs, each with a full set of memory samples.
RUN_JOBS = """
import gpuqueue
from gpuqueue.attempts.outcomes import Verdict
from gpuqueue.model.jobs import Attempt, Placement, Tally
from gpuqueue.model.nodes import Node
from gpuqueue.store import attempts, nodes, queues
store, node, place = gpuqueue.Client()._store, Node("a", "a", None), Placement("a", "a", uuids=("GPU-a",))
redis_run = nodes.beat(store, node, nodes.beat(store, node, "").redis_run).redis_run
(waiting,) = queues.snapshot(store).waiting
verdict, samples = Verdict("succeeded", waiting.queue.request, Tally()), [(n * 60.0, 9000, 9500) for n in range(120)]
for number in range({count}):
    job = attempts.claim(store, waiting, str(number), place, attempts.Memory(), redis_run).record
    attempt = Attempt(1, (place,), job.started_at, 1, 0)
    attempts.finish(store, job.id, job.run, waiting.queue, verdict, attempt, samples=samples)
nodes.beat(store, node, redis_run, leaving=True)
"""


def submit(release, count):
    (release.lab.work / "jobs.sh").write_text("".join(f"python train.py --seed {n}\n" for n in range(count)))
    release.run("submit", "-f", "jobs.sh", "--mem", "1G", "--cpus", 2, timeout_s=600)


def measured(lab, action):
    """Return how long the action took, and the longest that one of its commands took in Redis."""
    lab.redis.slowlog_reset()
    began = time.perf_counter()
    action()
    return time.perf_counter() - began, max(entry["duration"] for entry in lab.redis.slowlog_get(-1)) / 1e6


parser = argparse.ArgumentParser(prog="python -m benchmarks.migration", description=__doc__)
parser.add_argument("--waiting", type=int, default=100_000, help="how many jobs wait")
parser.add_argument("--ended", type=int, default=10_000, help="how many have run")
options = parser.parse_args()

with Lab(config="") as lab:
    lab.start_redis(slowlog_log_slower_than=100, slowlog_max_len=100_000)
    release = Release(lab, RELEASES[-1])
    submit(release, options.ended)
    release.python(RUN_JOBS.format(count=options.ended))
    submitting = measured(lab, lambda: submit(release, options.waiting))
    migration = measured(lab, lab.client.check)
    counts = lab.client.cluster().counts
    assert (counts["succeeded"], counts["queued"]) == (options.ended, options.waiting), counts

print("| | Time | Longest block of Redis |\n|---|--:|--:|")
for what, (seconds, block_s) in {"The migration": migration, "Submitting the waiting jobs": submitting}.items():
    print(f"| {what} | {seconds:.1f} s | {block_s * 1000:.0f} ms |")
sys.exit(migration[1] > MAX_BLOCK_S)
