"""The migration to format 2 can be broken off anywhere, and copes with all that format 1 could hold.

Most tests begin with the frozen copy of format 1, in which job 4 runs, 5 is ready, 6 waits for it and 7 is held.
"""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuqueue import Client, GpuqueueError
from gpuqueue.client import admin, joining
from gpuqueue.store import jobs, migrate, scripts
from tests.by_hand import ByHand
from tests.frozen import restore
from tests.lab import until
from tests.release import RELEASES, Release

READERS = {b"string": "GET", b"hash": "HGETALL", b"set": "SMEMBERS", b"list": "LRANGE", b"zset": "ZRANGE"}
WORKER = "e8f1d24ac2b60aa6"


def contents(lab):
    def value(key):
        reader = READERS[lab.redis.type(key)]
        return lab.redis.execute_command(reader, key, *(0, -1) * reader.endswith("RANGE"))

    return {key: value(key) for key in lab.redis.scan_iter()}


def restored(lab):
    lab.redis.flushdb()
    restore(lab, "format1.json")
    return lab


@pytest.fixture
def old(lab, monkeypatch):
    monkeypatch.setattr(migrate, "JOBS_PER_STEP", 2)
    return restored(lab)


@pytest.fixture
def migrated(old):
    """What an undisturbed migration makes of the frozen copy. The copy is then put back."""
    Client(old.url).check()
    found = contents(old)
    restored(old)
    return found


@pytest.mark.parametrize("steps", range(1, 7))
def test_a_migration_that_is_broken_off_is_finished_by_the_next_program(old, migrated, monkeypatch, steps):
    def run_then_die(*arguments):
        result = run(*arguments)
        if next(calls) == steps:
            raise KeyboardInterrupt
        return result

    run, calls = scripts.run, iter(range(1, 100))
    monkeypatch.setattr(scripts, "run", run_then_die)
    with pytest.raises(KeyboardInterrupt):
        Client(old.url).check()
    assert old.redis.get("gq:format") == b"2" and old.redis.exists("gq:migration")
    Client(old.url).check()
    assert contents(old) == migrated


def test_programs_that_migrate_at_once_get_the_same_result(old, migrated):
    with ThreadPoolExecutor(6) as pool:
        counts = list(pool.map(lambda client: len(client.jobs()), [Client(old.url) for _ in range(6)]))
    assert counts == [7] * 6 and contents(old) == migrated


def test_a_full_redis_is_migrated(old, migrated):
    old.redis.config_set("maxmemory", 1)
    Client(old.url).check()
    assert contents(old) == migrated


def test_an_old_backup_is_migrated_by_a_client_that_was_connected_before_it_was_restored(old):
    assert len(old.client.jobs()) == 7
    restored(old)
    assert len(old.client.jobs()) == 7 and old.redis.get("gq:format") == b"2"


def test_reading_an_empty_redis_writes_nothing(lab):
    assert not lab.client.jobs() and not lab.redis.keys()


def test_limits_from_before_any_job_or_worker_are_migrated(lab):
    lab.redis.hset("gq:limits", mapping={"max_time": 60, "time_limit": 60, "implied": 60})
    limits = admin.limits(lab.client.connection)
    assert (limits.max_time_s, limits.time_limit_s) == (60, None)


def test_only_the_nodes_in_the_old_set_stay_drained(old):
    old.redis.sadd("gq:drained", "a", "b")
    old.redis.hset("gq:drains", mapping={"a": '{"reason":"fan \\udcff"}', "resumed": '{"reason":"disk"}'})
    orders = admin.drain_orders(old.client.connection)
    assert {name: order.reason for name, order in orders.items()} == {"a": "fan \\udcff", "b": ""}


def test_a_job_that_was_put_back_with_samples_can_run_to_its_end(old):
    old.redis.set("gq:samples:5", "[[0.0,100,2048]]")
    worker = ByHand(old.client, "b")
    old.redis.delete("gq:awaited")
    assert worker.finish(worker.start_next(), samples=((0, 200, 2048),))
    assert old.client.attempts(5)[0].samples == ((0, 200, 2048),)


@pytest.mark.parametrize(
    ("fields", "stop"),
    [
        ({"cancel": "by ann", "failing": "rank 1"}, ("cancel", "by ann")),
        ({"failing": "rank 1", "stop": "preempt", "stop_detail": "for 9"}, ("peer", "rank 1")),
        ({"failing": "rank 1", "stop": "requeue", "stop_detail": "by bo"}, ("requeue", "by bo")),
        ({"stop": "requeue", "stop_detail": "by bo", "stop_run": "an earlier attempt"}, (None, "")),
    ],
)
def test_the_strongest_old_request_becomes_the_stop_request(old, fields, stop):
    old.redis.hset("rq:job:4", mapping={"stop_run": old.redis.hget("rq:job:4", "run")} | fields)
    (record,) = jobs.read(old.client.connection, [4])
    assert (record.stop, record.stop_detail) == stop


def test_a_rank_whose_worker_was_dropped_can_still_be_given_up(old):
    old.redis.delete("gq:beats", f"gq:node:{WORKER}", f"gq:running:{WORKER}")
    old.redis.sadd("gq:ranked", WORKER)
    old.redis.hset(f"gq:ranks:{WORKER}", 4, 0)
    assert old.client.job(4).state == "unknown"
    assert admin.forget_node(old.client.connection, "a") == [4]


def test_damaged_and_deleted_records_do_not_stop_the_migration(old):
    queue = old.redis.hget("rq:job:7", "origin").decode()
    old.redis.hset(f"gq:queue:{queue}", "doc", "[1")
    old.redis.lset("gq:attempts:1", 0, json.dumps({"number": 1}))
    old.redis.set("gq:spec:2", "not JSON")
    old.redis.delete("rq:job:3", f"gq:node:{WORKER}")
    assert [job.id for job in old.client.jobs()] == [1, 2, 4, 5, 6, 7]


@pytest.mark.parametrize("seen_s_ago", [0, 7200], ids=["it is heard", "Redis itself was away"])
def test_a_client_does_not_begin_while_an_older_worker_is_up(old, seen_s_ago):
    seen_at = old.redis.time()[0] - seen_s_ago
    old.redis.hset("gq:meta", "last_beat", seen_at)
    old.redis.hset(f"gq:node:{WORKER}", "seen", seen_at)
    old.redis.zadd("gq:beats", {WORKER: seen_at + 3600})
    before = contents(old)
    with pytest.raises(GpuqueueError, match="still runs an older gpuqueue, on a"):
        old.client.jobs()
    assert joining.reach(old.url)  # `install` needs this to replace that worker
    assert contents(old) == before


@pytest.mark.slow
@pytest.mark.parametrize("commit", RELEASES)
def test_killing_the_program_and_redis_in_mid_migration_loses_nothing(lab, commit):
    release = Release(lab, commit)
    (lab.work / "jobs.sh").write_text("".join(f"python train.py --seed {n}\n" for n in range(3000)))
    release.run("submit", "-f", "jobs.sh", "--mem", "1G", "--time-limit", "1h")
    release.run("cancel", "1-500")
    before = release.json("ls", "--all")["jobs"]
    slowly = "from gpuqueue.store import migrate; migrate.JOBS_PER_STEP = 1; import gpuqueue; gpuqueue.Client().check()"
    for kill in (lambda program: program.send_signal(signal.SIGKILL), lambda _: lab.restart_redis()):
        step = lab.redis.get("gq:migration")
        program = lab.spawn("login", "python", "-c", slowly)
        until(lambda step=step: lab.redis.get("gq:migration") not in (step, b"lab"))
        kill(program)
        program.wait()
        assert "newer" in release.run("ls", code=1).stderr
    after = lab.json("ls", "--all")["jobs"]
    assert len(after) == 3000 and all(old.items() <= new.items() for old, new in zip(before, after, strict=True))
    assert {lab.redis.hget(f"rq:job:{job['id']}", "time_limit") for job in after} == {b"3600.0"}
