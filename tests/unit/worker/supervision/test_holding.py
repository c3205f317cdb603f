"""What a job may still start once it has been warned or sent TERM."""

import os
import shutil
import sys

import pytest

from gpuqueue.worker.watch import build
from tests.unit.worker.watch.library.job import Job, write

FILES = {
    "fit.py": """import os, signal, subprocess, sys, time
def save(*_):
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    print('saving' * 20000, flush=True)  # more than a pipe holds
    subprocess.run([sys.executable, '-Sc', 'import os; os.system("touch saved")'], check=True)
    sys.exit(0)
signal.signal(signal.SIGUSR1, save)
signal.signal(signal.SIGTERM, save)
open('up', 'w').close()
time.sleep(600)
""",
    "score.py": "open('scored', 'w').close()",
    "both.sh": "#!/bin/sh\npython -S fit.py\npython -S score.py\n",
    "by_run.py": """import subprocess
subprocess.run(['python', '-S', 'fit.py'], capture_output=True)
subprocess.run(['python', '-S', 'score.py'])
""",
    "by_system.py": "import os\nos.system('python -S fit.py')\nos.system('python -S score.py')",
}
FIT, SCORE = "python -S fit.py", "python -S score.py"


@pytest.fixture
def watched(job, tmp_path):
    """The environment of a job that has the library."""
    folder = Job(tmp_path, build.build_in(build.HERE), [])
    folder.submit()
    return folder.env | {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}


def left_by(job, command, reason="requeue", **order):
    """Stop the command once it trains, and return the files that it has made. The stop must not take all its time."""
    write(job.work, FILES)
    job.start(command, **{"warning_signal": "USR1", "warning_s": 600, "kill_after_s": 600} | order)
    job.wait_for_file("up")
    job.stop(reason)
    assert job.outcome()["stopped"] == reason
    return {path.name for path in job.work.iterdir()} - {"up", *FILES}


@pytest.mark.parametrize(
    "command",
    [
        f"{FIT} && {SCORE}",
        f"{FIT}; echo done > scored",
        f"for round in 1 2; do {FIT} | cat; {SCORE}; done",
        f"sleep 600 & {FIT}; {SCORE}",
        f"yes | while read -r round; do {FIT}; {SCORE}; done",
        "./both.sh",
    ],
)
def test_a_shell_does_not_go_on_after_the_warning_even_without_the_library(job, command):
    assert left_by(job, command) == {"saved"}


@pytest.mark.parametrize("command", ["python -S by_run.py", "python -S by_system.py", f"said=$({FIT}); {SCORE}"])
def test_a_caller_that_cannot_be_paused_starts_nothing_after_the_warning(job, watched, command):
    assert left_by(job, command, env=watched) == {"saved"}


def test_a_program_that_loads_no_library_is_held_back_too(job, watched):
    shutil.copy(shutil.which("touch"), job.work.parent / "docker")
    assert left_by(job, f"said=$({FIT}); ../docker scored", env=watched) == {"saved"}


@pytest.mark.parametrize("shell", ["bash", "sh"])
def test_a_trap_may_start_any_program(job, watched, shell):
    script = f"trap 'wait; (touch one); touch $(basename two); exec touch three' USR1; {FIT} & wait"
    (job.work.parent / "wrapper.sh").write_text(script)
    assert left_by(job, f"{shell} ../wrapper.sh; {SCORE}", env=watched) == {"saved", "one", "two", "three"}


@pytest.mark.parametrize(("name", "reason"), [("USR1", "requeue"), ("TERM", "cancel")])
def test_a_wrapper_may_copy_the_checkpoint_after_its_trap_but_not_go_on(job, watched, name, reason):
    command = f"trap 'kill -{name} $!' {name}; {FIT} & wait; wait; cp saved copied; {SCORE} || touch failed"
    assert left_by(job, command, reason, env=watched) == {"saved", "copied"}


def test_a_wrapper_is_not_left_waiting_for_a_paused_script(job, watched):
    assert left_by(job, "trap 'wait; touch queued' USR1; ./both.sh & wait", env=watched) == {"saved", "queued"}


def test_an_exit_trap_still_runs(job, watched):
    assert left_by(job, f"trap 'touch copied' EXIT; {FIT}; {SCORE}", env=watched) == {"saved", "copied"}


def test_a_shell_that_reads_the_output_may_start_programs(job, watched):
    command = f"{FIT} | while read -r line; do touch stamped; done; {SCORE}"
    assert left_by(job, command, env=watched) == {"saved", "stamped"}


def test_a_loop_in_a_pipeline_does_not_go_on_after_term(job, watched):
    command = f"yes | while read -r round; do {FIT}; {SCORE}; done"
    assert left_by(job, command, "cancel", env=watched) == {"saved"}


def test_the_exit_code_is_the_programs_and_not_the_paused_shells(job):
    left_by(job, f"sh -c 'trap \"exit 3\" USR1; touch up; while :; do sleep 0.05; done' | cat; {SCORE}")
    assert job.outcome()["exit_code"] == 3
