"""The changes of an undo, on a real disk."""

import os
import tempfile
import time
from pathlib import Path

import pytest

from gpuqueue.files.records import Stamp
from gpuqueue.files.traces import Span
from gpuqueue.files.undoing import Action, Change
from gpuqueue.worker.files.setting_aside import Place, carry_out


def change(action, path, **details):
    found = os.lstat(path)
    return Change(action, 7, str(path), Span(0, time.time() + 60), Stamp(found.st_size, found.st_mtime_ns), **details)


def texts(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".gitignore")
    return {str(path.relative_to(folder)).replace(".gpuqueue/undone/7.1", "aside"): path.read_text() for path in files}


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "project").mkdir()
    return folder


def undo(folder, *changes):
    return carry_out(changes, {7: Place(str(folder), "7.1")})


@pytest.mark.parametrize(
    "action, details, expected",
    [
        (Action.MOVE, {}, {"aside/a": "oldnew"}),
        (Action.CUT, {"size": 3}, {"a": "old", "aside/a": "new"}),
        (Action.RESTORE, {"content": b"before"}, {"a": "before", "aside/a": "oldnew"}),
    ],
)
def test_a_change_keeps_every_byte_and_gives_the_same_when_it_is_made_twice(folder, action, details, expected):
    (folder / "a").write_text("oldnew")
    step = change(action, folder / "a", obstacle="needed", **details)
    for _ in range(2):
        outcome = undo(folder, step)
        assert (texts(folder), outcome.obstacles, outcome.moved[7].names) == (expected, {}, ["a"])


def test_a_file_that_someone_has_changed_since_is_left(folder):
    (folder / "a").write_text("mine")
    step = change(Action.MOVE, folder / "a")
    (folder / "a").write_text("someone's")
    assert not undo(folder, step).done and texts(folder) == {"a": "someone's"}


def test_nothing_is_moved_if_one_change_that_is_needed_cannot_be_made(folder):
    for name in "ab":
        (folder / name).write_text("mine")
    steps = change(Action.MOVE, folder / "a"), change(Action.CUT, folder / "b", obstacle="shared")
    (folder / "b").write_text("mine, theirs")
    assert undo(folder, *steps).obstacles == {7: ("shared", str(folder / "b"))}
    assert texts(folder) == {"a": "mine", "b": "mine, theirs"}


def test_a_folder_with_a_file_that_no_record_names_stays(folder):
    (folder / "out").mkdir()
    for name in ("theirs", "train.log"):
        (folder / "out" / name).write_text("x")
    undo(folder, change(Action.REMOVE_FOLDER, folder / "out", with_logs=True))
    assert set(texts(folder)) == {"out/theirs", "out/train.log"}


def test_what_an_earlier_job_of_the_same_id_left_aside_is_not_overwritten(folder):
    for text in ("first", "second"):
        (folder / "a").write_text(text)
        undo(folder, change(Action.MOVE, folder / "a"))
    assert sorted(texts(folder).values()) == ["first", "second"]


def test_a_file_on_another_disk_is_set_aside_on_that_disk(folder):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        (Path(other) / "a").write_text("large")
        outcome = undo(folder, change(Action.MOVE, Path(other) / "a"))
        assert (texts(Path(other)), outcome.moved[7].places) == (
            {"aside/a": "large"},
            [f"{other}/.gpuqueue/undone/7.1"],
        )
