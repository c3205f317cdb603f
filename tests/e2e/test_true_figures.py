"""A job's figures after it has been queued again are of what it has now, and its attempts keep their own."""

import pytest

from tests.lab import until

CARD_MIB = 24576


@pytest.mark.parametrize("way_back", ["retry", "requeue"])
def test_a_job_that_is_cancelled_before_it_starts_again_shows_no_run(lab, way_back):
    lab.add("a", "24G")
    job = lab.client.submit(["python", "train.py", "--mib", "1000", "--until", "go", "--exit", "3"], mem="2G")
    until(lambda: lab.client.job(job).peak_mib)
    lab.run("drain", "a")
    if way_back == "retry":
        (lab.work / "go").touch()
        lab.client.wait(job, timeout=60)
    lab.run(way_back, job.id)
    until(lambda: lab.client.job(job).state == "queued")
    assert lab.client.job(job).peak_mib is None
    lab.run("cancel", job.id)

    found = lab.client.job(job)
    assert (found.state, found.attempts, found.mem_mib) == ("cancelled", 1, 2048) and found.finished_at
    assert (found.started_at, found.node, found.exit_code, found.peak_mib, found.util) == (None,) * 5
    shown = lab.run("show", job.id).stdout
    assert "1. on a" in shown and "peak 1.0 GiB" in shown and "Started" not in shown


def test_a_job_that_runs_again_after_such_a_cancel_shows_that_run(lab):
    job = lab.client.submit(["true"], gpus=0)
    lab.run("cancel", job.id)
    lab.add("a", "24G")
    lab.run("retry", job.id)
    (found,) = lab.client.wait(job, timeout=60)
    assert found.node == "a" and found.started_at <= found.finished_at


def test_a_raise_after_running_out_of_memory_is_never_shown_as_more_than_the_card(lab):
    lab.add("a", "24G")
    outsider = lab.outsider("a", 0, 3000)
    job = lab.client.submit(["sh", "-c", "echo 'CUDA error: out of memory'; exit 1"], mem="10000M")
    until(lambda: (found := lab.client.job(job)).attempts == 2 and found.state == "queued")
    assert 20000 < lab.client.job(job).mem_mib <= CARD_MIB
    outsider.kill()
    (found,) = lab.client.wait(job, timeout=60)
    assert found.failure == "oom" and 20000 < found.mem_mib <= CARD_MIB
    assert [attempt.mem_mib for attempt in lab.client.attempts(job)] == [10000, 20000, found.mem_mib]
