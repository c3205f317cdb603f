"""Whatever waits for jobs rides out a Redis that is away, but not an error that waiting would never cure."""

import pytest

from gpuqueue import Executor, Unreachable
from gpuqueue.client import wait
from tests.lab import until


def change_password(lab):
    lab.redis.config_set("requirepass", "another")
    lab.redis.client_kill_filter(_type="normal")


def test_an_executors_calls_fail_when_the_password_changes(lab, caplog):
    with Executor(client=lab.client) as executor:
        future = executor.submit(abs, -2)
        until(lambda: future.job_id)
        change_password(lab)
        with pytest.raises(Unreachable, match="refuses the password"):
            future.result(30)
    assert f"gpuqueue cancel {future.job_id}" in caplog.text


def test_a_call_that_a_full_redis_refuses_fails_and_the_others_are_still_followed(lab):
    with Executor(client=lab.client) as executor:
        first = executor.submit(abs, -1)
        until(lambda: first.job_id)
        lab.redis.config_set("maxmemory", 1)
        with pytest.raises(Unreachable, match="is full"):
            executor.submit(abs, -2).result(30)
        lab.client.cancel(first.job_id)
        until(first.cancelled)


def test_a_wait_ends_when_the_password_changes(lab):
    job = lab.client.submit(["true"])
    progress = wait.watch(lab.client.connection, [range(job.id, job.id + 1)], 30)
    next(progress)
    change_password(lab)
    with pytest.raises(Unreachable, match="refuses the password"):
        list(progress)
