"""Trials on the GPUs for short jobs, on real workers."""

import pytest

from tests.gated import Gated
from tests.lab import until

pytestmark = pytest.mark.slow

WHOLE = {"mem": "20G"}


@pytest.fixture
def holder(lab):
    """A long job on the only ordinary GPU. The other GPU is on another node."""
    lab.add("a", "24G")
    lab.add("b", "24G")
    lab.run("limit", "--short-gpus", 1, "--short-time", 3)
    return Gated(lab, "holder").submit(time_limit="1h", **WHOLE).started()


def script(lab, first_lines):
    """Submit a job that runs these lines, and then waits for a file."""
    (lab.work / "job.sh").write_text(f"{first_lines}\nuntil [ -e go ]; do sleep 0.1; done\n")
    return lab.client.submit(["bash", "job.sh"], **WHOLE).id


def test_a_job_that_outlasts_its_trial_is_undone_and_runs_later_on_an_ordinary_gpu(lab, holder):
    job = script(lab, "echo row >> rows.txt")
    until(lambda: "waits for an ordinary GPU" in lab.client.job(job).reason)
    assert not (lab.work / "rows.txt").exists()
    Gated(lab, "test").submit(time_limit=3, **WHOLE).started()
    (lab.work / "go").touch()
    holder.end()
    lab.run("wait", job)
    assert (lab.client.job(job).attempts, (lab.work / "rows.txt").read_text()) == (2, "row\n")
    assert "ran for over 3s on a GPU for short jobs" in " ".join(lab.run("show", job).stdout.split())


def test_a_job_whose_files_cannot_be_undone_goes_on(lab, holder):
    (lab.work / "data.bin").write_bytes(bytes(2**20))
    job = script(lab, "cat data.bin > /dev/null; echo new > data.bin")
    until(lambda: "goes on after the short time: it has replaced data.bin" in lab.log("a") + lab.log("b"))
    (lab.work / "go").touch()
    lab.run("wait", job)
    assert lab.client.job(job).attempts == 1


def test_a_trial_outlives_its_worker_and_goes_on_once_an_ordinary_gpu_is_free(lab, holder):
    lab.run("limit", "--short-time", 8)
    tried = Gated(lab, "tried").submit(**WHOLE).started()
    name = tried.job.node
    lab.end_worker(name)
    holder.end()
    holder.reaches("succeeded")
    lab.add(name, "24G")
    until(lambda: "goes on after the short time: an ordinary GPU is free" in lab.log(name))
    tried.end()
    assert tried.reaches("succeeded").attempts == 1


def test_a_running_job_shows_that_it_is_on_trial_once_its_limit_no_longer_ends_it_in_time(lab, holder):
    lab.run("limit", "--short-time", "15m")
    job = Gated(lab, "test").submit(time_limit="10m", **WHOLE).started()
    assert "on trial" not in job.job.reason
    lab.run("update", job.id, "--time-limit", "1d")
    until(lambda: "on trial for its first 15m" in job.job.reason)
