"""An undo of files that other jobs have changed too, before it or while it is made."""

import os
import shutil
from dataclasses import replace

import pytest

from gpuqueue.files import undoing
from gpuqueue.files.records import Stamp
from gpuqueue.files.traces import FileUse, Run, Span
from gpuqueue.worker.files.setting_aside import Place, carry_out


def stamp(path):
    return Stamp(path.stat().st_size, path.stat().st_mtime_ns)


@pytest.fixture
def table(tmp_path):
    (path := tmp_path / "table.txt").write_text("old\n")
    os.utime(path, (1, 1))
    return path


def add_row(job, table, replaces=False):
    """Add a row as that job would, by appending or by writing the whole file, and return the job's run."""
    old, old_text, span = stamp(table), table.read_text(), Span(job, job)
    table.write_text(f"{old_text}{job}\n")
    os.utime(table, (job + 1, job + 1))
    how = {"rewrote": span, "old_bytes": old_text.encode()} if replaces else {"added": span, "added_bytes": 2}
    return Run(job, {str(table): FileUse(old=old, left=stamp(table), found=span, read=span, **how)}, job, job + 1)


def undo(run, folder):
    return carry_out(undoing.plan([run], []).changes, {run.id: Place(str(folder), f"{run.id}.1")})


@pytest.mark.parametrize("replaces", [False, True], ids=["appended", "replaced"])
def test_one_undo_leaves_a_file_so_that_the_job_before_can_be_undone_too(table, tmp_path, replaces):
    first, second = add_row(1, table, replaces), add_row(2, table, replaces)
    assert [undo(run, tmp_path).obstacles for run in (second, first)] == [{}, {}]
    assert table.read_text() == "old\n"


def test_a_row_that_another_job_adds_during_a_cut_stays_in_the_table(table, tmp_path, monkeypatch):
    run = add_row(1, table)
    monkeypatch.setattr(os, "fsync", lambda _: add_row(2, table))
    assert list(undo(run, tmp_path).obstacles) == [1]
    assert table.read_text() == "old\n1\n2\n"


def test_an_undo_that_was_held_up_leaves_the_files_that_were_written_meanwhile(tmp_path, monkeypatch):
    first, second = tmp_path / "b.bin", tmp_path / "a.bin"
    for path in (first, second):
        path.write_text("half")
    run = Run(1, {str(path): FileUse(rewrote=Span(1, 1), left=stamp(path)) for path in (first, second)}, 1, 2)
    monkeypatch.setattr(shutil, "move", lambda *paths: (os.rename(*paths), second.write_text("the next attempt's")))
    undo(run, tmp_path)
    assert [path.name for path in tmp_path.glob(".gpuqueue/undone/1.1/*")] == [first.name]


def test_a_cut_that_was_held_up_leaves_the_rows_set_aside_under_their_own_name(table, tmp_path, monkeypatch):
    run = add_row(1, table)

    def take_over(_):
        monkeypatch.undo()
        undo(run, tmp_path)
        add_row(2, table)

    monkeypatch.setattr(os, "fsync", take_over)
    undo(run, tmp_path)
    aside = {path.name: path.read_text() for path in tmp_path.glob(".gpuqueue/undone/1.1/*")}
    assert (table.read_text(), aside) == ("old\n2\n", {"table.txt": "1\n"})


def test_jobs_are_undone_together_although_the_last_to_write_was_not_the_last_to_end(table, tmp_path):
    runs = [replace(add_row(1, table), ended_at=9), add_row(2, table)]
    outcome = carry_out(undoing.plan(runs, []).changes, {job: Place(str(tmp_path), f"{job}.1") for job in (1, 2)})
    assert (outcome.obstacles, table.read_text()) == ({}, "old\n")
