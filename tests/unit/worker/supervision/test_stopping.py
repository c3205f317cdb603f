"""How a supervisor takes a job from its warning through TERM to KILL."""

import cProfile
import pstats
import signal

import pytest

from gpuqueue.worker.supervision import holding, processes, termination
from tests.lab import alive
from tests.saver import SAVES_ON_TERM

SAVER = f"""{SAVES_ON_TERM}
open('up', 'w').close()
time.sleep(600)
"""


@pytest.mark.parametrize(
    "line",
    [
        "python fit.py 2>&1 | tee run.log",
        "python fit.py |& sed -u s/x/y/ | while read -r line; do echo $line; done > run.log",
        "python fit.py > >(tee run.log)",
        "yes | python fit.py | tee run.log",
    ],
)
def test_a_cancelled_program_saves_and_what_reads_its_output_keeps_all_of_it(job, line):
    (job.work / "fit.py").write_text(SAVER)
    job.start(line)
    job.wait_for_file("up")
    job.stop("cancel")
    job.wait_for_file("told")
    (job.work / "go").touch()
    assert job.outcome()["stopped"] == "cancel"
    assert (job.work / "saved").exists() and (job.work / "run.log").read_text().endswith("saved\n")


def test_a_bash_that_traps_the_signal_is_warned(job):
    job.start("trap 'echo told; exit' USR1; sleep 600 & touch up; wait", warning_signal="USR1", warning_s=540)
    job.wait_for_file("up")
    job.stop("requeue")
    assert "warned_at" in job.outcome() and "told" in job.log()


def test_a_job_with_no_handler_for_its_signal_gets_term_at_once(job):
    job.start("touch up; exec sleep 600", warning_signal="USR1", warning_s=600)
    job.wait_for_file("up")
    job.stop("requeue")
    assert job.outcome()["exit_code"] == 128 + signal.SIGTERM
    assert "no process of the job has a handler" in job.log()


def test_a_child_that_detaches_and_ignores_term_is_killed_after_the_grace(job):
    job.start("trap '' TERM; (setsid sleep 600 & echo $! > pid); touch up; sleep 600", kill_after_s=0.1)
    job.wait_for_file("up")
    job.stop("cancel")
    assert job.outcome()["exit_code"] == 128 + signal.SIGKILL
    assert not alive(int((job.work / "pid").read_text()))


def test_the_time_limit_needs_no_worker(job):
    job.start("sleep 600", limit_s=0.1, kill_after_s=1)
    assert job.outcome()["stopped"] == "time_limit"


def test_the_work_of_a_stop_grows_only_as_the_number_of_processes(monkeypatch):
    def calls_for(count):
        """Count the Python calls for a chain of that many shells, each with a program that reads from a pipe."""
        group = {}
        for pid in range(2**23, 2**23 + 2 * count):  # Linux has no such ids
            group[pid] = process = processes.JobProcess(pid)
            process.name, process.parent = ("python", pid - 1) if pid % 2 else ("bash", pid - 2)
            process.reads, process.writes = f"pipe:{pid}", [f"pipe:{pid + 1}", None]
            process._fields = {"State": "S", "SigCgt": "4000" if pid % 2 else "0"}
        monkeypatch.setattr(holding, "job_processes", lambda: group)
        with cProfile.Profile() as profile:
            termination.Termination(lambda: group, lambda *_: None, is_container=True).carry_on()
            tree = holding.ProcessTree()
            tree.pause_shells(termination.listening_for(group, signal.SIGTERM))
            tree.hold(signal.SIGTERM)
            tree.is_only_held_back()
        return pstats.Stats(profile).total_calls

    assert calls_for(400) < 2.2 * calls_for(200)
