"""Resumable jobs that give way when only the host is short."""

import pytest

from tests.gated import Gated


@pytest.mark.parametrize(
    ("offer", "holds", "wants"),
    [
        ("--cpus=1", {"gpus": 0}, {"cpus": 1}),
        ("--ram=300M", {"ram": "200M"}, {"gpus": 0, "ram": "200M"}),
    ],
    ids=["a job with no GPU frees its core", "a job with no GPU gets host memory"],
)
def test_a_resumable_job_frees_the_host_and_goes_on_afterwards(lab, offer, holds, wants):
    lab.add("a", "24G", offer)
    lab.run("limit", "--preempt-after", 0)
    patient = Gated(lab, "patient").submit(resumable=True, **holds).started()
    urgent = Gated(lab, "urgent").submit(priority=1, **wants).started()
    assert patient.job.state == "queued"
    urgent.end()
    patient.started(2).end()
    assert patient.reaches("succeeded").attempts == 2
