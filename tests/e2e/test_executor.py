"""`gpuqueue.Executor`, with real workers."""

import concurrent.futures
import os
import signal
import stat
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import gpuqueue
from gpuqueue import Client, Executor, InputError, JobFailed, Unreachable
from gpuqueue.client.submit import publish
from gpuqueue.integrations.calls.tracker import Tracker
from tests.lab import until

DRIVER = """
import dataclasses, os, pickle, sys
import gpuqueue, helper
sys.path.append("extra")
import late

SCALE = 10

@dataclasses.dataclass
class Point:
    x: int
    def scaled(self):
        return self.x * SCALE

def move(point):
    return pickle.loads(pickle.dumps(Point(helper.double(point.scaled()))))

with gpuqueue.Executor(mem="1G") as executor:
    futures = [executor.submit(move, Point(1)), executor.submit(helper.double, x=4), executor.submit(late.where)]
    sums = executor.map(lambda a, b: (a + b, os.environ["CUDA_VISIBLE_DEVICES"]), [1, 2, 3], [4, 5, 6], chunksize=2)
    print(list(sums))
    point, *others = (future.result() for future in futures)
SCALE = 100
print(point == Point(20), point.scaled(), *others)
gpuqueue.Executor(gpus=0).submit(os.mkdir, "made before the exit")
"""
INTERRUPTED = """
import time, gpuqueue
def work(n):
    open("started", "w").close()
    time.sleep(600)
"""


def folders(lab):
    return list(lab.work.glob(".gpuqueue-calls-*"))


def states(lab):
    return [job.state for job in lab.client.jobs()]


@pytest.fixture
def gated():
    """A function that returns when its file exists."""

    def wait_for(name):
        while not os.path.exists(name):
            time.sleep(0.02)
        return name

    return wait_for


def test_a_script_runs_its_own_functions_classes_and_modules_as_jobs(lab):
    lab.add("a", "24G,24G", "-d", 1)
    (lab.work / "extra").mkdir()
    (lab.work / "src").mkdir()
    (lab.work / "extra/late.py").write_text("import os\ndef where(): return os.path.basename(os.getcwd())")
    (lab.work / "src/helper.py").write_text("def double(x): return 2 * x")
    (lab.work / "src/driver.py").write_text(DRIVER)
    assert lab.spawn("login", sys.executable, "src/driver.py").wait(90) == 0
    assert lab.log("login") == "[(5, '1'), (7, '1'), (9, '1')]\nTrue 2000 8 work\n"
    assert states(lab) == ["succeeded"] * 6 and not folders(lab)
    assert (lab.work / "made before the exit").exists()
    assert lab.client.job(2).name == "double x=4"


def test_a_call_that_raises_is_a_failed_job_and_raises_in_the_caller(lab):
    class Awkward(Exception):
        def __init__(self, step, loss):
            super().__init__(f"loss {loss} at step {step}")
            self.step, self.lock = step, threading.Lock()

    def diverge():
        raise Awkward(7, "nan")

    def raise_what_only_the_job_can_import():
        os.mkdir("private")
        Path("private/only_there.py").write_text("class Odd(Exception): pass")
        sys.path.append("private")
        raise __import__("only_there").Odd("very")

    lab.add("a")
    with Executor(mem="1G") as executor:
        plain, awkward = executor.submit(int, "x"), executor.submit(diverge)
        foreign, lock = executor.submit(raise_what_only_the_job_can_import), executor.submit(threading.Lock)
        exits = executor.submit(sys.exit, 0)
    with pytest.raises(ValueError, match="invalid literal"):
        plain.result()
    error = awkward.exception()
    assert (type(error), str(error), error.step) == (Awkward, "loss nan at step 7", 7)
    assert 'raise Awkward(7, "nan")' in str(error.__cause__) and f"job {awkward.job_id} on a" in str(error.__cause__)
    assert isinstance(foreign.exception(), JobFailed) and "only_there.Odd: very" in str(foreign.exception())
    assert "could not be written" in str(lock.exception().__cause__)
    assert isinstance(exits.exception(), SystemExit)
    assert states(lab) == ["failed"] * 5 and "invalid literal" in lab.client.job(plain.job_id).reason


def test_only_the_last_attempt_of_a_job_that_succeeded_gives_a_result(lab):
    def return_and_die(second_status):
        if os.environ["GPUQUEUE_ATTEMPT"] == "2":
            os._exit(second_status)
        __import__("atexit").register(os._exit, 9)
        return "stale"

    lab.add("a")
    with Executor(mem="1G", retries=1) as executor:
        silent, dead = executor.submit(return_and_die, 0), executor.submit(return_and_die, 3)
        killed = executor.submit(signal.raise_signal, signal.SIGKILL)
    for future, text in ((silent, "exited before its call returned"), (dead, "exit status 3"), (killed, "SIGKILL")):
        with pytest.raises(JobFailed, match=text):
            future.result()


def test_a_call_that_runs_out_of_gpu_memory_is_queued_again_with_more(lab):
    def fit():
        if os.environ["GPUQUEUE_ATTEMPT"] == "1":
            raise RuntimeError("CUDA out of memory. Tried to allocate 1.00 GiB")
        return "fitted"

    lab.add("a")
    lab.outsider("a", 0, 2000)
    with Executor(mem="2G") as executor:
        future = executor.submit(fit)
    assert future.result() == "fitted"
    assert [(one.failure, one.mem_mib) for one in lab.client.attempts(future.job_id)] == [("oom", 2048), (None, 4096)]


def test_a_waiting_call_can_be_cancelled_and_a_running_one_only_through_its_job(lab, gated):
    lab.add("a")
    executor = Executor(exclusive=True)
    running, waiting, outside, last, dropped = (executor.submit(gated, name) for name in "abcde")
    until(lambda: running.running() and dropped.job_id)
    assert stat.S_IMODE(folders(lab)[0].stat().st_mode) == 0o700
    assert not running.cancel() and waiting.cancel() and not waiting.running()
    lab.client.cancel([outside.job_id])
    assert concurrent.futures.wait([waiting, outside], 30).done == {waiting, outside} and outside.cancelled()
    lab.client.wait(waiting.job_id, timeout=30)  # it is cancelled in the background, and must not get the GPU first
    lab.client.cancel(running.job_id)
    assert next(concurrent.futures.as_completed([running, last], 30)) is running and running.cancelled()
    until(last.running)
    executor.shutdown(wait=False, cancel_futures=True)
    assert dropped.cancelled() and not last.done()
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(int)
    lab.client.wait(dropped.job_id, timeout=30)
    (lab.work / "d").touch()
    executor.shutdown()
    assert last.result(0) == "d" and not folders(lab)
    assert states(lab) == ["cancelled", "cancelled", "cancelled", "succeeded", "cancelled"]


def test_a_cancelled_call_is_not_made_even_if_its_job_starts(lab, monkeypatch):
    monkeypatch.setattr(Tracker, "_cancel_jobs", lambda _: None)
    with Executor(mem="1G") as executor:
        future = executor.submit(os.mkdir, "made")
        until(lambda: future.job_id)
        assert future.cancel()
        lab.add("a")
    assert future.cancelled() and not (lab.work / "made").exists()
    assert "its caller is done with it" in lab.client.job(future.job_id).reason


def test_a_large_map_is_one_batch_of_one_kind_that_a_time_out_cancels(lab):
    big = os.urandom(100_000)
    with Executor() as executor:
        results = executor.map(lambda seed: big[seed], range(500), timeout=0)
        jobs = until(lab.client.jobs)
        assert len(jobs) == 500 and {job.batch for job in jobs} == {1}
        assert len({lab.redis.hget(f"rq:job:{job.id}", "origin") for job in jobs}) == 1
        assert sum(file.stat().st_size for file in folders(lab)[0].iterdir()) < 10 * len(big)
        with pytest.raises(TimeoutError):
            next(results)
    assert states(lab) == ["cancelled"] * 500 and not folders(lab)


def test_calls_with_other_arguments_are_other_kinds_and_redis_holds_no_argument(lab):
    with Executor() as executor:
        results = executor.map(lambda text: 0, ["my private words", "my private words", "others"], timeout=0)
        until(lab.client.jobs)
        first, second, third = (lab.redis.hget(f"rq:job:{n}", "origin") for n in (1, 2, 3))
        assert first == second != third
        assert b"private words" not in lab.redis.get("gq:spec:1")
        with pytest.raises(TimeoutError):
            next(results)


def test_calls_outlast_an_absence_of_redis_and_none_is_queued_twice(lab, gated, caplog):
    def lose_one_answer(*args, **options):
        patch.undo()
        publish(*args, **options)
        raise Unreachable("no answer")

    patch = pytest.MonkeyPatch()
    patch.setattr("gpuqueue.integrations.calls.tracker.publish", lose_one_answer)
    lab.add("a")
    with Executor(mem="1G") as executor:
        before = executor.submit(gated, "go")
        until(lambda: before.running() and before.job_id)
        lab.kill_redis()
        during = executor.submit(abs, -2)
        (lab.work / "go").touch()
        until(lambda: "cannot reach Redis" in caplog.text)
        lab.start_redis()
    assert (before.result(), during.result(), states(lab)) == ("go", 2, ["succeeded"] * 2)


def test_a_call_whose_job_redis_has_lost_fails_and_spares_the_job_that_took_its_id(lab):
    with Executor() as executor:
        future = executor.submit(int)
        until(lambda: future.job_id)
        lab.restart_redis(wipe=True)
        with pytest.raises(JobFailed, match="no longer has"):
            future.result(30)
        future = executor.submit(int)
        until(lambda: future.job_id)
        lab.restart_redis(wipe=True)
        assert Client().submit(["true"]).id == future.job_id
        future.cancel()
    assert [job.state for job in Client().jobs()] == ["queued"]


@pytest.mark.parametrize(
    "code",
    [
        "with gpuqueue.Executor(exclusive=True) as executor: list(executor.map(work, [1, 2]))",
        "with gpuqueue.Executor(exclusive=True) as executor: executor.map(work, [1, 2])",
        "list(gpuqueue.Executor(exclusive=True).map(work, [1, 2]))",
    ],
    ids=["in the block", "at its end", "with no block"],
)
def test_ctrl_c_cancels_the_jobs(lab, code):
    lab.add("a")
    driver = lab.spawn("login", sys.executable, "-c", INTERRUPTED + code)
    until((lab.work / "started").exists)
    driver.send_signal(signal.SIGINT)
    assert driver.wait(30) == -signal.SIGINT
    assert [job.state for job in lab.client.wait("1-2", timeout=30)] == ["cancelled"] * 2 and not folders(lab)


def test_bad_input_is_refused_and_queues_nothing(lab):
    with pytest.raises(InputError, match="Did you mean mem"):
        Executor(memm="1G")
    with pytest.raises(InputError, match="Set `folder`"):
        Executor(folder="missing").submit(int)
    with Executor() as executor:
        with pytest.raises(InputError, match="cannot be sent to a job"):
            executor.map(str, [1, threading.Lock()])
        with pytest.raises(InputError, match="more than 100,000 jobs"):
            executor.map(str, iter(int, 1))
        assert list(executor.map(str, [])) == []
    with Executor(after=[99]) as executor, pytest.raises(InputError, match="no job 99"):
        executor.submit(int).result()
    assert not lab.client.jobs() and not folders(lab)
    assert issubclass(gpuqueue.Executor, concurrent.futures.Executor)


def test_without_cloudpickle_the_error_gives_the_cure():
    code = "import sys; sys.modules['cloudpickle'] = None; from gpuqueue import *; Executor()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr.endswith("Run `pip install cloudpickle` in this environment.\n")
