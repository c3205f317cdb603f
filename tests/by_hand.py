"""A worker's steps in the store, taken one at a time by a test."""

import base64
import json
import os
import zlib
from dataclasses import replace

from gpuqueue import config
from gpuqueue.attempts.outcomes import Cause, Ending, Verdict
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.jobs import Attempt, Placement, Tally
from gpuqueue.model.nodes import Node
from gpuqueue.model.resources import Resources
from gpuqueue.store import attempts, jobs, nodes, queues

HOST = Resources(cpus=8, ram_mib=65536)


def lines(count):
    return "".join(f"python train.py --seed {n}\n" for n in range(count))


def submit(lab, script, **options):
    return [job.id for job in lab.client.submit_script(script, **{"mem": "1G"} | options)]


def strip_seal(lab, job):
    """Store a job of one command without a seal, as anyone who has the lab's URL can."""
    public = lab.redis.get(f"gq:spec:{job.id}").partition(b"\n")[0]
    context = base64.b64encode(zlib.compress(json.dumps({"env": {"PATH": os.defpath}}).encode()))
    lab.redis.mset({f"gq:spec:{job.id}": public + b"\nplain ", f"gq:batch:{job.batch}:context": b"plain " + context})


class ByHand:
    def __init__(self, client, name="a", **node_fields):
        self.store = client.connection
        gpu = Gpu(0, f"GPU-{name}", "Test", total_mib=24576, used_mib=0, free_mib=24576, util=0)
        self.node = Node(f"id-{name}", name, config.user_name(), (gpu,), offered=HOST, free=HOST, offline_after_s=3600)
        self.node = replace(self.node, **node_fields)
        self.placement = Placement(name, self.node.id, devices=(0,), uuids=(gpu.uuid,))
        self.redis_run = nodes.beat(self.store, self.node, "").redis_run
        nodes.beat(self.store, self.node, self.redis_run)
        self.claims = {}

    def ready(self):
        """Return the queues that workers can see, by their first job."""
        return {waiting.head: waiting for waiting in queues.snapshot(self.store).waiting}

    def claim(self, waiting):
        """The job's id, or the word for why there is none."""
        key = os.urandom(8).hex()
        claimed = attempts.claim(self.store, waiting, key, self.placement, self.redis_run, None, None)
        if not claimed.record:
            return claimed.outcome
        self.claims[claimed.record.id] = (key, waiting.queue, claimed.record)
        return claimed.record.id

    def start_next(self):
        ready = self.ready()
        return self.claim(ready[min(ready)]) if ready else None

    def finish(self, job_id, state="succeeded", seconds=1, reason="", samples=()):
        key, queue, record = self.claims[job_id]
        verdict = Verdict(state, queue.request, Tally(), "exit" if state == "failed" else None, reason)
        attempt = Attempt(record.attempt, (self.placement,), record.started_at, seconds, int(state != "succeeded"))
        return attempts.finish(
            self.store, job_id, key, queue, verdict, replace(attempt, samples=samples), Ending(Cause.EXIT, seconds)
        )

    def states(self, ids):
        return [record.state for record in jobs.read(self.store, ids)]
