"""Memory and compute that the driver does not put down to a job: in other containers, under WSL, and under MPS."""

import os
from dataclasses import replace

import pytest

from gpuqueue.attempts import lessons
from gpuqueue.attempts.effects import Learn
from gpuqueue.attempts.events import Exited, Sampled
from gpuqueue.attempts.live import LiveAttempt, Running
from gpuqueue.attempts.step import step
from gpuqueue.devices import desktop, mps
from gpuqueue.devices.usage import ClaimTracker
from gpuqueue.memory.estimates import Estimate
from gpuqueue.memory.meter import is_shared, own_util
from gpuqueue.model.gpus import Claim, Gpu, Process
from gpuqueue.model.jobs import Placement, Queue, Request, Spec, Tally
from tests.fake_nvml import environment, set_faults
from tests.unit.devices.test_sources import ask, training

JOB = Claim("job", "u", 10000, since=1, job=1)
SERVER = Process(7, 30, command="/usr/bin/nvidia-cuda-mps-server", util=90)


def reading(*processes, unlisted_mib=0, **fields):
    used_mib = unlisted_mib + sum(process.mem_mib for process in processes)
    gpu = Gpu(0, "g", total_mib=24000, used_mib=used_mib, free_mib=24000 - used_mib, util=0, processes=processes)
    return replace(gpu, **fields)


def here(mib):
    return Process(os.getpid(), mib, "u")


def sighted():
    """A tracker that has seen the driver give a process's figure."""
    tracker = ClaimTracker()
    tracker.attach(reading(here(500)), [])
    return tracker


def test_memory_that_stays_unlisted_is_a_neighbours():
    tracker, claim = sighted(), replace(JOB, pid=os.getpid())
    once, twice = (tracker.attach(reading(here(3000), unlisted_mib=9000), [claim], ["job"]) for _ in range(2))
    assert (once.outsiders, twice.outsiders, twice.claims[0].used_mib) == (False, True, 3000)
    assert is_shared(twice, "job", own_pids=[os.getpid()])


@pytest.mark.parametrize(("unlisted_mib", "claims"), [(600, []), (9000, [JOB])], ids=["driver", "other worker"])
def test_the_drivers_own_memory_and_another_workers_job_are_no_outsiders(unlisted_mib, claims):
    tracker = sighted()
    assert not any(tracker.attach(reading(unlisted_mib=unlisted_mib), claims).outsiders for _ in range(3))


@pytest.mark.parametrize(
    ("mib", "util", "wsl", "outsiders"),
    [(2900, 7, True, False), (2900, 7, False, True), (2900, 90, True, True), (9000, 0, True, True)],
)
def test_under_wsl_a_little_quiet_memory_is_the_windows_desktops(mib, util, wsl, outsiders):
    assert ClaimTracker().attach(reading(unlisted_mib=mib, util=util, wsl=wsl), []).outsiders == outsiders


def test_the_windows_desktops_compute_is_not_taken_for_a_jobs():
    assert [own_util(reading(util=util, wsl=True), "job", util_before=7) for util in (9, 60)] == [0, 53]


def test_a_busy_mps_server_works_for_its_clients():
    client = Process(8, 4000, util=0, claim="job")
    processes = mps.mark(desktop.mark([SERVER, client], (), 90))
    assert [(process.graphics, process.util) for process in processes] == [(True, 90), (False, None)]
    assert own_util(reading(*processes, util=90), "job", util_before=0) == 90


def test_a_busy_mps_server_with_no_listed_client_is_an_outsider():
    assert not mps.mark(desktop.mark([SERVER], (), 90))[0].graphics


def test_the_driver_is_read_as_wsl_mps_and_boards_with_no_lists_need(tmp_path):
    env = os.environ | environment(tmp_path, [24564] * 2) | {"WSL_DISTRO_NAME": "Ubuntu"}
    set_faults(tmp_path, "mps:0", "process-util:0", "no-memory:1", "no-lists:1")
    with training(env, "0,1", "--mib", "900", "--util", "0"):
        card, board = ask(env)
    assert (card.wsl, card.unified, card.processes[0].util) == (True, False, None)
    assert (board.unified, board.used_mib) == (True, None)


def run(before, readings, neighbours=(), **fields):
    """Return a job that has succeeded with no process of its own on these readings, and its effects on the way."""
    queue, spec = Queue(1, Request("u"), kind="k"), Spec("", "", kind="k")
    attempt = LiveAttempt("job", 1, "", 1, 0, queue, spec, Tally(), (Placement("a", "a"),), JOB, state=Running())
    attempt, tracker, effects = replace(attempt, **fields), sighted(), []
    for gpu in (before, replace(before)):
        tracker.attach(gpu, neighbours)
    for now, gpu in enumerate(readings, 1):
        attempt, more = step(attempt, Sampled((tracker.attach(replace(gpu), [JOB], ["job"]),)), now)
        effects += more
    return step(attempt, Exited(len(readings), 0), len(readings))[0], effects


@pytest.mark.parametrize(
    ("before", "during", "needed_no_gpu"),
    [
        (reading(), reading(), True),
        (reading(Process(5, 8000)), reading(Process(5, 8000)), True),
        (reading(unlisted_mib=8000), reading(unlisted_mib=8020), True),
        (reading(), reading(Process(5, 300)), False),
        (reading(), reading(Process(5, 300, graphics=True)), False),
        (reading(), reading(unlisted_mib=300), False),
        (reading(Process(5, 300)), reading(Process(5, 9000)), False),
        (reading(Process(5, 8000)), reading(Process(6, 4000)), False),
    ],
    ids=["quiet", "steady", "noise", "new process", "draws", "unlisted", "a daemon grows", "one goes, one comes"],
)
def test_a_job_needed_no_gpu_only_if_no_unexplained_memory_appeared(before, during, needed_no_gpu):
    attempt, _ = run(before, [before, during, during, *[before] * 7])
    assert attempt.needed_no_gpu == needed_no_gpu


def test_a_neighbouring_job_that_is_still_listed_after_its_claim_is_explained():
    neighbour = Claim("other", "u", 9000, pid=os.getpid())
    assert run(reading(here(8000)), [reading(here(8000))] * 5, [neighbour])[0].needed_no_gpu


def test_on_unified_memory_compute_with_no_listed_process_may_be_the_jobs():
    assert not run(reading(unified=True), [reading(unified=True, util=60)] * 5)[0].needed_no_gpu


def test_a_kind_that_should_need_no_gpu_is_doubted_once_when_much_memory_appears():
    known = Estimate(no_gpu=True)
    attempt, effects = run(reading(), [reading(Process(5, 9000))] * 5, known=known, source="no_gpu")
    assert effects.count(Learn()) == 1 and lessons.of_sighting(attempt)(known) == Estimate()
    assert Learn() not in run(reading(), [reading(Process(5, 300))] * 5, known=known, source="no_gpu")[1]
