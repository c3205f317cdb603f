"""What `wait`, `show` and `doctor` tell people."""

from dataclasses import replace

import pytest

from gpuqueue.cli.doctor import _shared_names
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.nodes import Node
from gpuqueue.store import nodes
from tests.by_hand import ByHand, lines, submit

FULL = "its output could not be written to {} (No space left on device)"


def test_a_plain_wait_reports_a_job_of_an_older_batch_that_was_retried_and_failed_again(lab):
    worker, (bad,), _ = ByHand(lab.client), submit(lab, lines(1)), submit(lab, lines(1))
    for state in ("failed", "succeeded"):
        worker.finish(worker.start_next(), state)
    lab.run("wait", code=1)
    lab.client.retry(bad)
    worker.finish(worker.start_next(), "failed")
    assert "1 failed" in lab.run("wait", code=1).stdout
    lab.run("wait")


def test_wait_and_show_give_the_reason_of_a_job_that_succeeded(lab):
    worker, ids = ByHand(lab.client), submit(lab, lines(14))
    for reason in ["", *[FULL.format("/dev/full")] * 3, *(FULL.format(f"/mnt/{n}") for n in range(10))]:
        worker.finish(worker.start_next(), reason=reason)
    assert FULL.format("/dev/full") in lab.run("show", ids[1]).stdout
    lab.client.retry(ids[1])
    worker.finish(worker.start_next())
    said = lab.run("wait").stdout.splitlines()
    assert said[:2] == ["14 succeeded.", f"  2 succeeded (3-4), but {FULL.format('/dev/full')}"]
    assert said[9:] == ["  3 more succeeded with a remark (12-14); see `gpuqueue show`"]


def named_a(uuid="one", index=0, **fields):
    return Node("id", "a", None, (Gpu(index, uuid),), **fields)


@pytest.mark.parametrize(
    ("one", "other", "apart"),
    [
        (named_a(machine="x"), named_a(machine="y"), True),
        (named_a(machine="x"), named_a("two", machine="x"), True),
        (named_a(machine="x"), named_a("two", 1, machine="y"), True),
        (named_a(machine="x"), named_a(machine="x"), False),
        (named_a(machine="x"), named_a("two", 1, machine="x"), False),
        (named_a(), named_a("simulated", pool="run-1"), False),
    ],
)
def test_workers_may_share_a_name_only_on_one_machine(one, other, apart):
    assert _shared_names([one, other]) == ["a"] * apart


def test_doctor_warns_of_two_machines_with_one_name(lab):
    worker = ByHand(lab.client, machine="x")
    assert "several machines" not in lab.run("doctor", code=None).stdout
    nodes.beat(worker.store, replace(worker.node, id="twin", machine="y"), "")
    assert "several machines are named a" in lab.run("doctor", code=None).stdout
