"""How the workers of a job across nodes have other jobs stopped for it."""

import pytest

from gpuqueue.client import admin
from gpuqueue.model.nodes import Resumable
from gpuqueue.scheduling.preemption import Preemption
from gpuqueue.scheduling.snapshot import KeptRoom
from gpuqueue.store import gathering, nodes, preemptions
from tests.by_hand import ByHand, lines, submit


@pytest.fixture
def workers(lab):
    return [ByHand(lab.client, name) for name in "ab"]


@pytest.fixture
def decided(lab, workers):
    """A decision to stop one job on each node."""
    submit(lab, lines(2), resumable=True)
    stops = tuple(Resumable(worker.claims[job][0], job, 0) for worker in workers for job in [worker.start_next()])
    (urgent,), (a, b) = submit(lab, lines(1), nodes=2, priority=1), workers
    room = KeptRoom(a.node.id, ("GPU-a", "GPU-b"), tuple(stop.key for stop in stops), 2e9, (b.node.id,))
    return Preemption(a.ready()[urgent], stops, room, (a.placement, b.placement))


def agree(worker, decided):
    return preemptions.record(worker.store, decided, worker.node.id)


def stop_counts(workers):
    return [len(nodes.beat(worker.store, worker.node, worker.redis_run).stops) for worker in workers]


def test_no_job_is_stopped_until_the_worker_of_every_rank_has_agreed(workers, decided):
    a, b = workers
    assert not agree(a, decided) and not agree(a, decided) and stop_counts(workers) == [0, 0]
    assert agree(b, decided) and stop_counts(workers) == [1, 1]
    assert a.ready()[decided.waiting.head].kept == decided.room


@pytest.mark.parametrize("target", ["a", "b", "b:0"])
def test_no_job_is_stopped_if_the_room_of_any_rank_has_just_been_drained(workers, decided, target):
    a, b = workers
    agree(b, decided)
    admin.drain(a.store, target, "", None, False)
    assert not agree(a, decided) and stop_counts(workers) == [0, 0]


def test_no_job_is_stopped_for_one_that_is_gathering(workers, decided):
    a, b = workers
    agree(b, decided)
    assert gathering.begin(a.store, decided.waiting.name, decided.placements)
    assert not agree(a, decided) and stop_counts(workers) == [0, 0]
