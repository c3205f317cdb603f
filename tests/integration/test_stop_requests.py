"""How a requeue and a pre-emption are recorded in Redis."""

import time
from dataclasses import replace

import pytest

from gpuqueue.errors import GpuqueueError
from gpuqueue.model.nodes import Resumable
from gpuqueue.scheduling.preemption import Preemption
from gpuqueue.scheduling.snapshot import KeptRoom
from gpuqueue.store import nodes, preemptions
from tests.by_hand import ByHand, lines, submit


def record(worker, preemption):
    return preemptions.record(worker.store, preemption, worker.node.id)


def stops(worker):
    return nodes.beat(worker.store, worker.node, worker.redis_run).stops


def test_a_requeue_is_for_one_attempt_only(lab):
    worker, (job,) = ByHand(lab.client), submit(lab, lines(1))
    worker.start_next()
    lab.client.requeue(job)
    assert [stop.reason for stop in stops(worker).values()] == ["requeue"]
    worker.finish(job, "queued")
    assert worker.start_next() == job and not stops(worker)


def test_one_job_gets_one_preemption_and_its_room_lasts_until_it_starts(lab):
    worker, (first, second) = ByHand(lab.client), submit(lab, lines(2), resumable=True)
    worker.start_next(), worker.start_next()
    urgent, behind = submit(lab, lines(2), priority=1)

    def stopping(job):
        key = worker.claims[job][0]
        room = KeptRoom(worker.node.id, ("GPU-a",), (key,), time.time() + 600)
        return Preemption(worker.ready()[urgent], (Resumable(key, job, 0),), room, (worker.placement,))

    one = stopping(first)
    assert not record(worker, replace(one, stops=(*one.stops, Resumable("ended", second, 0))))
    assert not stops(worker)
    assert record(worker, one) and not record(worker, stopping(second))
    assert list(stops(worker)) == [one.stops[0].key]
    worker.finish(first, "queued")
    assert worker.ready()[first].gave_way and worker.ready()[urgent].kept == one.room
    worker.claim(worker.ready()[urgent])
    assert worker.ready()[behind].kept is None


def test_a_cancel_replaces_a_requeue_and_not_the_reverse(lab):
    worker, (job,) = ByHand(lab.client), submit(lab, lines(1))
    worker.start_next()
    lab.client.requeue(job)
    lab.client.cancel(job)
    with pytest.raises(GpuqueueError, match="is in the state running"):
        lab.client.requeue(job)
    assert [stop.reason for stop in stops(worker).values()] == ["cancel"]
    worker.finish(job, "queued")
    assert lab.client.job(job).state == "cancelled"
