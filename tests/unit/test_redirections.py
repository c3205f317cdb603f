import pytest

from gpuqueue.attempts.redirections import error_files


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("t > a.log 2>&1", [("a.log", False)]),
        ("t &>> 'a b.log'", [("a b.log", True)]),
        ("t >out 2>err", [("err", False)]),
        ("t >& ~/$GPUQUEUE_JOB_ID.log", [("/home/u/7.log", False)]),
        ("bash -c 'a 2> one.log && b 2>> two.log'", [("one.log", False), ("two.log", True)]),
        ("x=$(t 2> inner.log)", [("inner.log", False)]),
        ("t # 2> remark.log", []),
        ("t > only-output.log", []),
        ("t 2>&1 | tee a.log", []),
        ("t > /dev/null 2>&1", []),
    ],
)
def test_the_files_that_get_a_commands_errors_are_found(command, files):
    assert error_files(command, {"HOME": "/home/u", "GPUQUEUE_JOB_ID": "7"}) == files
