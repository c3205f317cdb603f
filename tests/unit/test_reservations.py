"""A worker's attempts on one simulated card. However they grow, no memory is promised to two of them."""

from dataclasses import replace

import pytest

from gpuqueue.attempts.live import LiveAttempt, Running
from gpuqueue.devices.simulated import Simulated
from gpuqueue.errors import GpuqueueError
from gpuqueue.memory.estimates import Estimate
from gpuqueue.memory.meter import Meter
from gpuqueue.model.gpus import Claim
from gpuqueue.model.jobs import Placement, Queue, Request, Spec, Tally
from gpuqueue.worker.node import inventory
from gpuqueue.worker.node.inventory import Inventory
from gpuqueue.worker.running.attempts import LiveAttempts

CARD_MIB = 20000


class Card:
    def __init__(self, folder):
        self.inventory = Inventory(Simulated(folder, [CARD_MIB]), [0], lambda: None)
        self.inventory.look()
        self.uuids = tuple(self.inventory.gpus)
        self.live = LiveAttempts(None, self.inventory, None, None)

    def start(self, key, mib, **fields):
        claim = Claim(key, "u", mib)
        assert self.inventory.reserve(claim, self.uuids, lambda _: claim, lambda: True)
        queue, place = Queue(1, Request("u"), kind="k"), Placement("a", "a", uuids=self.uuids)
        attempt = LiveAttempt(key, 1, "", 1, 0, queue, Spec("", ""), Tally(), (place,), claim, card_mib=CARD_MIB)
        self.live.add(replace(attempt, state=Running(), **fields))

    def sample(self):
        self.inventory.look()
        for attempt in self.live.under_way():
            self.live.apply(attempt.key, self.inventory.sample(attempt.key, self.uuids))

    @property
    def promised(self):
        return [claim.reserved_mib for claim in self.inventory.reservations.ledger.claims(self.uuids[0])]


@pytest.fixture
def card(tmp_path):
    card = Card(tmp_path)
    yield card
    card.inventory.monitor.close()
    for attempt in card.live:
        card.inventory.release(attempt.key, card.uuids)


def test_jobs_that_grow_at_one_moment_do_not_each_get_the_same_room(card):
    for key in "abc":
        card.start(key, 6000, meter=Meter(peak_mib=9000, sure_mib=9000))
    card.sample()
    assert card.promised == [8000, 6000, 6000]


def test_news_of_a_kind_raises_its_jobs_only_into_the_room_that_is_left(card):
    for key in "ab":
        card.start(key, 6000)
    card.sample()
    card.start("c", 6000)
    card.live.tell_estimate("k", Estimate((9000,)))
    assert card.promised == [8000, 6000, 6000]


def test_a_reservation_does_not_grow_into_what_another_worker_has_just_promised(card):
    card.start("a", 6000)
    card.sample()
    entry = card.inventory.reservations.ledger.add(card.uuids[0], Claim("theirs", "u", 12000, since=1))
    granted = card.inventory.resize(replace(card.live["a"].claim, reserved_mib=15000))
    assert (granted.reserved_mib, card.promised) == (8000, [8000, 12000])
    entry.release()


def test_while_another_holds_the_lock_a_reservation_can_shrink_but_not_grow(card):
    card.start("a", 6000)
    claim = card.live["a"].claim
    with card.inventory.reservations.ledger.locked(card.uuids):
        granted = [card.inventory.resize(replace(claim, reserved_mib=mib, util=30)) for mib in (9000, 5000)]
    assert [(one.reserved_mib, one.util) for one in granted] == [(6000, 30), (5000, 30)]


def test_a_busy_lock_puts_off_a_start_and_is_an_error_only_if_it_stays_busy(card, monkeypatch):
    monkeypatch.setattr(inventory, "LOCK_WAIT_S", 0.01)
    monkeypatch.setattr(inventory, "LOCK_TIMEOUT_S", 0.015)
    claim = Claim("a", "u", 6000)
    with card.inventory.reservations.ledger.locked(card.uuids):
        assert card.inventory.reserve(claim, card.uuids, lambda _: claim, lambda: True) is None
        with pytest.raises(GpuqueueError, match="lslocks"):
            card.start("a", 6000)
    card.start("a", 6000)


def test_a_job_that_met_a_busy_lock_grows_at_its_next_sample(card):
    card.start("a", 6000, meter=Meter(peak_mib=8000, sure_mib=8000))
    with card.inventory.reservations.ledger.locked(card.uuids):
        card.sample()
    assert (card.live["a"].claim.reserved_mib, card.promised) == (6000, [6000])
    card.sample()
    assert card.promised == [10000]
