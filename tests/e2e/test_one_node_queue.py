"""`kill-gpu`, and picks beside a worker."""

import os
import pty
import sys

import pytest

from tests.fake_nvml.box import Box
from tests.lab import alive, until

LONG = "python train.py --queued --seconds 600\n"
STRAY = "import os, train; os.environ['CUDA_VISIBLE_DEVICES'] = '1'; train.main()"


def add_worker(lab):
    lab.start("worker", "--name", "a", node="a")
    until(lambda: lab.node("a").get("state") == "up")


def test_a_worker_keeps_off_a_pick_until_it_ends_and_a_pick_keeps_off_a_job(lab):
    box = Box(lab, [24576, 24576])
    add_worker(lab)
    pick, picked = box.picked("--picked")
    lab.submit(LONG * 2, "--mem", "23G")
    assert lab.started("--queued")["gpus"] != picked
    until(lambda: lab.client.job(2).reason)
    assert lab.client.job(2).state == "queued"
    pick.kill()
    assert lab.started("--queued", times=2)["gpus"] == picked
    assert "gpuqueue shell" in lab.run("pick", "true", code=1).stderr


def test_kill_gpu_lists_and_asks_and_spares_other_gpus(bare_lab):
    box = Box(bare_lab, [24576, 24576])
    first, second = box.outsider(0, 1000, 0, "--first"), box.outsider(1, 1000)
    assert "--first" in bare_lab.run("kill-gpu", 0, code=1).stdout
    assert "no GPU 5" in bare_lab.run("kill-gpu", 5, "--yes", code=2).stderr
    keyboard, terminal = pty.openpty()
    for answer, code in ((b"n\n", 1), (b"y\n", 0)):
        assert alive(first.pid)
        os.write(keyboard, answer)
        assert bare_lab.start("kill-gpu", 0, stdin=terminal).wait() == code
    os.close(terminal)
    os.close(keyboard)
    assert (alive(first.pid), alive(second.pid)) == (False, True)
    bare_lab.run("kill-gpu", -1, "--yes")
    assert not alive(second.pid)
    assert "Nothing" in bare_lab.run("kill-gpu", "all").stdout


def test_kill_gpu_kills_a_process_that_ignores_term(bare_lab):
    box = Box(bare_lab, [24576])
    stubborn = bare_lab.spawn("box", "sh", "-c", "trap '' TERM; exec python train.py --seconds 600 >/dev/null")
    until(lambda: box.gpus()[0]["processes"])
    bare_lab.run("kill-gpu", 0, "--yes")
    assert stubborn.wait() == -9


@pytest.mark.parametrize(("fault", "code"), [("host-pids", 1), ("no-processes", 1), ("graphics", 0)])
def test_kill_gpu_ends_no_desktop_and_nothing_that_it_cannot_identify(bare_lab, fault, code):
    box = Box(bare_lab, [24576])
    process = box.outsider(0, 3000)
    box.faults(fault)
    bare_lab.run("kill-gpu", 0, "--yes", code=code)
    assert alive(process.pid)


@pytest.mark.root
def test_only_with_all_users_does_root_end_other_peoples_processes(bare_lab):
    box = Box(bare_lab, [24576])
    code = "import os, train; train.arguments(); os.setuid(65534); train.main()"
    theirs = bare_lab.spawn("box", sys.executable, "-c", code, "--seconds", 600)
    until(lambda: box.gpus()[0]["processes"])
    assert "Sparing 1 process" in bare_lab.run("kill-gpu", 0, "--yes").stderr
    assert alive(theirs.pid)
    bare_lab.run("kill-gpu", 0, "--yes", "--all-users")
    assert not alive(theirs.pid)


def test_kill_gpu_cancels_a_job_even_before_it_touches_the_gpu(lab):
    Box(lab, [24576])
    add_worker(lab)
    lab.submit("python train.py --delay 600\n", "--retries", 3)
    lab.started()
    assert "runs on" in lab.run("kill-gpu", 0, "--yes", env={"GPUQUEUE_URL": None}, code=1).stderr
    lab.run("kill-gpu", 0, "--yes")
    (job,) = lab.client.wait(1, timeout=30)
    assert (job.state, job.attempts) == ("cancelled", 1)


def test_kill_gpu_cancels_the_job_of_a_run_and_not_the_labs_job_of_that_number(lab):
    Box(lab, [24576])
    lab.submit(LONG)
    run = lab.start("run", "--", "python", "train.py", "--seconds", 600)
    lab.started()
    assert "Stopping job 1" in lab.run("kill-gpu", 0, "--yes").stdout
    assert run.wait() == 1
    assert lab.client.job(1).state == "queued"


def test_kill_gpu_cancels_a_job_that_strayed_onto_the_gpu_and_waits_for_its_end(lab):
    box = Box(lab, [24576, 24576])
    add_worker(lab)
    lab.client.submit(["python", "-c", STRAY, "--seconds", "600"], devices=0, retries=3, env=lab.env)
    until(lambda: box.gpus()[1]["processes"])
    assert "Stopping job 1" in lab.run("kill-gpu", 1, "--yes").stdout
    assert not alive(lab.started()["pid"])
