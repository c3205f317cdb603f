"""Jobs across nodes, while nothing else goes wrong."""

import json

import pytest

from tests.gated import Gated
from tests.lab import alive, until
from tests.wide import Wide, add_both, leaves_nothing, reserved_mib


@pytest.fixture
def lab(lab):
    add_both(lab)
    return lab


def test_all_ranks_start_together_and_the_job_ends_with_the_last(lab):
    before = Gated(lab, "before").submit(exclusive=True, node="b").started()
    wide = Wide(lab, cpus=1, ram="100M", output="out.log")
    until(lambda: "needs 2 nodes, and has room on 1: " in wide.job.reason)
    assert (wide.attempts, reserved_mib(lab, "a")) == ([[], []], 0)
    before.end()
    assert wide.started().job.places == [{"node": "a", "devices": [0]}, {"node": "b", "devices": [0]}]
    assert "a:0 b:0" in lab.run("ls").stdout and [job.id for job in lab.client.jobs(node="b")] == [before.id, wide.id]
    wide[0].end("echo $MASTER_ADDR:$MASTER_PORT > first")
    until(lambda: reserved_mib(lab, "a") == 0)
    assert wide.job.state == "running"
    wide[1].end("echo $PET_RDZV_ENDPOINT > second")
    job = wide.reaches("succeeded")
    assert (lab.work / "first").read_text() == (lab.work / "second").read_text() != ":\n"
    for rank, file in enumerate(("out.log", "out.log.rank1")):
        assert lab.run("logs", "--rank", rank, job.id).stdout == f"wide{rank} begins\nwide{rank} ends\n"
        assert (lab.work / file).read_text() == lab.client.logs(job, rank=rank)
    assert "has no rank 2" in lab.run("logs", "--rank", 2, job.id, code=None).stderr
    shown = lab.run("show", job.id).stdout
    assert "1 on each of 2 nodes, on a:0 b:0" in shown and "1 core, 0.1 GiB reserved" in shown
    assert leaves_nothing(lab)


def test_draining_a_gpu_names_the_job_whose_later_rank_runs_there(lab):
    lab.add("c", "24G,24G", "-d", 1)
    lab.run("drain", "b")
    job = Wide(lab).started().job
    assert job.places == [{"node": "a", "devices": [0]}, {"node": "c", "devices": [1]}]
    assert f"Running there: {job.id}." in lab.run("drain", "c:1").stdout


def test_wide_jobs_that_want_the_same_nodes_all_run_once(lab):
    lab.add("c")
    ids = [
        *lab.submit("python train.py\n" * 5, "--nodes=2", "--exclusive"),
        *lab.submit("python train.py", "--nodes=3"),
    ]
    assert {(job.state, job.attempts) for job in lab.client.wait(ids, timeout=60)} == {("succeeded", 1)}
    assert len(lab.events("end")) == 13 and leaves_nothing(lab, "abc")


def test_the_first_rank_to_fail_gives_the_reason_and_a_retry_is_whole(lab):
    wide = Wide(lab, retries=1).started()
    for times in (1, 2):
        first = wide.started(times)[0].pid
        wide[1].end("echo KeyError: shard; exit 3")
        until(lambda first=first: not alive(first))
    job = wide.reaches("failed")
    assert (job.failure, job.exit_code, wide.attempts) == ("exit", 3, [[1, 2], [1, 2]])
    assert job.reason.startswith("KeyError: shard") and job.reason.endswith("(rank 1, on b)")
    assert leaves_nothing(lab)


@pytest.mark.parametrize(("command", "state"), [("cancel", "cancelled"), ("requeue", "running")])
def test_a_stop_ends_every_rank(lab, command, state):
    wide = Wide(lab).started()
    pids = [rank.pid for rank in wide]
    lab.run(command, wide.id)
    until(lambda: not any(map(alive, pids)))
    assert wide.started(1 + (command == "requeue")).reaches(state)


def test_a_time_limit_ends_the_job_though_one_rank_has_succeeded(lab):
    job = lab.client.submit(["sh", "-c", "test $RANK = 0 || sleep 60"], nodes=2, gpus=0, time_limit="1s")
    (job,) = lab.client.wait([job.id], timeout=30)
    assert (job.state, job.failure) == ("failed", "time_limit")


def test_preemption_on_one_node_stops_all_ranks_and_the_job_comes_back_whole(lab):
    lab.run("limit", "--preempt-after", 0)
    wide = Wide(lab, exclusive=True, resumable=True).started()
    pids = [rank.pid for rank in wide]
    urgent = Gated(lab, "urgent").submit(priority=5, node="b").started()
    wide.reaches("queued")
    assert not any(map(alive, pids)) and "gave way" in lab.client.attempts(wide.id)[0].reason
    urgent.end()
    assert wide.started(2).end().attempts == 2


def test_a_job_on_each_node_gives_way_to_one_across_both_and_goes_on_afterwards(lab):
    lab.run("limit", "--preempt-after", 0)
    patient = [Gated(lab, f"on-{node}").submit(exclusive=True, resumable=True, node=node).started() for node in "ab"]
    urgent = Wide(lab, priority=5).started()
    for one in patient:
        assert one.job.state == "queued"
        assert f"gave way to job {urgent.id}" in lab.client.attempts(one.id)[0].reason
    assert urgent.end().attempts == 1
    for one in patient:
        one.started(2).end()
        assert one.reaches("succeeded").attempts == 2
    assert leaves_nothing(lab)


def test_an_update_reaches_every_rank(lab):
    wide = Wide(lab, time_limit="1h").started()

    def limit_s(node):
        (record,) = lab.state(node).glob("workers/*/runs/*/run.json")
        return json.loads(record.read_text())["limit_s"]

    lab.run("update", wide.id, "--time-limit", "2h")
    assert (limit_s("a"), limit_s("b")) == (7200, 7200)
    wide[0].end()
    until(lambda: reserved_mib(lab, "a") == 0)
    lab.run("update", wide.id, "--time-limit", "3h")
    assert limit_s("b") == 10800


def test_more_nodes_than_the_lab_has_is_said_at_submit(lab):
    assert "needs 3 nodes; the lab has 2" in lab.run("submit", "--nodes", 3, "--", "true").stderr


def test_usage_counts_the_gpus_and_cores_of_all_ranks(lab):
    job = lab.client.submit(["sleep", "0.5"], nodes=2, mem="1G", cpus=2, ram="1G")
    lab.client.wait([job.id], timeout=30)
    (own,) = lab.json("usage")["users"]
    seconds = [round(own[name] * 3600) for name in ("gpu_hours", "core_hours", "ram_gib_hours")]
    assert seconds[0] >= 1 and abs(seconds[1] - 2 * seconds[0]) <= 1 and abs(seconds[2] - seconds[0]) <= 1
