"""When a worker pauses a batch, a card or its whole node, and when it tries them again."""

import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest

from gpuqueue.attempts.driver_errors import BY_CODE
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.jobs import Placement, Queue, Request, Tally
from gpuqueue.scheduling.fit import gpu_mismatch
from gpuqueue.scheduling.need import need_of
from gpuqueue.scheduling.snapshot import Waiting
from gpuqueue.worker.node import cards, driver
from gpuqueue.worker.node.cards import CardHealth
from gpuqueue.worker.node.driver import DriverHealth

NOT_READY, MPS_DOWN = BY_CODE[802], BY_CODE[805]
GPUS = [Gpu(index, f"GPU-{index}") for index in range(3)]


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0, time=lambda: clock.now)
    for module in (cards, driver):
        monkeypatch.setattr(module, "time", clock)
    return clock


class Driver(DriverHealth):
    def __init__(self):
        self._answered = threading.Event()
        super().__init__(lambda: self._code, self._answered.set)

    def answers(self, code):
        self._code = code
        self._answered.clear()
        self.check_soon()
        self.follow()
        assert self._answered.wait(30)
        self.follow()


def test_a_node_whose_check_fails_pauses_until_it_passes_and_blames_no_batch(clock):
    node = Driver()
    node.failed(1, NOT_READY)
    node.answers(802)
    node.failed(2, NOT_READY)
    assert "CUDA error 802" in node.problem
    node.answers(0)
    assert not (node.problem or node.refusals() or node.blames(1, clock.now) or node.blames(2, clock.now))


def test_a_batch_that_fails_on_a_sound_driver_is_blamed_only_for_later_attempts(clock):
    node = Driver()
    node.failed(1, NOT_READY)
    assert list(node.refusals()) == ["batch:1"] and not node.problem
    clock.now += 1
    node.answers(0)
    assert not node.refusals() and node.blames(1, clock.now) and not node.blames(1, clock.now - 1)
    clock.now += driver.BLAMED_S
    node.answers(0)
    assert not node.blames(1, clock.now)


@pytest.mark.parametrize(("error", "answer"), [(NOT_READY, None), (MPS_DOWN, 0)])
def test_where_the_check_cannot_tell_the_pauses_double_and_then_end(clock, error, answer):
    node, lengths = Driver(), []
    while not node.blames(1, clock.now):
        node.failed(1, error)
        node.failed(1, error)  # another job that had started with it
        node.answers(answer)
        began = clock.now
        while node.refusals():
            clock.now += 1
        lengths.append(clock.now - began)
    assert lengths == [15, 30, 60, 120, 240, 480, 960]


def test_several_paused_batches_pause_the_node_until_a_later_job_gets_gpu_memory(clock):
    node = Driver()
    for batch in range(3):
        node.failed(batch, NOT_READY)
    node.served(since=clock.now - 1)
    assert "CUDA error 802" in node.problem
    node.served(since=clock.now + 1)
    assert not node.problem and not node.refusals()


def attempt(*indexes, batch=1, kind="", user="ann"):
    """An attempt that begins now."""
    return SimpleNamespace(
        job_id=1,
        attempt=1,
        tally=Tally(),
        queue=SimpleNamespace(batch=batch),
        spec=SimpleNamespace(kind=kind),
        claim=SimpleNamespace(since=cards.time.time(), user=user),
        placement=Placement("a", "a", devices=indexes, uuids=tuple(GPUS[index].uuid for index in indexes)),
    )


def fail(health, failing, has_other_card=True):
    health.failed(failing, "CUDA error", is_moved=False, has_other_card=has_other_card)


def with_failures(failing, times=3):
    health = CardHealth("a")
    for _ in range(times):
        fail(health, failing)
    return health


def unavailable(health):
    health.excuse_if_all_fail(GPUS)
    return [gpu.index for gpu in GPUS if health.with_health(gpu).problem]


def takes(health, batch=1, kind=""):
    """Whether the scheduler would give such a job the first card."""
    waiting = Waiting(Queue(batch, Request("ann", mem_mib=1)), head_kind=kind)
    return not gpu_mismatch(need_of(waiting, 9, [9]), health.with_health(replace(GPUS[0], total_mib=9)))


def waits_s(clock, jobs, has_other_card):
    """How long each of these jobs waits for the first card, on which it then fails."""
    health, waits = CardHealth("a"), []
    for batch, kind, user in jobs:
        began = clock.now
        while not takes(health, batch, kind):
            clock.now += 30
        waits.append(clock.now - began)
        fail(health, attempt(0, batch=batch, kind=kind, user=user), has_other_card)
    return waits


SWEEPS = {
    "one batch": [(1, f"k{number}", "ann") for number in range(10)],
    "one kind": [(number, "k", "ann") for number in range(10)],
    "unlike": [(number, f"k{number}", "ann") for number in range(10)],
}


@pytest.mark.parametrize("sweep", SWEEPS)
@pytest.mark.parametrize(("has_other_card", "last"), [(True, 600), (False, 0)])
def test_a_cards_pauses_double_and_end_only_where_nothing_else_can_settle_it(clock, sweep, has_other_card, last):
    assert waits_s(clock, SWEEPS[sweep], has_other_card) == [0, 0, 0, 30, 60, 120, 240, 480, last, last]


def test_the_only_card_goes_on_pausing_while_it_fails_several_users(clock):
    assert waits_s(clock, [(number, "", f"user{number}") for number in range(10)], False)[-1] == 600


def test_jobs_that_started_together_do_not_lengthen_the_pause(clock):
    together = attempt(0)
    clock.now += 1
    health = with_failures(together, 12)
    clock.now += cards.FIRST_PAUSE_S
    assert takes(health)


def test_a_pause_holds_only_for_like_jobs_until_several_programs_have_failed():
    health = with_failures(attempt(0, kind="k"))
    assert [takes(health, 1, "other"), takes(health, 2, "k"), takes(health, 2, "other")] == [False, False, True]
    fail(health, attempt(0, batch=2, kind="second"))
    assert takes(health, 9, "other")
    fail(health, attempt(0, batch=3, kind="third"))
    assert not takes(health, 9, "other")


def test_jobs_that_fail_where_another_program_starts_pause_the_only_card_no_more(clock):
    health = with_failures(attempt(0, kind="k"))
    clock.now += 1
    health.started_up(attempt(0, batch=2, kind="good"))
    for _ in range(5):
        fail(health, attempt(0, kind="k"), has_other_card=False)
    assert unavailable(health) == []


@pytest.mark.parametrize(("batch", "kind", "closed"), [(1, "other", []), (2, "k", [0]), (2, "other", [])])
def test_it_stays_closed_if_a_job_of_their_kind_runs_on_another_card(clock, batch, kind, closed):
    health = with_failures(attempt(0, kind="k"))
    health.started_up(attempt(1, batch=batch, kind=kind))
    clock.now += cards.LONGEST_PAUSE_S
    assert unavailable(health) == closed


def test_jobs_with_several_cards_pause_them_but_close_none(clock):
    health = with_failures(attempt(0, 1))
    health.started_up(attempt(2))
    assert unavailable(health) == [0, 1]
    clock.now += cards.FIRST_PAUSE_S
    assert unavailable(health) == []


def test_a_program_that_fails_on_every_card_pauses_none():
    health = with_failures(attempt(0))
    fail(health, attempt(1))
    assert unavailable(health) == [0]
    fail(health, attempt(2))
    assert unavailable(health) == []
