"""What the page is told of the nodes, their GPUs and the room on them is so."""

import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from gpuqueue import config
from gpuqueue.dashboard import metrics, overview
from gpuqueue.dashboard.app import create_app
from gpuqueue.model.gpus import Claim, Gpu, Process
from tests.by_hand import ByHand, lines, submit

JOB = Claim("key", "vision", 10240, job=9, batch=9)


def card(node, index=0, free_mib=24576, **fields):
    usual = {"name": "Test", "total_mib": 24576, "used_mib": 24576 - free_mib, "free_mib": free_mib, "util": 0}
    return Gpu(index, f"GPU-{node}-{index}", **usual | fields)


def advertise(lab, name, gpus, **fields):
    return ByHand(lab.client, name, gpus=tuple(gpus), **fields)


def fall_silent(lab, worker, is_offline):
    lab.redis.hset(f"gq:node:{worker.node.id}", "seen", time.time() - worker.node.offline_after_s / 2)
    if is_offline:
        lab.redis.zadd("gq:beats", {worker.node.id: 1})


def wait_for_two_nodes(lab):
    """A job that has waited 15 s for the idle node `a` and the full node `b`. Returns it, and when `b` comes free."""
    free_at = time.time() + 7200
    advertise(lab, "a", [card("a")])
    advertise(lab, "b", [card("b", free_mib=14336, claims=(replace(JOB, used_mib=10240, limit_at=free_at),))])
    job = lab.client.submit(["true"], mem="23700M", nodes=2).id
    (queue,) = lab.redis.keys("gq:queue:*")
    lab.redis.hset(queue, "since", time.time() - 15)
    return job, free_at


def shown(lab, name="a", user=None):
    return next(node for node in overview.document(lab.client, user)["nodes"] if node["name"] == name)


def test_the_idle_gpu_of_a_waiting_job_on_two_nodes_is_kept_and_offered_only_until_then(lab):
    job, free_at = wait_for_two_nodes(lab)
    (gpu,) = shown(lab)["gpus"]
    assert (gpu["condition"], gpu["kept"]) == ("kept", {"job": job, "user": config.user_name(), "until": free_at})
    beside, before = gpu["offers"]
    assert beside == {"mib": 620, "max_time_s": None}
    assert before["mib"] == 24576 and 7100 < before["max_time_s"] < 7200


def test_my_gpu_limit_is_named_while_no_job_waits(lab):
    worker = ByHand(lab.client)
    advertise(lab, "b", [card("b")], user=config.user_name())
    submit(lab, lines(1))
    worker.start_next()
    assert shown(lab, "b")["gpus"][0]["offers"]
    lab.run("limit", "--gpus", 1)
    (gpu,) = shown(lab, "b")["gpus"]
    assert (gpu["offers"], gpu["why_no_room"]) == ([], "my GPU limit")


def test_the_room_is_the_chosen_users(lab):
    advertise(lab, "a", [card("a")], user="vision")
    assert shown(lab)["gpus"][0]["why_no_room"] == "not my worker" and shown(lab, user="vision")["gpus"][0]["offers"]
    assert overview.document(lab.client)["members"] == sorted([config.user_name(), "vision"])


def test_a_node_that_drains_later_offers_its_room_to_jobs_that_end_before_then(lab):
    advertise(lab, "a", [card("a")])
    lab.run("drain", "a", "--at", "20d")
    (offer,) = shown(lab)["gpus"][0]["offers"]
    assert offer == {"mib": 24576, "max_time_s": pytest.approx(20 * 86400, abs=100)}
    assert "there is room" in lab.client.submit(["true"], mem="24G", time_limit="19d23h").reason


@pytest.mark.parametrize(
    ("header", "minutes"),
    [("Asia/Kathmandu 0", 345), ("Nowhere/Known -90", -90), ("../../etc/passwd 99999", None), ("", None)],
)
def test_the_times_in_notes_and_reasons_are_in_the_viewers_zone(lab, header, minutes):
    advertise(lab, "a", [card("a")])
    lab.run("drain", "a", "--at", "20d")
    job, at = lab.client.submit(["true"]).id, lab.node("a")["drain_at"]
    moment = datetime.fromtimestamp(at, UTC) + timedelta(minutes=minutes) if minutes else datetime.fromtimestamp(at)
    web = create_app(lab.client, "token").test_client()
    for path in ("overview", f"jobs/{job}"):
        reply = web.get(f"/internal/{path}", headers={"Authorization": "Bearer token", "Time-Zone": header})
        assert f"{moment:%Y-%m-%d %H:%M}" in reply.text


def test_each_trouble_has_its_own_condition(lab):
    advertise(lab, "computes", [card("computes", free_mib=24000, util=100, outsiders=True, busy=True)])
    advertise(lab, "no-cuda", [card("no-cuda")], problem="cannot start CUDA")
    advertise(lab, "lost", [card("lost", problem="it is lost")])
    advertise(lab, "half", [card("half", problem="it is lost"), card("half", 1)])
    for name in ("late", "crashed", "drained", "off"):
        worker = advertise(lab, name, [card(name)])
        if name in ("drained", "off"):
            lab.run("drain", name)
        if name != "drained":
            fall_silent(lab, worker, is_offline=name != "late")
    found = overview.document(lab.client)["nodes"]
    assert {node["name"]: (node["condition"], node["gpus"][0]["condition"]) for node in found} == {
        "computes": ("up", "busy"),
        "no-cuda": ("broken", "broken"),
        "lost": ("broken", "broken"),
        "half": ("degraded", "broken"),
        "late": ("late", "silent"),
        "crashed": ("offline", "silent"),
        "drained": ("drained", "drained"),
        "off": ("off", "drained"),
    }
    assert not any(node["gpus"][0]["offers"] for node in found)


def test_a_drained_node_that_goes_offline_with_a_job_is_in_trouble(lab):
    worker = ByHand(lab.client)
    submit(lab, lines(1))
    worker.start_next()
    lab.run("drain", "a")
    fall_silent(lab, worker, is_offline=True)
    assert shown(lab)["condition"] == "offline"


def assert_the_memory_is_the_jobs(lab, mib):
    (gpu,) = shown(lab)["gpus"]
    assert (gpu["jobs"][0]["used_mib"], gpu["split"]["outside_mib"], gpu["outside"]) == (mib, 0, [])
    assert 'gpuqueue_gpu_memory_outside_bytes{gpu="0",node="a"} 0.0' in metrics.exposition(lab.client).decode()


def test_memory_is_a_jobs_where_its_process_is_listed_without_a_figure(lab):
    process = Process(41, None, "vision", "python", claim=JOB.key, job=JOB.job)
    advertise(lab, "a", [card("a", free_mib=16576, claims=(JOB,), processes=(process,))])
    assert_the_memory_is_the_jobs(lab, 8000)


def test_memory_is_a_jobs_where_only_its_own_worker_can_guess_it(lab):
    gpu = card("a", free_mib=16576, processes=(Process(3000041, 8000),))  # the host's pid, as seen in a container
    advertise(lab, "a", [replace(gpu, claims=(replace(JOB, used_mib=8000),))], id="theirs", user="vision")
    advertise(lab, "a", [replace(gpu, claims=(JOB,))])
    assert_the_memory_is_the_jobs(lab, 8000)


def test_small_processes_a_desktop_a_pick_and_unlisted_memory_are_each_listed(lab):
    processes = (
        Process(1, 20, "vision", "python a.py"),
        Process(2, 150, "gdm", "Xorg", graphics=True),
        Process(3, 500, "nlp", "python b.py", claim="pick"),
    )
    pick = Claim("pick", "nlp", 4000, used_mib=500)
    advertise(lab, "a", [card("a", free_mib=24576 - 2670, outsiders=True, processes=processes, claims=(pick,))])
    assert [tuple(one.values()) for one in shown(lab)["gpus"][0]["outside"]] == [
        (None, 2000, None, None, False),
        ("nlp", 500, 3, "python b.py", False),
        ("gdm", 150, 2, "Xorg", True),
        ("vision", 20, 1, "python a.py", False),
    ]
