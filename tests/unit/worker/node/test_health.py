"""When a worker pauses a batch, a card or its whole node, and when it tries them again."""

import threading
from types import SimpleNamespace

import pytest

from gpuqueue.attempts.driver_errors import BY_CODE
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.jobs import Placement, Tally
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


def attempt(*indexes, batch=1, kind="", since=0):
    return SimpleNamespace(
        job_id=1,
        attempt=1,
        tally=Tally(),
        queue=SimpleNamespace(batch=batch),
        spec=SimpleNamespace(kind=kind),
        claim=SimpleNamespace(since=since),
        placement=Placement("a", "a", devices=indexes, uuids=tuple(GPUS[index].uuid for index in indexes)),
    )


def with_failures(failing, times=3):
    health = CardHealth("a")
    for _ in range(times):
        health.failed(failing, "CUDA error", is_moved=False)
    return health


def unavailable(health):
    health.excuse_if_all_fail(GPUS)
    return [gpu.index for gpu in GPUS if health.with_health(gpu).problem]


@pytest.mark.parametrize(("times", "pause_s"), [(3, 30), (4, 60), (20, 600)])
def test_a_card_that_fails_jobs_for_good_is_paused_for_longer_each_time(clock, times, pause_s):
    health = with_failures(attempt(0), times)
    clock.now += pause_s - 1
    assert unavailable(health) == [0]
    clock.now += 1
    assert unavailable(health) == []


@pytest.mark.parametrize(("batch", "kind", "closed"), [(1, "other", [0]), (2, "k", [0]), (2, "other", [])])
def test_it_stays_closed_if_a_job_like_those_runs_on_another_card(clock, batch, kind, closed):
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
    health.failed(attempt(1), "CUDA error", is_moved=False)
    assert unavailable(health) == [0]
    health.failed(attempt(2), "CUDA error", is_moved=False)
    assert unavailable(health) == []
