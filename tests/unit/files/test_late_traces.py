"""A trace that arrives after an undo, as from a worker that was down, is checked against what was undone."""

import pytest

from gpuqueue.files import conflicts
from gpuqueue.files.history import History, old_versions
from gpuqueue.files.traces import FileUse, Run, Span, Undone

MODEL = "/project/best.bin"


@pytest.mark.parametrize(("read_back_at", "must_run_again"), [(11, []), (30, [1])], ids=["before", "after"])
def test_a_job_that_read_back_its_file_once_an_undone_job_had_replaced_it_runs_again(read_back_at, must_run_again):
    undone = Run(2, {MODEL: FileUse(rewrote=Span(20, 20), last_began=20)}, started_at=0, ended_at=35)
    saved_and_read = FileUse(rewrote=Span(10, 10), last_began=10, reread=Span(read_back_at, read_back_at + 1))
    history = History([Run(1, {MODEL: saved_and_read}, started_at=0, ended_at=35)])
    history.replace(2, None, old_versions(undone, Undone(at=40)))
    assert [conflict.job for conflict in conflicts.of_job(history, 1)] == must_run_again
