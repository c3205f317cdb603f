"""A Redis that is full, and a Redis user who lacks a right."""

import pytest
import redis

from gpuqueue import Client, GpuqueueError, Unreachable
from gpuqueue.client import admin, cleaning
from gpuqueue.store import nodes
from tests.by_hand import ByHand, lines, submit


def findings(lab, level, **options):
    checks = lab.json("doctor", code=None, **options)["checks"]
    return " ".join(check["text"] for check in checks if check["level"] == level)


def test_a_full_redis_refuses_only_new_jobs_and_says_why(lab):
    worker, ids = ByHand(lab.client), submit(lab, lines(3))
    lab.redis.config_set("maxmemory", 100_000)
    lab.redis.script_flush()
    with pytest.raises(Unreachable, match=r"is full.*\n.*gpuqueue clean"):
        submit(lab, lines(1))
    assert "is full" in findings(lab, "problem")
    nodes.beat(worker.store, worker.node, worker.redis_run)
    worker.finish(worker.start_next())
    lab.client.cancel(worker.start_next())
    worker.finish(ids[1], "failed")
    lab.client.cancel(ids[2])
    assert [job.state for job in lab.client.wait(ids)] == ["succeeded", "cancelled", "cancelled"]
    cleaning.clean(lab.client.connection, admin.old_batches(lab.client.connection, 0, True))
    assert not lab.redis.keys("rq:job:*")


def test_a_submit_that_fills_redis_leaves_nothing(lab):
    (first,) = submit(lab, lines(1))
    before = set(lab.redis.keys())
    lab.redis.config_set("maxmemory", lab.redis.info("memory")["used_memory"] + 1_500_000)
    with pytest.raises(Unreachable, match="is full"):
        submit(lab, lines(4000), after=first)
    assert set(lab.redis.keys()) == before
    assert submit(lab, lines(1))


def test_doctor_warns_before_redis_is_full(lab):
    lab.redis.setrange("padding", 20_000_000, "x")
    lab.redis.config_set("maxmemory", int(lab.redis.info("memory")["used_memory"] / 0.94))
    assert "raise `maxmemory`" in findings(lab, "warning")


@pytest.mark.parametrize("rights", [("resetchannels",), ("&*", "-@pubsub")], ids=["no channels", "no commands"])
def test_a_user_with_no_right_to_channels_makes_whole_changes_and_is_told_the_right(lab, rights):
    lab.redis.execute_command("ACL", "SETUSER", "queue", "on", ">word", "~*", "+@all", *rights)
    env = {"GPUQUEUE_URL": f"redis://queue:word@127.0.0.1:{lab.port}/0"}
    client = Client(env["GPUQUEUE_URL"])
    worker, ids = ByHand(client), [job.id for job in client.submit_script(lines(2), mem="1G")]
    worker.start_next()
    with pytest.raises(GpuqueueError, match=r"&gq:\*"):
        client.logs(ids[0])
    assert client.cancel(ids) == ids and worker.finish(ids[0], "failed")
    cleaning.clean(client.connection, admin.old_batches(client.connection, 0, True))
    assert not client.jobs() and "&gq:*" in findings(lab, "problem", env=env)
    lab.redis.execute_command("ACL", "SETUSER", "queue", "resetchannels", "&gq:*", "+@pubsub")
    assert "channels" not in findings(lab, "problem", env=env)


def test_a_script_runs_although_redis_forgets_it_before_every_call(lab, monkeypatch):
    evalsha = redis.Redis.evalsha

    def after_a_restart(client, *arguments):
        lab.redis.script_flush()
        return evalsha(client, *arguments)

    monkeypatch.setattr(redis.Redis, "evalsha", after_a_restart)
    assert lab.client.submit(["true"]).state == "queued"
