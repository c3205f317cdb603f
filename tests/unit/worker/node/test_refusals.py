"""When a node steps aside, so that its own fault does not fail job after job."""

from gpuqueue.worker.node import refusals
from gpuqueue.worker.node.refusals import FAILED_LAUNCHES, Refusals

BATCH = 7


def fail(node, times, other_node=True):
    for _ in range(times):
        node.launch_failed(BATCH, "no such program", other_node)


def test_a_node_leaves_a_batch_to_others_after_several_failed_launches():
    node = Refusals()
    fail(node, FAILED_LAUNCHES - 1)
    assert not node.current()
    fail(node, 1)
    assert list(node.current().values()) == ["steps aside from batch 7 after 3 failed launches: no such program"]


def test_a_launch_that_works_starts_the_count_again():
    node = Refusals()
    fail(node, FAILED_LAUNCHES - 1)
    node.launched(BATCH)
    fail(node, FAILED_LAUNCHES - 1)
    assert not node.current()


def test_the_last_node_that_could_run_a_batch_keeps_it():
    node = Refusals()
    fail(node, FAILED_LAUNCHES, other_node=False)
    assert not node.current()


def test_a_node_comes_back_to_a_batch_after_a_pause(monkeypatch):
    monkeypatch.setattr(refusals, "BATCH_PAUSE_S", 0)
    node = Refusals()
    fail(node, FAILED_LAUNCHES)
    assert not node.current()


def test_a_resumed_node_takes_everything_again_and_counts_afresh():
    node = Refusals()
    fail(node, FAILED_LAUNCHES)
    node.node_failed("too many open files")
    node.resume()
    fail(node, FAILED_LAUNCHES - 1)
    assert not node.current() and not node.problem


def test_a_node_that_can_launch_nothing_says_why_in_one_line():
    node = Refusals()
    node.node_failed("too many open files\nTry again.")
    assert node.problem == "cannot launch jobs: too many open files"
