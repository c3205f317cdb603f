import signal
from subprocess import CalledProcessError
from unittest.mock import Mock

import pytest

from gpuqueue.worker.files import undoing


@pytest.mark.parametrize(("status", "is_a_bug"), [(-signal.SIGTERM, False), (1, True)])
def test_an_undo_whose_process_dies_is_tried_again_and_only_a_bug_logs_a_traceback(
    monkeypatch, caplog, status, is_a_bug
):
    monkeypatch.setattr(undoing, "SLOWEST_POLL_S", 0)
    undo = Mock(number=3, **{"step.side_effect": [CalledProcessError(status, "mover"), True]})
    undoing.Undoing(None, None, None, "")._carry_through(undo)
    assert undo.step.call_count == 2 and not undo.give_up.called
    assert "batch 3" in caplog.text and ("Traceback" in caplog.text) == is_a_bug
