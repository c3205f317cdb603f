"""A TERM or INT is noted if it comes from outside the job, and a program's handlers work as without the library."""

import resource
import signal
import subprocess
import sys

import pytest

from gpuqueue.worker.supervision.processes import mark_of
from tests.unit.worker.watch.library.job import LIBC

# Like a framework, it exits with 0 on a signal. It prints its id once it is ready for one.
CATCHER = """
import os, select, signal
for number in (signal.SIGTERM, signal.SIGINT):
    signal.signal(number, lambda *_: os._exit(0))
signal.alarm(60)  # or it would outlive a test that fails
print(os.getpid(), flush=True)
while True:
    select.select([], [], [], 0.05)  # a signal that comes just before the call does not end it
"""
# Starts a catcher in a session of its own. A test waits for it to end, since it shares the script's stderr.
DETACH = 'read -r pid < <(setsid "$1" -Sc "$2"); '


def noted(job):
    return job.flags & {"got_TERM", "got_INT"}


def signal_from_outside(job, process, name, **options):
    """The sender is not the test's own process, since a program's parent counts as a part of its job."""
    pid = process.stdout.readline().strip()
    # With cat, the sender lives until the program has ended.
    subprocess.run(["bash", "-c", f"kill -{name} {pid}; exec cat"], stdin=process.stdout, check=True, **options)
    job.finish(process)


@pytest.mark.parametrize("name", ["TERM", "INT"])
def test_a_signal_from_outside_is_noted(job, name):
    job.submit()
    signal_from_outside(job, job.start(sys.executable, "-Sc", CATCHER), name)
    assert job.flags == {f"got_{name}"}


@pytest.mark.parametrize("how", ["signal", "sysv_signal", "sigaction"])
def test_a_handler_is_watched_however_it_is_set(job, compiled, how):
    job.submit()
    signal_from_outside(job, job.start(compiled("handlers"), how), "TERM")
    assert noted(job) == {"got_TERM"}


def test_a_signal_from_outside_is_noted_after_one_from_inside(job):
    job.submit()
    job.bash("trap : TERM; kill $$")
    signal_from_outside(job, job.start(sys.executable, "-Sc", CATCHER), "TERM")
    assert job.flags == {"got_TERM", "sent_signal"}


@pytest.mark.parametrize("own_key, expected", [("job:7:1", set()), ("job:8:1", {"got_TERM"})])
def test_the_supervisor_is_known_by_the_jobs_mark(job, own_key, expected):
    if resource.getrlimit(resource.RLIMIT_RTTIME)[1] != resource.RLIM_INFINITY:
        pytest.skip("needs no hard limit on real-time CPU")

    def marked(key):
        return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_RTTIME, (mark_of(key), -1))}

    job.submit()
    process = job.start(sys.executable, "-Sc", CATCHER, **marked(own_key))
    signal_from_outside(job, process, "TERM", **marked("job:7:1"))
    assert noted(job) == expected


@pytest.mark.parametrize(
    "sender", ["kill $pid", "kill -INT -- -$pid", "sh -c 'kill $0' $pid", "setsid sh -c 'kill $0' $pid"]
)
def test_a_job_may_end_a_helper_in_another_session(job, sender):
    job.submit()
    job.bash(DETACH + sender, sys.executable, CATCHER)
    assert job.flags == {"sent_signal"}


def test_a_sender_that_has_ended_before_its_signal_is_handled_is_still_known(job):
    job.submit()
    job.bash(DETACH + "kill -STOP $pid; sh -c 'kill $0' $pid; kill -CONT $pid", sys.executable, CATCHER)
    assert noted(job) == set()


def test_timeout_may_end_its_program(job):
    job.submit()
    process = job.start("timeout", "--preserve-status", "100", sys.executable, "-Sc", CATCHER)
    process.stdout.readline()
    process.send_signal(signal.SIGALRM)  # as when its time is up
    job.finish(process)
    assert job.flags == {"sent_signal"}


def test_the_signal_for_a_parents_death_is_from_inside(job):
    job.submit()
    helper = LIBC + "os.setsid()\nlibc.prctl(1, 15)  # PR_SET_PDEATHSIG\n" + CATCHER
    parent = "import subprocess, sys; subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE).stdout.readline()"
    job.python(parent, sys.executable, "-Sc", helper)  # this also waits for the helper, which has the same stderr
    assert noted(job) == set()


@pytest.mark.parametrize("call", ["signal.raise_signal(15)", "signal.pthread_kill(threading.get_ident(), 15)"])
def test_a_program_may_signal_itself(job, call):
    job.submit()
    assert job.python(f"import signal, threading\nsignal.signal(15, lambda *_: print('caught'))\n{call}") == "caught\n"
    assert noted(job) == set()


def test_a_program_without_a_handler_dies_of_the_signal(job):
    job.submit()
    with job.start("bash", "-c", "echo; read") as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait() == -signal.SIGTERM


def test_a_program_gets_its_own_old_handlers_back(job, compiled):
    job.submit()
    assert job.run(compiled("handlers"), "check") == job.run(compiled("handlers"), "check", env=job.plain_env) == "ok\n"
