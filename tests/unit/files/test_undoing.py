"""What an undo sets aside, what it leaves, and when there is no clean start."""

import pytest

from gpuqueue.files import undoing
from gpuqueue.files.records import ABSENT
from tests.unit.files.uses import ROOT, run

CASES = {
    "a new file": ([(10, "write", "a")], [], {"a": "move"}, None),
    "a new folder, after its files": (
        [(9, "mkdir", "d"), (10, "write", "d/a")],
        [],
        {"d/a": "move", "d": "remove folder"},
        None,
    ),
    "rows of an older table": ([(10, "append", "t", 0, 5)], [], {"t": "cut"}, None),
    "a log": ([(10, "write", "a.log"), (10, "write", "output.txt")], [], {}, None),
    "a file in /tmp": ([(10, "write", "/tmp/a")], [], {}, None),
    "a file elsewhere": ([(10, "write", "/scratch/a")], [], {}, None),
    "rows elsewhere": ([(10, "append", "/scratch/t", 0, 5)], [], {"/scratch/t": "cut"}, None),
    "a download that another job has come to count on": (
        [(8, "miss", "d"), (9, "mkdir", "d"), (10, "write", "d/a"), (11, "write", "d/b"), (12, "read", "d/a")],
        [(20, "look", "d")],
        {},
        None,
    ),
    "an older output that is too large to bring back": ([(10, "write", "a", 1, 10**9)], [], {}, None),
    "a file that another job has read": ([(10, "write", "a")], [(20, "read", "a")], {}, None),
    "a file that another job has replaced": ([(10, "write", "a")], [(20, "write", "a", 1, 5)], {}, None),
    "a folder that another job writes in": (
        [(9, "mkdir", "d"), (10, "write", "d/a")],
        [(20, "write", "d/b")],
        {"d/a": "move"},
        None,
    ),
    "rows after another job's": ([(10, "append", "t", 0, 5)], [(5, "append", "t")], {"t": "cut"}, None),
    "rows before another job's": ([(10, "append", "t")], [(20, "append", "t", 0, 5)], {}, undoing.SHARED_TABLE),
    "an input that is gone": ([(5, "read", "a"), (10, "write", "a", 1, 10**9)], [], {}, undoing.REPLACED_INPUT),
}


@pytest.mark.parametrize("steps, others, changes, obstacle", CASES.values(), ids=CASES)
def test_the_plan_for_one_attempt(steps, others, changes, obstacle):
    plan = undoing.plan([run(1, *steps)], [run(2, *others)], [f"{ROOT}/output.txt"])
    assert [(one.path.removeprefix(f"{ROOT}/"), one.action) for one in plan.changes] == list(changes.items())
    assert [why for why, _ in plan.obstacles.values()] == [obstacle] * bool(obstacle)


def test_jobs_that_share_a_table_are_undone_together():
    plan = undoing.plan([run(1, (10, "append", "t", 0, 7)), run(2, (20, "append", "t", 0, 12))], [])
    assert [(one.action, one.size, max(one.added_bytes)) for one in plan.changes] == [("cut", 7, 10)]
    assert not plan.obstacles


@pytest.mark.parametrize(("writer", "reader", "blocked"), [(1, 2, []), (2, 1, [1])])
def test_a_large_file_that_cannot_be_put_back_is_needed_only_by_readers_above_its_writer(writer, reader, blocked):
    plan = undoing.plan([run(writer, (10, "write", "a", 1, 10**9)), run(reader, (5, "read", "a"))], [])
    assert list(plan.obstacles) == blocked


def test_a_small_file_that_a_job_has_rewritten_and_then_deleted_is_not_taken_for_edited():
    attempt = run(1, (10, "write", "a", 1, 3), (20, "delete", "a", 0, 5))
    use = attempt.uses[f"{ROOT}/a"]
    use.old_bytes, use.left = b"old", ABSENT
    assert [(one.action, one.stamp) for one in undoing.plan([attempt], []).changes] == [("restore", ABSENT)]
