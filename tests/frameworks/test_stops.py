"""Real Lightning and PyTorch programs that are told to stop. Both exit with 0 then, with their work undone."""

import os
import shutil
import signal
import zipfile
from pathlib import Path

import pytest

from tests.lab import signal_together, until

pytestmark = pytest.mark.frameworks

START_S = 120  # importing a framework is slow on a busy machine


@pytest.fixture
def lab(lab):
    """A lab with one node, which leaves a job ample time to save before it is killed."""
    lab.config.write_text("[worker]\nkill_after = 30\n")
    for program in Path(__file__).parent.glob("fit_*.py"):
        shutil.copy(program, lab.work)
    lab.add("a")
    return lab


def wait_for_training(lab):
    until((lab.work / "training").exists, START_S, "the first training step")


def test_a_lightning_run_on_a_node_that_shuts_down_is_lost_and_restarted_while_its_dependents_wait(lab):
    fit = lab.client.submit(["python", "fit_lightning.py"], mem="2G")
    use = lab.client.submit(["cp", "final.ckpt", "used.ckpt"], gpus=0, after=str(fit.id))
    wait_for_training(lab)
    signal_together(lab.pids("a"), signal.SIGTERM)
    until(lambda: not lab.pids("a"), 60, "the node to be down")
    assert lab.client.job(fit).state != "succeeded"

    (lab.work / "training").unlink()
    lab.add("a")
    (first,) = until(lambda: lab.client.attempts(fit))
    assert first.failure == "node_lost"
    wait_for_training(lab)
    assert (lab.client.job(fit).state, lab.client.job(use).state) == ("running", "queued")

    (lab.work / "enough").touch()
    fit, use = lab.client.wait([fit.id, use.id], timeout=60)
    assert (fit.state, fit.attempts, use.state, use.attempts) == ("succeeded", 2, "succeeded", 1)


def test_a_cancelled_lightning_run_does_not_succeed(lab):
    fit = lab.client.submit(["python", "fit_lightning.py"], mem="2G")
    use = lab.client.submit(["true"], gpus=0, after=str(fit.id))
    wait_for_training(lab)
    lab.run("cancel", fit.id)
    fit, use = lab.client.wait([fit.id, use.id], timeout=60)
    assert "Received SIGTERM" in lab.client.logs(fit)
    assert (fit.state, use.state, use.failure) == ("cancelled", "cancelled", "dependency")


def test_a_lightning_run_that_is_killed_by_hand_exits_with_0_and_has_failed(lab):
    fit = lab.client.submit(["python", "fit_lightning.py"], mem="2G", retries=1)
    wait_for_training(lab)
    os.kill(until(lambda: lab.client.job(fit).pid), signal.SIGTERM)
    (fit,) = lab.client.wait(fit, timeout=60)
    assert (fit.state, fit.failure, fit.exit_code, fit.attempts) == ("failed", "killed", 0, 1)


def test_a_lightning_run_that_reaches_its_time_limit_fails(lab):
    # Lightning handles TERM only once it trains, so the limit grows until this machine gets that far.
    for limit in ("8s", "30s", "90s"):
        (fit,) = lab.client.wait([lab.client.submit(["python", "fit_lightning.py"], mem="2G", time_limit=limit).id])
        assert (fit.state, fit.failure) == ("failed", "time_limit")
        if "Received SIGTERM" in lab.client.logs(fit):
            return
    pytest.fail(f"Lightning never began to train:\n{lab.client.logs(fit)}")


@pytest.mark.parametrize("saves", ["in-handler", "after-epoch"])
def test_a_cancelled_pytorch_program_with_loader_workers_saves_behind_tee(lab, saves):
    (job_id,) = lab.submit(f"python fit_pytorch.py {saves} 2>&1 | tee run.log\n", "--mem", "2G")
    wait_for_training(lab)
    lab.run("cancel", job_id)
    (job,) = lab.client.wait([job_id], timeout=60)
    assert job.state == "cancelled"
    assert "saved" in (lab.work / "run.log").read_text(), lab.client.logs(job)
    assert zipfile.is_zipfile(lab.work / "last.pt")
    until(lambda: not any("fit_pytorch.py" in line for line in lab.command_lines("a").values()))
