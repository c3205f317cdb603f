"""A board whose GPU and host share 128 GiB, of which about 120 can be promised."""

from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest

from gpuqueue.devices import machine, unified
from gpuqueue.devices.ledger import LedgerBusy
from gpuqueue.devices.simulated import Simulated
from gpuqueue.local.pick import Picker
from gpuqueue.model.gpus import Claim
from gpuqueue.model.resources import Resources
from gpuqueue.scheduling.reasons import Reasons
from gpuqueue.worker.node import host, inventory
from tests.unit.scheduling.world import GIB, gpu, jobs, measured, node, snapshot, starts

EMPTY = node(gpu(128, free_mib=120 * GIB, unified=True), ram_mib=128 * GIB, free_ram_mib=120 * GIB)


def ram(gib):
    return Resources(ram_mib=gib * GIB)


class Board(Simulated):
    def read(self, index):
        total_mib, used_mib, free_mib = unified.memory([])
        return replace(super().read(index), total_mib=total_mib, used_mib=used_mib, free_mib=free_mib, unified=True)


@pytest.fixture
def worker(tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=128 << 30, available=124 << 30))
    monkeypatch.setattr(host, "_groups", lambda: SimpleNamespace(memory=list))
    worker = inventory.Inventory(Board(tmp_path, [1]), [0], lambda: None)
    worker.look()
    yield worker
    worker.monitor.close()
    worker.release("job", ())


def start(worker, claim):
    """Return the GiB of room on the GPU, and of free host memory, once the claim is made."""
    assert worker.reserve(claim, list(worker.gpus) if claim.reserved_mib else [], lambda _: claim, lambda: True)
    worker.look()
    (card,) = worker.gpus.values()
    free_mib = host.with_free_resources(EMPTY, worker.host_claims, []).free["ram_mib"]
    return round(card.room_mib / GIB), round(free_mib / GIB)


@pytest.mark.parametrize(
    ("claim", "left_gib"),
    [
        (Claim("job", "u", 80 * GIB), (40, 40)),
        (Claim("job", "u", 0, resources=ram(80)), (40, 40)),
        (Claim("job", "u", 50 * GIB, resources=ram(30)), (40, 40)),
        (Claim("job", "u", 120 * GIB, whole=True), (0, 1)),
    ],
    ids=["GPU", "host", "both", "whole GPU"],
)
def test_a_promise_of_either_sort_is_taken_once_from_both(worker, claim, left_gib):
    assert start(worker, claim) == left_gib


def test_a_pick_keeps_off_promised_host_memory(worker, monkeypatch):
    monkeypatch.setattr(machine, "_source", lambda: worker.source)
    start(worker, Claim("job", "u", 0, resources=ram(80)))
    assert [round(card.room_mib / GIB) for card in Picker().offers()] == [40]


def test_host_memory_is_promised_under_the_gpus_lock(worker, monkeypatch):
    monkeypatch.setattr(inventory, "LOCK_TIMEOUT_S", 0)
    with worker.reservations.ledger.locked(worker.gpus), pytest.raises(LedgerBusy):
        start(worker, Claim("job", "u", 0, resources=ram(80)))


@pytest.mark.parametrize("gpu_first", [True, False])
@pytest.mark.parametrize(("gib", "count"), [(80, 1), (50, 2)])
def test_one_round_does_not_promise_the_memory_twice(gpu_first, gib, count):
    model = jobs(1, gib, priority=int(gpu_first))
    loader = jobs(2, 1, batch=2, gpus=0, resources=ram(gib), priority=int(not gpu_first))
    assert len(starts(EMPTY, model, loader)) == count


def test_a_jobs_gpu_memory_and_host_memory_must_fit_together():
    too_large = jobs(1, 80, resources=ram(80))
    assert not starts(EMPTY, too_large)
    assert Reasons(snapshot(EMPTY, too_large)).why(too_large) == "needs 160.0 GiB; the largest GPU has 128.0 GiB"
    assert len(starts(EMPTY, jobs(1, 25, count=4, resources=ram(25)))) == 2
    assert len(starts(EMPTY, jobs(1, measured(24, ram_mib=25 * GIB), count=4))) == 2
