"""Which jobs have seen a file otherwise than under bash."""

import sys

import pytest

from gpuqueue.files import conflicts
from gpuqueue.files.history import History
from gpuqueue.files.traces import OPEN
from tests.unit.files.uses import run


def wrong(*runs):
    history = History(runs)
    found = [conflict for one in runs for conflict in conflicts.of_job(history, one.id)]
    return sorted({conflict.job for conflict in (*found, *conflicts.in_final_files(history))})


CASES = {
    "missed before it was written": ([(20, "write", "a", 1)], [(10, "miss", "a")], [2]),
    "read before it was replaced": ([(20, "write", "a", 1, 5)], [(10, "read", "a")], [2]),
    "read after it was written": ([(10, "write", "a", 1)], [(20, "read", "a")], []),
    "read after a later job replaced it": ([(20, "read", "a")], [(10, "write", "a", 2, 5)], [1]),
    "read before a later job replaced it": ([(10, "read", "a")], [(20, "write", "a", 2, 5)], []),
    "a large file may still be being read": ([(10, "read", "a", 10**7)], [(20, "write", "a", 2, 10**7)], [1]),
    "read back after another wrote it": ([(10, "write", "a", 1), (30, "read", "a")], [(20, "write", "a", 2, 5)], [1]),
    "the wrong writer last": ([(20, "write", "a", 1, 5)], [(10, "write", "a", 2)], [2]),
    "the right writer last": ([(10, "write", "a", 1)], [(20, "write", "a", 2, 5)], []),
    "listed too early": ([(20, "write", "d/a", 1)], [(10, "list", "d")], [2]),
    "listed too late": ([(20, "list", "d")], [(10, "write", "d/a", 1)], [1]),
    "a folder that was missed": ([(20, "mkdir", "d")], [(10, "miss", "d")], [2]),
    "rows that an earlier job has wiped": ([(20, "write", "t", 1, 5)], [(10, "append", "t")], [2]),
    "a table read before its rows": ([(20, "append", "t", 0, 5)], [(10, "read", "t")], [2]),
    "a cache with other bytes": (
        [(1, "miss", "a"), (10, "write", "a", 1)],
        [(2, "miss", "a"), (20, "write", "a", 2, 5)],
        [2],
    ),
    "appends": ([(20, "append", "t", 0, 5)], [(5, "miss", "t"), (10, "append", "t")], []),
    "a log": ([(20, "write", "a.log", 1, 5)], [(10, "write", "a.log", 2)], []),
    "a lock": ([(20, "write", "a.lock", 1)], [(10, "miss", "a.lock")], []),
    "bytecode": ([(20, "write", "__pycache__/a.pyc", 1)], [(10, "miss", "__pycache__/a.pyc")], []),
    "git's index": ([(20, "write", ".git/index", 1, 5)], [(10, "read", ".git/index")], []),
    "a file outside the watched folders": ([(20, "write", "/other/a", 1, 5)], [(10, "write", "/other/a", 2)], []),
    "a cache that both made": (
        [(1, "miss", "a"), (20, "write", "a", 7, 5)],
        [(2, "miss", "a"), (10, "write", "a", 7)],
        [],
    ),
    "a cache that a later job made": ([(20, "read", "a")], [(5, "miss", "a"), (10, "write", "a", 7)], []),
    "a cache that was waited for": (
        [(1, "miss", "a"), (10, "write", "a", 7)],
        [(5, "miss", "a"), (20, "read", "a")],
        [],
    ),
    "a folder that both need": ([(1, "miss", "d"), (10, "mkdir", "d")], [(2, "miss", "d"), (11, "look", "d")], []),
    "a listing to pick a number": ([(20, "mkdir", "d/1")], [(10, "list", "d"), (30, "mkdir", "d/2")], []),
    "a listing of code": ([(20, "write", "d/a", 1)], [(10, "list", "d"), (11, "read", "d/m.py")], []),
    "one number picked twice": (
        [(1, "list", "d"), (2, "mkdir", "d/v0"), (10, "write", "d/v0/a", 1)],
        [(1, "list", "d"), (20, "write", "d/v0/a", 2, 5)],
        [1, 2],
    ),
}


@pytest.mark.parametrize("first, second, expected", CASES.values(), ids=CASES)
def test_two_jobs_side_by_side(first, second, expected):
    assert wrong(run(1, *first), run(2, *second)) == expected


def test_a_job_that_has_failed_while_another_rewrote_its_cache_runs_again_but_orders_nothing():
    first = run(1, (1, "miss", "a"), (10, "write", "a", 7), (12, "read", "a"), has_failed=True)
    history = History([first, run(2, (2, "miss", "a"), (12.5, "write", "a", 7, 5), (13, "read", "a"))])
    assert [(one.job, one.needs_order) for one in conflicts.of_job(history, 1)] == [(1, False)]


def test_a_running_job_that_may_yet_fill_a_cache_itself_is_not_judged():
    assert wrong(run(1, (1, "miss", "a"), (10, "write", "a", 7)), run(2, (2, "miss", "a"), end=OPEN)) == []


def test_a_retried_job_is_not_compared_with_those_that_had_ended():
    assert wrong(run(1, (220, "write", "a", 1), start=210, end=230, retried_at=200), run(2, (10, "miss", "a"))) == []


def test_a_pattern_of_reads_conflicts_with_a_replaced_file_and_not_with_a_new_one():
    reader = run(2, *((10, "read", f"data/{n % 50}/{n}.jpg") for n in range(2000)))
    assert len(reader.uses) <= 600
    assert wrong(run(1, (20, "write", "data/7/7.jpg", 1, 5)), reader) == [2]
    assert wrong(run(1, (20, "write", "data/7/new.jpg", 1), (21, "write", "data/index.pkl", 1, 5)), reader) == []


def calls_to_check(count):
    """Count the calls of Python functions that it takes to check a sweep of four jobs at a time as each job ends."""
    runs = [
        run(
            n,
            *((n, "look", "runs"), (n, "read", "data.npz"), (n + 0.1, "write", "args.json", n, 5)),
            *(
                (n + 1, "write", f"runs/{n}/model", n),
                (n + 2, "append", "table", 0, 5),
                (n + 3, "write", "a.log", n, 5),
            ),
            start=n,
            end=n + 4,
        )
        for n in range(1, count + 1)
    ]
    history, calls = History(), iter(range(10**9))
    sys.setprofile(lambda *_: next(calls))
    try:
        for one in runs:
            history.replace(one.id, one)
            assert not conflicts.of_job(history, one.id)
    finally:
        sys.setprofile(None)
    return next(calls)


def test_the_work_of_checking_a_batch_grows_with_its_jobs_and_not_with_their_square():
    assert calls_to_check(800) < 4.4 * calls_to_check(200)


@pytest.mark.parametrize(("size", "expected"), [(5, []), (3, [3])], ids=["whole", "half"])
def test_a_cache_may_be_read_before_a_slower_job_writes_the_same_bytes_again(size, expected):
    slow, fast = run(1, (1, "miss", "a"), (30, "write", "a", 7, 5)), run(2, (2, "miss", "a"), (10, "write", "a", 7))
    assert wrong(slow, fast, run(3, (20, "read", "a", size))) == expected
