"""A lab's rules, as the claim keeps them and as the commands show them. No worker runs."""

import time
from datetime import datetime

import pytest

from gpuqueue import config
from gpuqueue.client.rules import Rules
from gpuqueue.errors import GpuqueueError, InputError
from gpuqueue.model.units import parse_future_time
from gpuqueue.scheduling.placement import decide
from gpuqueue.store import attempts, queues
from tests.by_hand import ByHand, lines, submit
from tests.release import Release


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
    Rules(lab.client).set_limits({"max_gpus": 3}, {me: None}, False)
    assert planned(c) == [3] and c.start_next() == 3


def test_no_job_starts_with_more_than_the_longest_time_limit(lab):
    worker, rules = ByHand(lab.client), Rules(lab.client)
    (early,) = submit(lab, lines(1), time_limit="5d")
    assert lab.json("limit", "--max-time", "3d")["max_time_s"] == 3 * 86400
    assert worker.start_next() == "limit" and not planned(worker)
    assert "longest time limit is 3d" in lab.client.job(early).reason
    for too_long in (lambda: submit(lab, lines(1), time_limit="4d"), lambda: lab.client.update(1, time_limit="4d")):
        with pytest.raises(InputError, match="longest time limit is 3d"):
            too_long()
    with pytest.raises(InputError, match="longer than the longest"):
        rules.set_limits({"time_limit_s": 4 * 86400}, {}, False)
    lab.client.update(early, time_limit="3d")
    assert worker.start_next() == early


def test_the_longest_time_is_also_the_default_and_the_release_applies_it(lab):
    old, rules = ByHand(Release(lab).client_with_its_lua()), Rules(lab.client)
    submit(lab, lines(5))

    def default_s():
        waiting = next(iter(old.ready().values()))
        return attempts.claim(
            old.store, waiting, "key", old.placement, attempts.Memory(), old.redis_run
        ).default_limit_s

    steps = [("max_time_s", 90), ("max_time_s", 99), ("time_limit_s", 9), ("time_limit_s", None), ("max_time_s", None)]
    seen = [rules.set_limits({name: value}, {}, False) or default_s() for name, value in steps]
    assert seen == [90, 99, 9, 99, None]


@pytest.mark.parametrize("target", ["a", "a:0"])
def test_before_a_drain_only_jobs_that_end_in_time_start(lab, target):
    worker, rules = ByHand(lab.client), Rules(lab.client)
    script = "python a.py  # gpuqueue: --time-limit 3h\npython b.py\npython c.py  # gpuqueue: --time-limit 1h\n"
    long, endless, short = submit(lab, script, parallel=True)
    rules.drain(target, "new driver", "2h", False)
    assert planned(worker) == [short]
    assert [worker.claim(waiting) for _, waiting in sorted(worker.ready().items())] == ["closed", "closed", short]
    assert "no time limit" in lab.client.job(endless).reason and "new driver" in lab.client.job(long).reason
    with pytest.raises(InputError, match=f"{target} drains in"):
        lab.client.update(short, time_limit="3h")
    rules.set_limits({"time_limit_s": 60}, {}, False)
    assert planned(worker) == [endless]
    rules.resume(target, False)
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


def test_the_release_keeps_and_lifts_the_drain_of_a_whole_node(lab):
    release = Release(lab)
    old = ByHand(release.client_with_its_lua(), features=())
    submit(lab, lines(1))
    Rules(lab.client).drain("a", "disk", None, False)
    assert old.start_next() == "closed" and lab.client.job(1).reason == "waits for a, which is draining: disk"
    release.run("resume", "a")
    assert (lab.node("a")["state"], lab.node("a")["reason"]) == ("up", None)


def test_a_rule_that_an_old_worker_would_ignore_is_refused_and_one_that_joins_later_is_named(lab):
    rules, me = Rules(lab.client), config.user_name()
    ByHand(lab.client, features=())
    refused = [
        lambda: rules.drain("a:0", "", None, True),
        lambda: rules.drain("a", "", "2h", True),
        lambda: rules.set_limits({}, {me: 1}, True),
    ]
    for action in refused:
        with pytest.raises(GpuqueueError, match="worker on a is too old"):
            action()
    assert not rules.drains() and not rules.limits().user_gpus
    rules.drain("a", "", None, False)
    rules.set_limits({}, {me: 1}, False)
    ByHand(lab.client, "b", features=())
    assert f"the worker on b is too old to keep {me}'s own limit" in lab.run("ls").stdout


def test_once_there_are_admins_others_need_force(lab, monkeypatch):
    ByHand(lab.client)
    rules = Rules(lab.client)
    assert lab.json("limit", "--admins", "bo, al")["admins"] == ["al", "bo"]
    monkeypatch.setattr("os.getuid", lambda: 4242)
    actions = [
        lambda force: rules.set_limits({"max_gpus": 2}, {}, force),
        lambda force: rules.drain("a", "", None, force),
        lambda force: rules.resume("a", force),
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
