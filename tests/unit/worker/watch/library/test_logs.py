"""The redirections inside a script, in a job that has run before."""

import os

import pytest

from gpuqueue.worker.running.kept_output import FOR_EVER_NS, LOGS_SINCE, LOGS_UNTIL

WRITERS = ["echo new > a.log", "sh -c 'echo new > a.log'", "echo new | tee a.log", "exec &> a.log; echo new"]


@pytest.fixture
def resumed(job):
    job.submit()
    job.env |= {LOGS_SINCE: str(10**18), LOGS_UNTIL: str(12 * 10**17), "GPUQUEUE_ATTEMPT": "2"}
    job.edit(dict.fromkeys(("a.log", "a.out", "lr.txt"), "old\n"))
    for name in ("a.log", "a.out"):
        os.utime(job.root / name, (11 * 10**8,) * 2)
    return job


@pytest.mark.parametrize("script", WRITERS)
def test_a_log_of_the_jobs_own_is_appended_to(resumed, script):
    resumed.bash(script)
    assert resumed.live("a.log") == "old\nnew\n"


@pytest.mark.parametrize("script", WRITERS)
def test_a_log_from_before_the_job_is_emptied(resumed, script):
    os.utime(resumed.root / "a.log", (0, 0))
    resumed.bash(script)
    assert resumed.live("a.log") == "new\n"


def test_two_ranks_that_have_one_log_open_do_not_overwrite_each_other(resumed):
    resumed.env[LOGS_UNTIL] = str(FOR_EVER_NS)
    resumed.bash("exec 3> b.log 4> b.log; echo first >&3; echo second >&4")
    assert resumed.live("b.log") == "first\nsecond\n"


def test_other_files_and_other_programs_are_left_alone(resumed):
    resumed.bash("""echo new > lr.txt; python -c 'open("a.log", "w").write("new")'""")
    assert (resumed.live("lr.txt"), resumed.live("a.log")) == ("new\n", "new")


def test_a_log_that_this_attempt_has_written_is_emptied_as_by_bash(resumed):
    resumed.bash("echo first > b.log; echo second > b.log")
    assert resumed.live("b.log") == "second\n"


def test_a_file_that_may_be_a_result_is_written_anew_and_the_earlier_one_is_kept(resumed):
    assert resumed.bash("for n in 1 2; do echo $n > a.out; wc -l < a.out; done").split() == ["1", "1"]
    assert resumed.live("a.out.before2") == "old\n"
