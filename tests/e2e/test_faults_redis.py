"""A Redis that dies, freezes, forgets or is unfit."""

import os
import shutil
import signal

import pytest

from tests.gated import Gated
from tests.lab import alive, until


def copy_redis(lab):
    """Returns a function that takes Redis back to this moment, and leaves it off."""
    lab.server.send_signal(signal.SIGSTOP)
    shutil.copytree(lab.root / "redis", lab.root / "copy")
    lab.server.send_signal(signal.SIGCONT)

    def restore():
        lab.kill_redis(wipe=True)
        (lab.root / "copy").rename(lab.root / "redis")

    return restore


def waiter(lab, job):
    """A `wait` that has had its first answer."""
    name = f"waiter-{job.id}"
    child = lab.start("wait", job.id, node=name)
    until(lambda: lab.log(name))  # its first line of progress
    return child


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["killed", "frozen"])
def test_jobs_wait_and_logs_ride_out_a_redis_that_is_away(lab, fault):
    lab.add("a")
    first, second = Gated(lab, "first").submit(mem="20G").started(), Gated(lab, "second").submit(mem="20G")
    follower, waiting = lab.start("logs", "-f", first.id, node="follower"), waiter(lab, first)
    until(lambda: lab.log("follower"))
    lab.kill_redis() if fault == "killed" else lab.server.send_signal(signal.SIGSTOP)
    first.end("exit 4")
    until(lambda: "Jobs go on" in lab.log("a"))
    lab.start_redis() if fault == "killed" else lab.server.send_signal(signal.SIGCONT)
    assert (waiting.wait(30), follower.wait(30), first.job.exit_code) == (1, 0, 4)
    assert "1 failed" in lab.log(f"waiter-{first.id}") and lab.log("follower").startswith(
        "first begins\nfirst ends\n[job 1 failed"
    )
    assert first.attempts == second.started().attempts == [1]


def test_a_redis_that_comes_back_empty_harms_no_running_job_and_books_nothing_twice(lab):
    lab.add("a")
    old = Gated(lab, "old").submit(mem="15G").started()
    waiting = waiter(lab, old)
    lab.restart_redis(wipe=True)
    new = Gated(lab, "new").submit(mem="15G")
    assert new.id == old.id
    until(lambda: "most room" in new.job.reason)
    assert waiting.wait(30) == 1 and "no longer has these jobs" in lab.log(f"waiter-{old.id}")
    assert alive(old.pid) and not new.attempts
    old.end("exit 9")
    new.started().end()
    assert new.reaches("succeeded").attempts == 1 and lab.client.logs(new.id) == "new begins\nnew ends\n"
    assert "unknown to Redis, ended with 9" in lab.log("a")


def test_a_redis_that_lost_its_last_writes_learns_them_from_the_workers_before_anything_starts(lab):
    slow = lab.add("a")
    retried = Gated(lab, "retried").submit().started()
    retried.end("exit 1")
    retried.reaches("failed")
    lab.run("drain", "a")
    ended, running = Gated(lab, "ended").submit(), Gated(lab, "running").submit()
    restore = copy_redis(lab)
    lab.client.retry(retried.id)
    lab.run("resume", "a")
    ended.started().end("exit 8")
    ended.reaches("failed"), running.started(), retried.started(2)
    slow.send_signal(signal.SIGSTOP)
    restore()
    lab.start_redis()
    assert (ended.job.state, running.job.state, retried.job.state) == ("queued", "queued", "failed")
    lab.add("b")
    lab.run("resume", "a")
    slow.send_signal(signal.SIGCONT)
    assert ended.reaches("failed").exit_code == 8
    for job in (running, retried):
        job.reaches("running")
        job.end()
        assert job.reaches("succeeded").node == "a"
    assert (ended.attempts, running.attempts, retried.attempts) == ([1], [1], [1, 2])


def test_a_printed_id_survives_a_kill_of_the_private_redis(bare_lab):
    lab = bare_lab
    del lab.env["GPUQUEUE_URL"]
    lab.start("worker", "--simulate", "24G")
    job = Gated(lab)
    (job.id,) = lab.submit(" ".join(job.command), "--lines", "--mem", "2G")
    pid = int((lab.state("login") / "redis" / "pid").read_text())
    assert pid in lab.pids()
    job.started()
    lab.run("submit", "--mem", "2G", "--", "true")
    os.kill(pid, signal.SIGKILL)
    job.end()
    assert "2 succeeded" in lab.run("wait", 1, 2).stdout and job.attempts == [1]


def test_a_redis_that_evicts_or_does_not_persist_is_warned_about(bare_lab):
    lab = bare_lab
    lab.start_redis(appendonly="no", appendfsync="everysec", maxmemory_policy="allkeys-lru")
    lab.add("a")
    doctor = lab.run("doctor").stdout
    for text in (lab.log("a"), lab.run("submit", "--", "true").stderr, doctor):
        assert "maxmemory-policy noeviction" in text and "appendonly yes" in text
    assert "appendfsync always" in doctor


def test_a_newer_format_in_redis_is_refused_and_left_untouched(lab):
    worker = lab.add("a")
    job = Gated(lab).submit().started()
    lab.redis.set("gq:format", 1000)
    before = {key: lab.redis.dump(key) for key in lab.redis.scan_iter()}
    for command in (["submit", "--", "true"], ["cancel", job.id], ["clean", "--older-than", "0s"]):
        assert "newer gpuqueue" in lab.run(*command, code=1).stderr
    assert worker.wait(30) == 1 and "newer gpuqueue" in lab.log("a") and alive(job.pid)
    assert {key: lab.redis.dump(key) for key in lab.redis.scan_iter()} == before
