"""Workers, supervisors and nodes that die."""

import json
import resource
import shutil
import signal
from contextlib import closing

import psutil
import pytest

from benchmarks.chaos.link import Link
from tests.gated import Gated
from tests.lab import GPUQUEUE, SOON_OFFLINE, alive, signal_together, until


def supervisors(job):
    inner, outer = job.lab.supervisors(job.pid)
    return inner, outer


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_jobs_outlive_their_worker_and_are_reported_with_logs_and_true_exit_codes(lab, number):
    lab.add("a")
    short, long = Gated(lab, "short").submit().started(), Gated(lab, "long").submit().started()
    status = lab.end_worker("a", number)
    if number == signal.SIGINT:
        assert status == 0 and f"still running: job {short.id}-{long.id}" in lab.log("a").replace(", ", "-")
    short.end("echo 'ValueError: bad shape'; exit 5")
    lab.start_worker("a")
    assert (short.reaches("failed").exit_code, short.job.reason) == (5, "ValueError: bad shape")
    until(lambda: lab.node("a")["gpus"][0]["reserved_mib"] == 2048)
    long.end()
    assert long.reaches("succeeded").exit_code == 0
    assert lab.client.logs(long.id) == "long begins\nlong ends\n"
    assert short.attempts == long.attempts == [1]


def test_a_time_limit_and_a_cancel_hold_while_the_worker_is_away(lab):
    lab.add("a")
    cancelled = Gated(lab, "cancelled").submit().started()
    limited = Gated(lab, "limited").submit(time_limit="2s").started()
    lab.end_worker("a", signal.SIGKILL)
    lab.run("cancel", cancelled.id)
    until(lambda: not alive(limited.pid))
    assert alive(cancelled.pid)
    lab.start_worker("a")
    cancelled.reaches("cancelled")
    assert not alive(cancelled.pid) and limited.reaches("failed").failure == "time_limit"


def test_a_job_survives_the_loss_of_either_supervisor_and_runs_again_after_the_loss_of_both(lab):
    lab.add("a")
    inner, outer, both = (Gated(lab, name).submit().started() for name in ("inner", "outer", "both"))
    until(lambda: lab.client.logs(inner.id))
    old_pid = both.pid
    signal_together([supervisors(inner)[0], supervisors(outer)[1], *supervisors(both)], signal.SIGKILL)
    both.started(2)
    assert not alive(old_pid) and lab.client.attempts(both.id)[0].failure == "node_lost"
    for job in (inner, outer):
        job.end("exit 6")
        assert (job.reaches("failed").exit_code, job.attempts) == (6, [1])
    assert lab.client.logs(inner.id) == "inner begins\ninner ends\n"


def test_a_worker_killed_as_it_launches_costs_the_job_no_attempt(lab):
    worker = lab.add("a")
    (spare,) = until(psutil.Process(worker.pid).children)
    spare.suspend()
    job = Gated(lab).submit(restart="never")
    until(lambda: "starts on" in lab.log("a"))
    lab.power_off("a")
    lab.start_worker("a")
    assert job.started().attempts == [1]


def test_a_shutdown_is_not_the_jobs_failure(lab):
    lab.add("a")
    job = Gated(lab).submit().started()
    signal_together([*supervisors(job), job.pid], signal.SIGTERM)
    assert job.started(2).attempts == [1, 2]
    assert lab.client.attempts(job.id)[0].reason == "a shut down"


@pytest.mark.slow
def test_a_shutdown_in_a_jobs_first_moment_is_not_its_failure_either(lab):
    lab.add("a")
    line = "[ $GPUQUEUE_ATTEMPT = 2 ] || kill -TERM $PPID $$\n"
    jobs = lab.client.wait(lab.submit(line * 30, "--lines", "--mem", "1G"), timeout=60)
    assert {(job.state, job.attempts) for job in jobs} == {("succeeded", 2)}


def test_after_a_power_cut_jobs_run_again_by_their_restart_rule(lab):
    lab.add("a")
    auto, never = Gated(lab, "auto").submit().started(), Gated(lab, "never").submit(restart="never").started()
    unrecorded = Gated(lab, "unrecorded").submit().started()
    until(lambda: lab.client.logs(unrecorded.id))
    lab.power_off("a")
    for record in lab.state("a").glob("workers/a/runs/*/run.json"):
        if json.loads(record.read_text())["job_id"] == unrecorded.id:
            record.write_text("")
    lab.start_worker("a")
    assert auto.started(2).attempts == unrecorded.started(2).attempts == [1, 2]
    assert never.reaches("failed").failure == "node_lost" and f"gpuqueue retry {never.id}" in never.job.reason
    assert lab.client.logs(auto.id, attempt=1) == "auto begins\n"


def test_a_silent_nodes_jobs_are_unknown_until_someone_forgets_it(lab):
    lab.config.write_text(SOON_OFFLINE)
    lab.add("a")
    job, cancelled = Gated(lab).submit().started(), Gated(lab, "cancelled").submit().started()
    follower = lab.start("logs", "-f", job.id, node="follower")
    assert "not offline" in lab.run("forget", "a", "--yes", code=1).stderr
    until(lambda: lab.log("follower"))
    lab.power_off("a")
    lab.client.cancel(cancelled.id)
    lab.add("b")
    job.reaches("unknown")
    assert lab.node("a")["state"] == "offline"
    assert "--yes" in lab.run("forget", "a", code=1).stderr
    assert job.attempts == [1]
    lab.run("forget", "a", "--yes")
    job.started(2).end()
    assert (job.reaches("succeeded").node, cancelled.job.state, lab.node("a")) == ("b", "cancelled", {})
    assert follower.wait(30) == 0 and lab.log("follower").endswith("attempt 2]\njob begins\njob ends\n")


def test_a_forgotten_node_that_returns_ends_the_old_run_before_it_starts_the_new_one(lab):
    lab.add("a")
    script = "trap '' TERM; flock -n lock python train.py --seconds 600"
    job = lab.client.submit(["bash", "-c", script], mem="2G")
    old = lab.started()
    lab.end_worker("a")
    lab.run("forget", "a", "--yes")
    lab.start_worker("a")
    assert lab.started(times=2)["env"]["GPUQUEUE_ATTEMPT"] == "2"
    assert not alive(old["pid"]) and lab.client.job(job).state == "running"


@pytest.mark.slow
def test_a_node_that_is_cut_off_keeps_its_job_and_reports_it_later(lab):
    lab.config.write_text(SOON_OFFLINE)
    with closing(Link(lab.url, lab.port)) as link:
        lab.add("a", env={"GPUQUEUE_URL": link.url})
        job = Gated(lab).submit().started()
        link.cut("stalled")
        lab.add("b")
        job.end("exit 3")
        job.reaches("unknown")
        link.mend()
        assert (job.reaches("failed").exit_code, job.attempts) == (3, [1])


def test_drain_lets_jobs_finish_and_starts_none_until_resume(lab):
    lab.add("a")
    running = Gated(lab, "running").submit().started()
    assert f"Running there: {running.id}" in lab.run("drain", "a").stdout
    waiting = Gated(lab, "waiting").submit()
    running.end()
    running.reaches("succeeded")
    assert "Known nodes: a" in lab.run("drain", "z", code=2).stderr
    assert (lab.node("a")["state"], waiting.job.reason) == ("draining", "waits for a, which is draining")
    lab.run("resume", "a")
    waiting.started()


def test_a_state_folder_takes_one_worker_and_no_newer_format(lab):
    lab.add("a")
    again = ("worker", "--name", "a", "--simulate", "24G")
    assert "already running" in lab.run(*again, node="a", code=1).stderr
    lab.end_worker("a")
    folder = lab.state("a") / "workers" / "a"
    shutil.rmtree(folder / "gpus")
    (folder / "worker.json").write_text('{"format": "1000"}')
    (folder / "runs" / "later").write_text("what a later version wrote")
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    assert "newer gpuqueue" in lab.run(*again, node="a", code=1).stderr
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before


def test_a_worker_may_open_all_the_files_that_it_can_and_its_jobs_keep_the_usual_limit(lab):
    command = (*GPUQUEUE, "worker", "--name", "a", "--simulate", "24G")
    worker = lab.spawn("a", "bash", "-c", 'ulimit -Sn 100 && exec "$@"', "bash", *command)
    job = Gated(lab).submit().started()
    soft, hard = resource.prlimit(worker.pid, resource.RLIMIT_NOFILE)
    assert soft == hard
    assert resource.prlimit(supervisors(job)[0], resource.RLIMIT_NOFILE) == (100, hard)
