"""Calls on a user's paths, any of which may hang."""

import threading
from unittest.mock import Mock

import pytest

from gpuqueue.worker.node import lookups
from gpuqueue.worker.node.lookups import Lookups


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    """On a busy machine, a quick call must not pass for one that hangs."""
    monkeypatch.setattr(lookups, "WAIT_S", 30)


@pytest.mark.parametrize(("keep_s", "calls"), [(3600, 1), (0, 2)])
def test_an_answer_is_reused_until_it_is_out_of_date(keep_s, calls):
    paths, call = Lookups(keep_s, Mock()), Mock(return_value="there")
    for _ in range(2):
        paths.ask({"/home": call})
    assert (paths.answer("/home").result(), call.call_count) == ("there", calls)


def test_an_error_is_not_reused():
    paths, call = Lookups(3600, Mock()), Mock(side_effect=[FileNotFoundError(), "there"])
    paths.ask({"/home": call})
    assert isinstance(paths.answer("/home").exception(), FileNotFoundError)
    paths.ask({"/home": call})
    assert paths.answer("/home").result() == "there"


def test_a_call_that_hangs_is_made_once_and_its_late_answer_is_announced(monkeypatch):
    monkeypatch.setattr(lookups, "WAIT_S", 0)
    mount_answers, announced = threading.Event(), threading.Event()
    paths, call = Lookups(0, announced.set), Mock(side_effect=lambda: mount_answers.wait(30))
    for _ in range(2):
        paths.ask({"/nfs": call})
    assert (paths.answer("/nfs"), paths.unanswered()) == (None, ["/nfs"])
    mount_answers.set()
    assert announced.wait(30)
    assert (paths.answer("/nfs").result(), paths.unanswered(), call.call_count) == (True, [], 1)
