"""MIG slices and desktop processes, through the real NVML binding."""

import pytest

from tests.e2e.test_one_node_queue import add_worker
from tests.fake_nvml.box import Box

SHOW_DEVICES = ("--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES")


@pytest.fixture
def box(bare_lab):
    """Card 0 has slices 2 and 3. Card 1 is whole."""
    return Box(bare_lab, [81559, 24564], [(0, 40192), (0, 9984)])


def test_slices_are_listed_after_the_cards_each_with_its_own_processes(box):
    box.outsider(box.gpus()[3]["uuid"], 5000)
    assert [(gpu["index"], gpu["parent"], gpu["state"], len(gpu["processes"])) for gpu in box.gpus()] == [
        (0, None, "unavailable", 0),
        (1, None, "ok", 0),
        (2, 0, "ok", 0),
        (3, 0, "ok", 1),
    ]
    assert "5000/9984 MiB" in box.lab.run("gpus").stdout
    assert "Ended 1 process" in box.lab.run("kill-gpu", 0, "--yes").stdout
    assert not box.lab.run("kill-gpu", "all", "--yes").stderr


def test_a_pick_takes_one_slice_by_its_uuid_and_never_a_slice_with_another_gpu(box):
    run, uuids = box.lab.run, [gpu["uuid"] for gpu in box.gpus()]
    assert run("pick", *SHOW_DEVICES).stdout.strip() == uuids[2]
    assert "use GPU 2" in run("pick", "--select", 0, "true", code=1).stderr
    assert "together" in run("pick", "--select", "1 2", "true", code=2).stderr
    assert "together" in run("pick", "--gpus", 2, "true", code=1).stderr
    code = "result = [gpuqueue.pick_gpus(devices=[0]), grab_gpus(-1, env_set_ok=True), devices()]"
    assert box.python(code)[0] == [[2], 1, uuids[1]]


def test_jobs_run_on_slices(lab, box):
    add_worker(lab)
    (job,) = lab.client.wait(lab.submit("python train.py --mib 30000\n", "--mem", "32G"))
    assert (job.state, job.devices, lab.started()["gpus"]) == ("succeeded", [2], [2])
    assert [gpu["parent"] for gpu in lab.node("a")["gpus"]] == [None, None, 0, 0]


def test_an_exclusive_job_starts_beside_a_browser(lab):
    Box(lab, [24564]).outsider(0, 176, 0, "--desktop")
    add_worker(lab)
    (job,) = lab.client.wait(lab.submit("python train.py\n", "--exclusive"), timeout=60)
    assert job.state == "succeeded"
