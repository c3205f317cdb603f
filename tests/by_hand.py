"""A worker's steps in the store, taken one at a time by a test."""

import os

from gpuqueue import config
from gpuqueue.client import store_of
from gpuqueue.hardware import Gpu, Node
from gpuqueue.model import Attempt, Placement, Tally
from gpuqueue.scheduling.outcomes import Verdict
from gpuqueue.store import jobs, nodes, queues, runs


class ByHand:
    def __init__(self, client, name="a"):
        self.store = store_of(client)
        gpu = Gpu(0, f"GPU-{name}", "Test", total_mib=24576, used_mib=0, free_mib=24576, util=0)
        self.node = Node(f"id-{name}", name, config.user_name(), (gpu,), offline_after_s=3600)
        self.placement = Placement(name, self.node.id, devices=(0,), uuids=(gpu.uuid,))
        self.redis_run = nodes.beat(self.store, self.node, "").redis_run
        nodes.beat(self.store, self.node, self.redis_run)
        self.runs = {}

    def ready(self):
        """The first job of each queue."""
        return {waiting.head: waiting for waiting in queues.snapshot(self.store).waiting}

    def claim(self, waiting):
        """The job's id, or the word for why there is none."""
        run = os.urandom(8).hex()
        claimed = runs.claim(self.store, waiting, run, self.placement, runs.Memory(), self.redis_run)
        if isinstance(claimed, str):
            return claimed
        self.runs[claimed.record.id] = (run, waiting.queue, claimed.record)
        return claimed.record.id

    def start_next(self):
        ready = self.ready()
        return self.claim(ready[min(ready)]) if ready else None

    def finish(self, job_id, state="succeeded", seconds=1):
        run, queue, record = self.runs[job_id]
        verdict = Verdict(state, queue.request, Tally(), "exit" if state == "failed" else None)
        attempt = Attempt(record.attempt, (self.placement,), record.started_at, seconds, int(state != "succeeded"))
        return runs.finish(self.store, job_id, run, queue, verdict, attempt)

    def states(self, ids):
        return [record.state for record in jobs.read(self.store, ids)]
