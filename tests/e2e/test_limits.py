"""The lab's limits, drains and usage."""

from click.testing import CliRunner

from gpuqueue.cli import main
from gpuqueue.store.connection import Store
from tests.lab import until


def test_a_limit_applies_live_and_says_so(lab):
    lab.add("a", "24G,24G")
    assert lab.json("limit", "--gpus", 1).items() >= {"max_gpus": 1, "time_limit_s": None}.items()
    jobs = lab.client.submit_script("python train.py --seconds 600\n" * 2, exclusive=True)
    lab.started()
    until(lambda: "limit of 1 GPU per user" in lab.client.job(jobs[1]).reason)
    lab.run("limit", "--gpus", "none", "--time-limit", "1s")
    assert lab.client.wait(jobs[1], timeout=30)[0].failure == "time_limit"
    assert lab.client.job(jobs[0]).state == "running"


def test_no_worker_sees_half_of_a_change_of_limits(lab, monkeypatch):
    lab.run("limit", "--gpus", 1)
    script, seen = Store.script, []

    def script_and_look(*args, **kwargs):
        reply = script(*args, **kwargs)
        seen.append(lab.json("limit"))
        return reply

    monkeypatch.setattr(Store, "script", script_and_look)
    assert CliRunner().invoke(main, ["limit", "--gpus", "none", "--time-limit", "1h"]).exit_code == 0
    states = [(limits["max_gpus"], limits["time_limit_s"]) for limits in seen]
    assert states[-1] == (None, 3600) and set(states) <= {(1, None), (None, 3600)}


def test_usage_counts_gpus_times_hours(lab):
    lab.add("a", "24G,24G")
    (job,) = lab.client.wait(lab.client.submit(["python", "train.py", "--seconds", "2"], gpus=2, mem="4G"))
    (user,) = lab.json("usage", "--since", "2d")["users"]
    gpu_s = 2 * lab.client.attempts(job)[0].seconds
    assert abs(user["gpu_hours"] * 3600 - gpu_s) <= 1 and abs(user["gib_hours"] * 3600 - 4 * gpu_s) <= 1
    assert job.user in lab.run("usage").stdout


def test_a_worker_passes_over_a_drained_gpu_and_over_jobs_that_would_outlast_its_drain(lab):
    lab.add("a", "24G,24G")
    lab.run("drain", "a:0")
    lab.run("drain", "a", "--at", "2h")
    long, short = (lab.client.submit(["true"], mem="2G", time_limit=limit) for limit in ("3h", "1h"))
    assert lab.client.wait(short, timeout=30)[0].devices == [1]
    assert "a drains in" in lab.client.job(long).reason
    lab.run("resume", "a")
    assert lab.client.wait(long, timeout=30)[0].devices == [1]
