"""What a job's shell leaves in the background."""

import multiprocessing
import os
import signal
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import pytest

from gpuqueue.worker.supervision import background, helpers
from gpuqueue.worker.supervision.processes import JobProcess
from gpuqueue.worker.supervision.python_loops import polls_for_ever
from tests.lab import until

GATE = "until [ -e go ]; do sleep 0.1; done"
LISTEN = "import socket, time; s = socket.create_server(('127.0.0.1', 0)); open('up', 'w'); time.sleep(600)"


def awaited(job):
    until(lambda: "which the job left in the background" in job.log())


def test_work_in_the_background_runs_to_its_end_and_the_monitor_beside_it_is_then_ended(job):
    job.start(f"({GATE}; touch done) & while true; do date >> gpu.log; sleep 5; done &")
    awaited(job)
    (job.work / "go").touch()
    outcome = job.outcome()
    assert (outcome["exit_code"], outcome["left_behind"]) == (0, True) and (job.work / "done").exists()


def test_a_launcher_that_does_not_wait_for_a_child_that_has_failed_fails(job):
    code = "import os, subprocess; p = subprocess.Popen(['ls', 'nothing']); os.waitid(os.P_PID, p.pid, 0x1000004)"
    job.start(f'python -c "{code}; os._exit(0)"')
    outcome = job.outcome()
    assert (outcome["exit_code"], outcome["failed_background"]) == (2, "ls")


def test_helpers_are_ended_without_being_waited_for(job):
    (job.work / "poll.py").write_text("import time\nwhile True:\n    time.sleep(5)\n")
    (job.work / "all.sh").write_text(
        "exec > >(tee all.log)\n"
        f'python -Sc "{LISTEN}" &\n'
        "(tail -f /dev/null | grep loss) &\n"
        "sleep 600 &\n"
        "python -S poll.py &\n"
        "( sleep 1h; kill $$ ) &\n"
        "watch() {\n  while :\n  do\n    for gpu in 0 1; do date; done\n    sleep $1\n  done\n}\nwatch 60 &\n"
        "until [ -e up ]; do sleep 0.1; done\n"
    )
    job.start("bash all.sh")
    outcome = job.outcome()
    assert (outcome["exit_code"], outcome["left_behind"]) == (0, True)


@pytest.mark.parametrize("command", ["sleep 600 & kill $!", "yes > /dev/null & kill -9 $!", "echo a > >(grep b)"])
def test_the_exit_code_of_what_the_job_has_dismissed_is_no_failure(job, command):
    job.start(command)
    assert job.outcome()["exit_code"] == 0


@pytest.mark.slow
def test_a_monitor_whose_reader_the_job_has_killed_is_no_failure(job):
    monitor = "import time; [(print(n), time.sleep(3)) for n in range(600)]"
    job.start(f'python -Suc "{monitor}" | tee usage.log & sleep {background.YOUNG_S + 1.2}; kill $!')
    assert job.outcome()["exit_code"] == 0


def test_a_stop_reaches_the_work_in_the_background(job):
    job.start(f"({GATE}) &")
    awaited(job)
    job.stop("cancel")
    assert job.outcome()["stopped"] == "cancel"


def test_the_wait_outlives_a_killed_supervisor_process(job):
    job.start(f"echo $PPID > supervisor; ({GATE}; exit 4) &")
    awaited(job)
    os.kill(int((job.work / "supervisor").read_text()), signal.SIGKILL)
    until(lambda: job.log().count("waiting for") == 2)
    (job.work / "go").touch()
    assert job.outcome()["exit_code"] == 4


@pytest.mark.parametrize(("age_s", "is_helper"), [(3600, True), (1, False)])
def test_an_idle_program_is_a_helper_only_if_it_has_idled_beside_the_job_and_otherwise_stalls(
    monkeypatch, age_s, is_helper
):
    monkeypatch.setattr(JobProcess, "age_s", age_s)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as program:
        until(lambda: not JobProcess(program.pid).wants_to_run)
        tree, began = [JobProcess(program.pid)], time.monotonic()
        leftover, later = background.Leftover(tree, began), began + background.PATIENCE_S
        leftover.look(tree, False, helpers.EndlessLoops("", -1), later)
    assert (leftover.needed_at == began) == is_helper
    assert leftover.is_stalled(later) and not leftover.is_stalled(later - 1)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pools_worker_is_a_helper_once_it_has_idled_without_its_program(method):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        pid = pool.submit(os.getpid).result()
        until(lambda: not JobProcess(pid).wants_to_run)
        tree, began = [JobProcess(pid)], time.monotonic()
        with mock.patch.object(helpers, "_sockets", return_value=[]):  # a fork has those of the tests' runner
            leftover = background.Leftover(tree, began)
            for idle_s in (5, background.SERVER_IDLE_S):
                leftover.look(tree, False, helpers.EndlessLoops("", -1), began + idle_s)
    assert leftover.needed_at == began + 5


@pytest.mark.parametrize(
    ("script", "sleeps"),
    [
        ("while true; do nvidia-smi; sleep 5; done > gpu.log &\nsleep 2", {"5"}),
        ("while true; do free; sleep 5; done 2>&1 &\npython api.py &\nuntil curl x; do sleep 5; done", {"5"}),
        ("later() { sleep 5; fit; }\nwhile true; do free; sleep 5; done & later &", set()),
        ("while true; do free; sleep 5; done &\nsleep 5 && python train.py &", set()),
        ("while sleep 10\ndo\n  free  # no break\ndone &", {"10"}),
        ('while :; do df; sleep "$pause"; done &', {"$"}),
        ("(sleep 1h && echo late >&2 && kill -9 ${pid} 2>/dev/null) &", {"1h"}),
        ("{\n  sleep $limit\n  kill $$\n  sleep 9\n  kill -9 $$\n} &", {"$", "9"}),
        ("(sleep 60; kill $server; python eval.py) &", set()),
        ("(sleep 60; echo done > flag) &", set()),
        ("while true; do python train.py && break; sleep 5; done &", set()),
        ("for seed in 1 2; do python train.py; sleep 5; done &", set()),
        ("while true; do free; sleep 5; done &\n(sleep 5; python train.py) &", set()),
    ],
)
def test_only_a_sleep_that_surely_belongs_to_an_endless_loop_marks_a_monitor(script, sleeps):
    assert helpers.endless_sleeps(script) == sleeps


@pytest.mark.parametrize(
    ("script", "is_endless"),
    [
        ("def main():\n with open('a') as f:\n  while 1: sleep(1)\nif __name__ == '__main__': main()", True),
        ("try:\n while True: time.sleep(1)\nexcept KeyboardInterrupt: pass", True),
        ("try:\n while True: next(tasks); time.sleep(1)\nexcept StopIteration: pass", False),
        ("while True:\n if ready(): break\n time.sleep(1)\ntrain()", False),
        ("def beat():\n while True: time.sleep(1)\nThread(target=beat).start()\ntrain()", False),
        ("if args.watch:\n while True: time.sleep(1)", False),
        ("def main(): main()\nmain()", False),
        ("while True", False),
    ],
)
def test_only_a_python_script_that_surely_polls_for_ever_is_a_monitor(script, is_endless):
    assert polls_for_ever(script) == is_endless
