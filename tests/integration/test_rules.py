"""A lab's rules, as the claim keeps them and as the commands show them. No worker runs."""

import time
from dataclasses import replace
from datetime import datetime

import pytest

from gpuqueue import config
from gpuqueue.client import admin
from gpuqueue.errors import GpuqueueError, InputError
from gpuqueue.model.resources import Resources
from gpuqueue.model.units import parse_future_time
from gpuqueue.scheduling.placement import decide
from gpuqueue.store import attempts, queues
from tests.by_hand import ByHand, lines, submit


def planned(worker):
    """The first jobs of the queues that the worker would take from."""
    return [place.need.waiting.head for place in decide(queues.snapshot(worker.store, worker.node)).starts]


def test_a_users_own_limit_stands_in_place_of_the_labs(lab):
    me, (a, b, c) = config.user_name(), (ByHand(lab.client, name) for name in "abc")
    lab.run("limit", "--gpus", 1)
    assert lab.json("limit", "--user", me, "--gpus", 2)["user_gpus"] == {me: 2}
    for node in "abc":
        submit(lab, lines(1), node=node)
    assert [worker.start_next() for worker in (a, b, c)] == [1, 2, "limit"] and not planned(c)
    assert f"limit of 2 GPUs for {me}" in lab.client.job(3).reason
    assert f"Limits: 1 GPU per user, 2 GPUs for {me}" in lab.run("ls").stdout
    admin.set_limits(lab.client.connection, {"max_gpus": 3}, None, False)
    admin.set_limits(lab.client.connection, {"max_gpus": None}, me, False)
    assert planned(c) == [3] and c.start_next() == 3


def test_the_claim_keeps_a_user_to_their_cores_on_all_nodes_and_an_end_gives_them_back(lab):
    me, (a, b) = config.user_name(), (ByHand(lab.client, name) for name in "ab")
    for worker in (a, b):
        worker.placement = replace(worker.placement, resources=Resources(cpus=3))
        submit(lab, lines(1), node=worker.node.name, cpus=3)
    assert lab.json("limit", "--cpus", 4, "--ram", "8G")["max_resources"] == {"cpus": 4, "ram_mib": 8192}
    assert [a.start_next(), b.start_next()] == [1, "limit"] and not planned(b)
    assert f"limit of 4 cores per user ({me} has 3)" in lab.client.job(2).reason
    assert lab.json("limit", "--user", me, "--cpus", 6)["user_resources"] == {me: {"cpus": 6}}
    assert planned(b) == [2]
    assert f"Limits: 4 cores per user, 8.0 GiB of host memory per user, 6 cores for {me}" in lab.run("ls").stdout
    lab.run("limit", "--user", me, "--cpus", "none")
    assert not planned(b)
    a.finish(1)
    assert planned(b) == [2] and b.start_next() == 2


def test_submit_warns_of_a_job_that_is_beyond_its_users_limit(lab):
    ByHand(lab.client)
    lab.run("limit", "--cpus", 2)
    assert "needs 3 cores; the lab's limit is 2 per user" in lab.run("submit", "--cpus", 3, "--", "true").stderr
    assert "limit" not in lab.run("submit", "--cpus", 2, "--", "true").stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--short-gpus", 2], "the lab has 1 GPU"),
        (["--short-time", "0"], "--short-time"),
        (["--cpus", 0], "--cpus"),
        (["--ram", 64], "with a unit"),
        (["--user", "ann", "--short-gpus", 1], "--user goes with"),
    ],
)
def test_a_bad_limit_changes_none(lab, flags, cause):
    ByHand(lab.client)
    before = lab.json("limit")
    assert cause in lab.run("limit", "--gpus", 3, *flags, code=2).stderr and lab.json("limit") == before


def test_no_job_starts_with_more_than_the_longest_time_limit(lab):
    worker = ByHand(lab.client)
    (early,) = submit(lab, lines(1), time_limit="5d")
    assert lab.json("limit", "--max-time", "3d")["max_time_s"] == 3 * 86400
    assert worker.start_next() == "limit" and not planned(worker)
    assert "longest time limit is 3d" in lab.client.job(early).reason
    for too_long in (lambda: submit(lab, lines(1), time_limit="4d"), lambda: lab.client.update(1, time_limit="4d")):
        with pytest.raises(InputError, match="longest time limit is 3d"):
            too_long()
    with pytest.raises(InputError, match="longer than the longest"):
        admin.set_limits(lab.client.connection, {"time_limit_s": 4 * 86400}, None, False)
    lab.client.update(early, time_limit="3d")
    assert worker.start_next() == early


def test_the_longest_time_is_also_the_default(lab):
    worker = ByHand(lab.client)
    submit(lab, lines(5))

    def default_s():
        waiting = next(iter(worker.ready().values()))
        return attempts.claim(
            worker.store, waiting, "key", worker.placement, worker.redis_run, None, None
        ).default_limit_s

    steps = [("max_time_s", 90), ("max_time_s", 99), ("time_limit_s", 9), ("time_limit_s", None), ("max_time_s", None)]
    seen = [admin.set_limits(lab.client.connection, {name: value}, None, False) or default_s() for name, value in steps]
    assert seen == [90, 99, 9, 99, None]


@pytest.mark.parametrize("target", ["a", "a:0"])
def test_before_a_drain_only_jobs_that_end_in_time_start(lab, target):
    worker = ByHand(lab.client)
    script = "python a.py  # gpuqueue: --time-limit 3h\npython b.py\npython c.py  # gpuqueue: --time-limit 1h\n"
    long, endless, short = submit(lab, script, parallel=True)
    admin.drain(lab.client.connection, target, "new driver", "2h", False)
    assert planned(worker) == [short]
    assert [worker.claim(waiting) for _, waiting in sorted(worker.ready().items())] == ["closed", "closed", short]
    assert "no time limit" in lab.client.job(endless).reason and "new driver" in lab.client.job(long).reason
    with pytest.raises(InputError, match=f"{target} drains in"):
        lab.client.update(short, time_limit="3h")
    admin.set_limits(lab.client.connection, {"time_limit_s": 60}, None, False)
    assert planned(worker) == [endless]
    admin.resume(lab.client.connection, target, False)
    assert worker.start_next() == long


def test_a_drained_gpu_takes_no_job_until_it_is_resumed_by_its_own_name(lab):
    worker = ByHand(lab.client)
    gpu_job, cpu_job = submit(lab, lines(1)) + submit(lab, lines(1), gpus=0)
    lab.run("drain", "a:0", "--reason", "fan noise")
    assert planned(worker) == [cpu_job] and worker.start_next() == "closed"
    assert lab.client.job(gpu_job).reason == "a:0 is unavailable: drained: fan noise"
    assert [(gpu["state"], gpu["reason"]) for gpu in lab.node("a")["gpus"]] == [("unavailable", "drained: fan noise")]
    assert "fan noise" in lab.run("limit").stdout and "a:0 is still drained" in lab.run("resume", "a").stderr
    lab.run("resume", "a:0")
    assert worker.start_next() == gpu_job


def test_a_drained_node_takes_no_job_until_it_is_resumed(lab):
    worker = ByHand(lab.client)
    submit(lab, lines(1))
    admin.drain(lab.client.connection, "a", "disk", None, False)
    assert worker.start_next() == "closed" and lab.client.job(1).reason == "waits for a, which is draining: disk"
    lab.run("resume", "a")
    assert (lab.node("a")["state"], lab.node("a")["reason"]) == ("up", None)


def test_once_there_are_admins_others_need_force(lab, monkeypatch):
    ByHand(lab.client)
    assert lab.json("limit", "--admins", "bo, al")["admins"] == ["al", "bo"]
    monkeypatch.setattr("os.getuid", lambda: 4242)
    actions = [
        lambda force: admin.set_limits(lab.client.connection, {"max_gpus": 2}, None, force),
        lambda force: admin.drain(lab.client.connection, "a", "", None, force),
        lambda force: admin.resume(lab.client.connection, "a", force),
    ]
    for action in actions:
        monkeypatch.setattr("gpuqueue.config.user_name", lambda: "cy")
        with pytest.raises(GpuqueueError, match=r"only the lab's admins \(al, bo\)"):
            action(False)
        action(True)
        monkeypatch.setattr("gpuqueue.config.user_name", lambda: "bo")
        action(False)


def test_a_time_is_a_duration_the_next_such_hour_or_a_date():
    now = datetime(2031, 5, 17, 12, 0).timestamp()
    texts = ("2h", "18:00", "9:30", "12:00:00", "2031-05-19", "2031-05-19 08:00")
    seen = [time.strftime("%d %H:%M", time.localtime(parse_future_time(text, now))) for text in texts]
    assert seen == ["17 14:00", "17 18:00", "18 09:30", "18 12:00", "19 00:00", "19 08:00"]
    for text in ("", "soon", "25:00", "0", "-2h", "2031-05-16", "2031-13-01", "9999-01-01"):
        with pytest.raises(InputError):
            parse_future_time(text, now)
