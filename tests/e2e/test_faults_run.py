"""`gpuqueue run`, when its terminal interrupts it or goes away."""

import os
import pty
import re
import signal
import subprocess
import sys

import pytest

from tests.gated import Gated
from tests.lab import GPUQUEUE, alive, until

RUN = ("run", "-f", "jobs.sh", "--lines", "--mem", "20G", "--simulate", "24G")
AS_ITS_TERMINAL = (
    "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY); os.execv(sys.argv[1], sys.argv[1:])"
)


@pytest.fixture
def jobs(bare_lab):
    """Three jobs in jobs.sh, which run one at a time."""
    found = [Gated(bare_lab, name) for name in ("first", "second", "third")]
    (bare_lab.work / "jobs.sh").write_text("".join(" ".join(job.command) + "\n" for job in found))
    return found


def test_ctrl_c_stops_the_jobs_and_says_how_to_run_the_rest_and_clean_takes_the_logs(bare_lab, jobs):
    lab, (first, second, third) = bare_lab, jobs
    run = lab.start(*RUN)
    first.started().end()
    second.started()
    run.send_signal(signal.SIGINT)
    assert run.wait(30) == 130 and not alive(second.pid) and not third.attempts
    until(lambda: not lab.pids())
    advice = re.search(r"with 1 of 3 jobs done. To run the rest: gpuqueue (.*)", lab.log("login"))
    run = lab.start(*advice[1].split())
    second.started(2).end()
    third.started().end()
    assert run.wait(30) == 0 and first.attempts == [1]
    assert len(list(lab.state("login").rglob("*.log"))) == 4
    lab.run("clean", "--older-than", "0s", env={"GPUQUEUE_URL": None})
    assert not list(lab.state("login").rglob("*.log"))


def test_after_a_kill_resume_picks_up_the_job_that_ran_on(bare_lab, jobs):
    run = bare_lab.start(*RUN)
    jobs[0].started()
    run.kill()
    run.wait()
    run = bare_lab.start("run", "--resume", 1, "--simulate", "24G")
    for job in jobs:
        job.started().end()
    assert run.wait(30) == 0 and [job.attempts for job in jobs] == [[1]] * 3


@pytest.mark.parametrize("hang_up", [True, False], ids=["with SIGHUP", "disowned"])
def test_a_closed_terminal_stops_nothing(bare_lab, jobs, hang_up):
    ours, theirs = pty.openpty()
    before = (sys.executable, "-c", AS_ITS_TERMINAL) if hang_up else ()
    run = bare_lab.spawn(
        "login", *before, *GPUQUEUE, *RUN, stdin=theirs, stdout=theirs, stderr=theirs, env={"TERM": "xterm"}
    )
    os.close(theirs)
    jobs[0].started()
    os.close(ours)
    for job in jobs:
        job.started().end()
    assert run.wait(30) == 0 and [job.attempts for job in jobs] == [[1]] * 3


@pytest.mark.slow
def test_a_closed_pipe_stops_nothing(bare_lab, jobs):
    """As under `ssh HOST gpuqueue run`, which has no terminal and sends no signal when it drops."""
    run = bare_lab.start(*RUN, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    jobs[0].started()
    run.stdout.close()
    jobs[0].end()  # a line is written only when there is news
    stderr = f"/proc/{run.pid}/fd/2"
    until(lambda: run.poll() is not None or os.readlink(stderr) == os.devnull, what="the next line of progress")
    for job in jobs[1:]:
        job.started().end()
    assert run.wait(30) == 0


def test_a_pipe_that_closes_before_the_batch_is_announced_stops_nothing(bare_lab, jobs):
    run = bare_lab.start(*RUN, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert b"Simulating" in run.stdout.readline()
    run.stdout.close()
    for job in jobs:
        job.started().end()
    assert run.wait(30) == 0
