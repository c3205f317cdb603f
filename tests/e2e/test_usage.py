"""What real workers add to the usage report."""

import time

import pytest

from gpuqueue.client.usage import report
from gpuqueue.model.usage import Grouping
from tests.gated import Gated
from tests.lab import until


def seconds(lab):
    return {name: hours * 3600 for name, hours in report(lab.client.connection, Grouping.MODEL).total.items()}


@pytest.mark.slow
def test_idle_time_and_outside_use_are_counted_and_a_restart_counts_nothing_twice(lab):
    began = time.monotonic()
    lab.add("a", "24G,24G")
    lab.outsider("a", 1, 23000, util=50)
    job = Gated(lab).submit().started()
    until(lambda: (found := seconds(lab))["outside_gpu_hours"] and found["idle_gpu_hours"])
    lab.end_worker("a")
    before = seconds(lab)
    lab.add("a")
    job.end("exit 1")
    job.reaches("failed")
    lab.end_worker("a")
    after, elapsed_s = seconds(lab), time.monotonic() - began
    assert before["outside_gpu_hours"] <= after["outside_gpu_hours"] <= elapsed_s + 1
    assert before["online_gpu_hours"] <= after["online_gpu_hours"] <= 2 * elapsed_s + 1
    assert 0 < after["idle_gpu_hours"] <= after["gpu_hours"] == after["failed_gpu_hours"]
    assert [row["model"] for row in lab.json("usage", "--by", "model")["models"]] == ["Simulated 4090"]
