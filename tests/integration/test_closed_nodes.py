"""A node that closes between a worker's decision and the step in Redis that carries it out."""

import pytest

from gpuqueue.client import admin
from gpuqueue.model.nodes import Resumable
from gpuqueue.scheduling.preemption import Preemption
from gpuqueue.scheduling.snapshot import KeptRoom
from gpuqueue.store import attempts, gathering, nodes, preemptions
from tests.by_hand import ByHand, lines, submit


def record(worker, preemption):
    return preemptions.record(worker.store, preemption, worker.node.id)


def drain(target, at=None):
    return lambda worker: admin.drain(worker.store, target, "", at, False)


def leave_for_good(worker):
    nodes.beat(worker.store, worker.node, worker.redis_run, leaving=True)
    assert nodes.forget(worker.store, worker.node.id)


@pytest.mark.parametrize(
    ("change", "outcome"),
    [
        (drain("a"), "closed"),
        (drain("a:0"), "closed"),
        (drain("a", "30m"), "closed"),
        (leave_for_good, "closed"),
        (drain("a", "2h"), "claimed"),
    ],
    ids=["node", "GPU", "before its end", "forgotten", "after its end"],
)
def test_the_last_rank_checks_the_nodes_that_were_ready_before_it(lab, change, outcome):
    a, b = (ByHand(lab.client, name) for name in "ab")
    (job,) = submit(lab, lines(1), nodes=2, time_limit="1h")
    waiting = a.ready()[job]
    assert gathering.begin(a.store, waiting.name, [a.placement, b.placement])

    def answer(worker):
        key = nodes.beat(worker.store, worker.node, worker.redis_run).call.key
        return attempts.claim(worker.store, waiting, key, worker.placement, worker.redis_run, None, None).outcome

    assert answer(a) == "gathering"
    change(a)
    assert answer(b) == outcome
    assert a.states([job]) == ["running" if outcome == "claimed" else "queued"]


@pytest.mark.parametrize("target", ["a", "a:0"])
def test_no_job_gives_way_for_room_that_has_just_been_drained(lab, target):
    worker, (victim,) = ByHand(lab.client), submit(lab, lines(1), resumable=True)
    worker.start_next()
    (urgent,), key = submit(lab, lines(1), priority=1), worker.claims[victim][0]
    room = KeptRoom(worker.node.id, worker.placement.uuids, (key,), until=2e9)
    decided = Preemption(worker.ready()[urgent], (Resumable(key, victim, 0),), room, (worker.placement,))
    drain(target)(worker)
    assert not record(worker, decided)
    admin.resume(worker.store, target, False)
    assert record(worker, decided)
