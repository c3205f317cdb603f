"""What is taken for the last work of an attempt on a forgotten node."""

import time

import pytest

from gpuqueue.files.records import Stamp
from gpuqueue.files.traces import FileUse, Run, Span
from gpuqueue.files.unheard import Unheard, known_changes
from gpuqueue.worker.files.setting_aside import carry_out

THEN = Span(1, 1)


def named(folder, others, since_s=60):
    runs = [Run(2, {f"{folder}/{name}": use for name, use in others.items()}, 0)]
    unheard = Unheard(1, [str(folder)], Span(time.time() - since_s, time.time() + 60), known_changes(runs, ()))
    return [obstacle.path.removeprefix(f"{folder}/") for obstacle in carry_out([], {}, [unheard]).obstacles.values()]


def test_logs_code_and_the_files_of_other_jobs_are_not_its_work(tmp_path):
    for name in ("train.log", "fit.py", ".notes", "theirs.pt", "7.png"):
        (tmp_path / name).write_text("x")
    assert named(tmp_path, {"theirs.pt": FileUse(rewrote=THEN), "*.png": FileUse(rewrote=THEN)}) == []


def test_a_folder_that_a_restart_might_skip_is_named_unless_it_is_older(tmp_path):
    (tmp_path / "runs/3").mkdir(parents=True)
    assert (named(tmp_path, {}), named(tmp_path, {}, since_s=-10)) == (["runs/3"], [])


@pytest.mark.parametrize(("rows", "found"), [("old\ntheirs\n", []), ("old\ntheirs\nmine\n", ["table"])])
def test_a_shared_table_is_named_if_it_has_more_than_the_others_have_added(tmp_path, rows, found):
    (tmp_path / "table").write_text(rows)
    assert named(tmp_path, {"table": FileUse(added=THEN, added_bytes=7, old=Stamp(4))}) == found
