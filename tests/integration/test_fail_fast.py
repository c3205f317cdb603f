"""`--fail-fast`, on jobs that the test starts and ends by hand."""

from dataclasses import replace

import pytest

from gpuqueue import BatchHeld, WaitTimeout
from gpuqueue.store import reruns, scripts
from tests.by_hand import ByHand, lines, submit


@pytest.fixture
def worker(lab):
    return ByHand(lab.client)


def run(worker, *endings):
    for ending in endings:
        worker.finish(worker.start_next(), ending)


def counts(lab):
    return {state: count for state, count in lab.client.cluster(limit=1).counts.items() if count}


def test_only_failures_in_a_row_hold_the_batch_and_no_other(lab, worker):
    ids, (other,) = submit(lab, lines(8), fail_fast=2), submit(lab, lines(1))
    run(worker, "failed", "succeeded", "failed", "cancelled", "queued")
    assert "held" not in counts(lab)
    run(worker, "failed")
    assert worker.states(ids[5:]) == ["held"] * 3 and list(worker.ready()) == [other]
    assert lab.client.job(8).reason == (
        "held: 2 failed in a row, up to job 5 (--fail-fast); `gpuqueue release --batch 1` lets the batch go on"
    )


def test_a_success_without_a_gpu_does_not_make_up_for_a_failure_with_one(lab, worker):
    submit(lab, lines(4), fail_fast=2)
    on_gpu = worker.placement
    run(worker, "failed")
    worker.placement = replace(on_gpu, devices=(), uuids=())
    run(worker, "succeeded")
    worker.placement = on_gpu
    run(worker, "failed")
    assert worker.states([4]) == ["held"]


def test_jobs_that_needed_a_failed_one_are_cancelled_and_do_not_count(lab, worker):
    submit(lab, "for n in 1 2 3; do python a.py --out $n.pt; python b.py --load $n.pt; done\n", fail_fast=2)
    run(worker, "failed")
    assert counts(lab) == {"failed": 1, "cancelled": 1, "queued": 4}
    run(worker, "failed")
    assert counts(lab) == {"failed": 2, "cancelled": 2, "held": 2}


def test_running_jobs_go_on_and_are_held_if_they_come_to_wait(lab, worker):
    submit(lab, lines(4), fail_fast=1)
    bad, good, again = (worker.start_next() for _ in range(3))
    for job, ending in ((bad, "failed"), (good, "succeeded"), (again, "queued")):
        worker.finish(job, ending)
    assert worker.states(range(1, 5)) == ["failed", "succeeded", "held", "held"]


def test_a_release_or_a_retry_starts_only_its_jobs_and_the_count_afresh(lab, worker):
    submit(lab, lines(6), fail_fast=2)
    run(worker, "failed", "failed")
    lab.client.retry(1)
    assert counts(lab) == {"queued": 1, "failed": 1, "held": 4}
    run(worker, "succeeded")
    lab.client.release(batch=1)
    run(worker, "failed")
    assert counts(lab)["queued"] == 3
    run(worker, "failed")
    assert counts(lab)["held"] == 2


def test_no_job_of_a_large_batch_starts_between_the_steps_that_hold_it(lab, worker, monkeypatch):
    submit(lab, lines(60), fail_fast=1)
    first, second, (waiting,) = worker.start_next(), worker.start_next(), worker.ready().values()
    monkeypatch.setattr(scripts, "MAX_CALLS", 30)
    worker.store._catching_up.acquire()  # as if the worker died after its report
    worker.finish(first, "failed")
    worker.finish(second)
    steps = 0
    while counts(lab).get("queued"):
        assert worker.claim(waiting) == "gone" and not worker.ready()
        worker.store.advance_backlog()
        steps += 1
    worker.store._catching_up.release()
    assert steps > 10 and counts(lab)["held"] == 58
    assert len(lab.client.release(batch=1)) == 58 and worker.start_next() == 3


def test_a_failure_that_came_from_the_order_lifts_the_halt_and_excuses_later_ones_until_it_is_made_up(lab, worker):
    submit(lab, lines(7), fail_fast=1)
    lab.client.hold(7)
    worker.start_next()
    run(worker, "failed")
    assert worker.states(range(3, 8)) == ["held"] * 5
    reruns.run_again(worker.store, [reruns.Rerun(2, 1, "it came too early")], 1, worker.node.id)
    assert worker.states(range(2, 8)) == ["queued"] * 5 + ["held"]
    run(worker, "failed")
    assert worker.states(range(2, 6)) == ["queued", "failed", "queued", "queued"]
    reruns.settle(worker.store, 1, reruns.read_group(worker.store, 1), {})
    run(worker, "succeeded", "failed")
    assert worker.states(range(2, 7)) == ["succeeded", "failed", "failed", "held", "held"]


def test_none_overrules_a_default(lab, worker):
    lab.config.write_text(f"{lab.config.read_text()}[defaults]\nfail-fast = 1\n")
    submit(lab, lines(2), fail_fast="none")
    run(worker, "failed")
    assert worker.states([2]) == ["queued"]


def test_it_reaches_the_batch_from_a_comment_an_update_and_a_copy(lab, worker):
    submit(lab, "python a.py &\npython b.py &  # gpuqueue: --fail-fast 7\n", fail_fast=5)
    copy = lab.client.submit(like=1)
    assert "--fail-fast 7" in lab.run("show", copy.id).stdout
    assert lab.client.update(2, fail_fast=1) == [2]
    run(worker, "failed")
    assert worker.states([2, copy.id]) == ["held", "queued"]


def test_a_wait_ends_when_only_such_jobs_are_left_but_not_for_jobs_held_by_hand(lab, worker):
    ids = submit(lab, lines(3), fail_fast=1)
    run(worker, "failed")
    with pytest.raises(BatchHeld, match="job 1 failed"):
        lab.client.wait(ids)
    assert "Batch 1 is held: job 1 failed (--fail-fast). `gpuqueue release" in lab.run("wait", code=1).stdout
    assert [job["state"] for job in lab.json("wait", code=1)["jobs"]] == ["failed", "held", "held"]
    lab.client.release(batch=1)
    lab.client.hold(batch=1)
    with pytest.raises(WaitTimeout):
        lab.client.wait(ids, timeout=0.05)
