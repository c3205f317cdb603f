"""Updates of jobs that run, under real workers."""

import pytest

from gpuqueue.errors import GpuqueueError
from tests.gated import Gated
from tests.lab import until


def test_a_sealed_running_job_takes_a_new_time_limit_and_goes_on_once_it_is_resumable(lab):
    lab.add("a")
    job = Gated(lab).submit(time_limit="1h").started()
    assert lab.json("update", job.id, "--resumable") == {"ids": [job.id]}
    lab.end_worker("a")
    with pytest.raises(GpuqueueError, match="is offline"):
        lab.client.update(job.id, time_limit="2h")
    lab.add("a")
    lab.run("drain", "a")
    ran_s = lab.client.cluster().now - job.job.started_at
    lab.client.update(job.id, time_limit=ran_s + 3)
    job.reaches("queued")
    lab.client.update(job.id, time_limit="none")
    lab.run("resume", "a")
    job.started(times=2).end()
    job.reaches("succeeded")
    assert [attempt.failure for attempt in lab.client.attempts(job.id)] == ["time_limit", None]


def test_a_worker_follows_no_update_that_lacks_its_owners_seal(lab):
    lab.add("a")
    job = Gated(lab).submit(time_limit="1h").started()
    lab.redis.set(f"gq:spec:{job.id}", lab.redis.get(f"gq:spec:{job.id}").replace(b":3600.0", b":0.1"))
    lab.redis.hset(f"rq:job:{job.id}", "revision", 1)
    until(lambda: "not followed: the job's seal does not match" in lab.log("a"))
    job.end()
    job.reaches("succeeded")
