"""Warnings, grace, resumable jobs, requeue, pre-emption and the idle limit, on real workers."""

import os
import signal
import time

import pytest

from gpuqueue.errors import GpuqueueError
from tests.gated import Gated
from tests.lab import alive, until

# On USR1 it notes who was told, and exits with 0 once the test lets it. Its forked copy stands for a data loader.
SAVER = """import os, signal, sys, time
def save(*_):
    print(os.getpid(), file=open('warned', 'a'), flush=True)
    while not os.path.exists('go'):
        time.sleep(0.02)
    print('saved', flush=True)
    os.kill(loader, 0)
    os.kill(loader, signal.SIGKILL)
    sys.exit(0)
if os.environ['GPUQUEUE_ATTEMPT'] == '1':
    signal.signal(signal.SIGUSR1, save)
    if loader := os.fork():
        os.symlink(str(os.getpid()), 'pid')
    time.sleep(600)
"""


@pytest.fixture
def saver(lab):
    """A function that submits a line of bash which runs fit.py, and returns the job's id and the program's pid."""
    lab.add("a")
    (lab.work / "fit.py").write_text(SAVER)

    def start(line="python fit.py", **options):
        job = lab.client.submit(["bash", "-c", line], mem="2G", **options)
        until((lab.work / "pid").is_symlink)
        return job.id, int((lab.work / "pid").readlink().name)

    return start


def warned(lab):
    """The pids of the processes that were warned, once there is one."""
    path = lab.work / "warned"
    return list(map(int, until(lambda: path.exists() and path.read_text().split())))


def test_the_warning_spares_tee_a_data_loader_and_a_bash_with_an_exit_trap(lab, saver):
    job, pid = saver("trap 'echo cleaned >> run.log' EXIT; python fit.py | tee -a run.log", signal="USR1@10m")
    lab.run("requeue", job)
    warned(lab)
    until(lambda: "is stopping: requeued by" in lab.client.job(job).reason)
    (lab.work / "go").touch()
    (ended,) = lab.client.wait(job, timeout=30)
    assert warned(lab) == [pid] and (lab.work / "run.log").read_text().split()[:2] == ["saved", "cleaned"]
    assert (ended.state, ended.attempts, lab.client.attempts(job)[0].exit_code) == ("succeeded", 2, 0)


@pytest.mark.parametrize(("resumable", "state"), [(False, "failed"), (True, "succeeded")])
def test_an_exit_after_the_warning_is_the_time_limit_even_with_the_worker_away(lab, saver, resumable, state):
    job, pid = saver(time_limit=600, signal="USR1@597", resumable=resumable)
    lab.end_worker("a", signal.SIGKILL)
    (lab.work / "go").touch()
    until(lambda: not alive(pid))
    lab.start_worker("a")
    assert lab.client.wait(job, timeout=30)[0].state == state
    first = lab.client.attempts(job)[0]
    assert (first.exit_code, first.failure) == (0, "time_limit")


def test_a_cancel_cuts_a_warning_short_and_a_supervisor_that_takes_over_sends_no_second_one(lab, saver):
    job, pid = saver(signal="USR1@10m")
    lab.client.requeue(job)
    warned(lab)
    os.kill(lab.supervisors(pid)[0], signal.SIGKILL)
    lab.client.cancel(job)
    assert lab.client.wait(job, timeout=30)[0].state == "cancelled" and warned(lab) == [pid]


def test_a_job_with_no_handler_for_its_signal_gets_term_at_once(lab):
    lab.add("a")
    job = Gated(lab).submit(signal="USR1@10m").started()
    lab.client.requeue(job.id)
    job.started(2)
    assert "no process of the job has a handler" in lab.client.logs(job.id, attempt=1)


def test_a_job_gets_its_own_grace_and_knows_its_deadline(lab):
    lab.add("a")  # whose own grace is 1 s
    line = "trap 'sleep 2; echo saved; exit' TERM; echo $GPUQUEUE_DEADLINE; sleep 600 & wait"
    began, job = time.time(), lab.client.submit(["bash", "-c", line], gpus=0, grace="1m", time_limit="1h")
    deadline = int(until(lambda: lab.client.job(job).started_at and lab.client.logs(job)))
    assert began - 1 <= deadline - 3600 <= time.time()
    lab.client.cancel(job)
    lab.client.wait(job, timeout=30)
    assert "saved" in lab.client.logs(job)


def test_one_command_moves_the_resumable_jobs_of_a_drained_node(lab):
    lab.add("a")
    moves, stays = Gated(lab, "moves").submit(resumable=True).started(), Gated(lab, "stays").submit().started()
    lab.add("b")
    assert "gpuqueue drain a" in lab.run("requeue", "--node", "a", code=1).stderr
    lab.run("drain", "a")
    assert f"job {stays.id} is not resumable" in lab.run("requeue", "--node", "a").stderr
    assert (moves.started(2).job.node, stays.job.node, stays.attempts) == ("b", "a", [1])


def test_only_a_running_job_can_be_requeued(lab):
    job = lab.client.submit(["true"])
    with pytest.raises(GpuqueueError, match="`requeue` is for running jobs"):
        lab.client.requeue(job)


def test_a_resumable_job_gives_way_to_an_urgent_one_and_show_says_so(lab, saver):
    lab.run("limit", "--preempt-after", "none")
    job, _ = saver(resumable=True, exclusive=True, signal="USR1@10m")
    urgent = Gated(lab, "urgent").submit(priority=1)
    assert "give way" not in urgent.job.reason
    lab.run("limit", "--preempt-after", 0)
    warned(lab)
    assert urgent.job.reason == f"waits for job {job} to stop and give way"
    (lab.work / "go").touch()
    urgent.started()
    assert f"gave way to job {urgent.id}" in lab.run("show", job).stdout
    urgent.end()
    assert lab.client.wait(job, timeout=30)[0].state == "succeeded"


def test_a_job_that_holds_memory_and_does_not_compute_is_ended_at_its_idle_limit(lab):
    lab.add("a")
    words = ["python", "train.py", "--mib", "1000", "--seconds", "600", "--util"]
    busy, idle = (lab.client.submit([*words, util], mem="2G", idle_limit=2) for util in ("40", "0"))
    assert lab.client.wait(idle, timeout=60)[0].failure == "idle" and lab.client.job(busy).state == "running"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--signal USR3@5m", "'USR3' is not a signal"),
        ("--signal USR1@2h --time-limit 1h", "before the time limit, which is only 1h"),
        ("--idle-limit 0", "would end the job at once"),
        ("--grace soon", "is not a duration"),
    ],
)
def test_a_bad_option_is_refused_and_nothing_is_queued(lab, flags, words):
    assert words in lab.run("submit", *flags.split(), "--", "true", code=None).stderr and not lab.client.jobs()
