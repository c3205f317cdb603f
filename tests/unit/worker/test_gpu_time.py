"""What a worker makes of its looks at the GPUs, for the usage report."""

from collections import Counter
from dataclasses import replace

import pytest

from gpuqueue.attempts.live import Listing, LiveAttempt, Running
from gpuqueue.model.gpus import Claim, Gpu, Process
from gpuqueue.model.jobs import Queue, Request, Spec, Tally
from gpuqueue.worker.reporting.gpu_time import GpuTime

A, B = (Claim(key, "ann", 2000, job=job, used_mib=1000) for job, key in enumerate("ab"))
UNTOUCHED = replace(A, used_mib=0)
PICK = Claim("pick-7-1.00", "bo", 2000)
BY_HAND, HIDDEN = Process(9, 3000, "bo"), Process(9, 3000)


def gpu(*claims, util=0, processes=(), uuid="GPU-0", **fields):
    return Gpu(0, uuid, "T4", util=util, claims=claims, processes=tuple(processes), **fields)


def of(claim, util):
    return Process(claim.job + 1, 1000, claim.user, util=util, claim=claim.key)


def attempt(claim, **fields):
    record = (claim.key, claim.job, "", 1, 0, Queue(1, Request(claim.user)), Spec("", ""), Tally(), (), claim)
    return LiveAttempt(*record, **{"state": Running(), "pid": 5} | fields)


def seconds(watcher):
    found = Counter()
    for span in watcher.unsent(0):
        found[f"{span.what} {span.user}".strip()] += span.end - span.start
    return +found


def watched(gpus, attempts=(), times=range(11), watcher=None):
    watcher = watcher or GpuTime()
    for now in times:
        watcher.look(gpus, attempts, now)
    return watcher


@pytest.mark.parametrize(
    ("card", "own", "expected"),
    [
        (gpu(), [], {"gpu_free": 10}),
        (gpu(UNTOUCHED), [A], {"gpu_held": 10, "idle ann": 10}),
        (gpu(A, B), [A, B], {"gpu_held": 10, "idle ann": 20}),
        (gpu(A, B, util=50, processes=[of(A, 50), of(B, 0)]), [A, B], {"gpu_computing": 10, "idle ann": 10}),
        (gpu(UNTOUCHED, B, util=50, processes=[of(B, None)]), [A, B], {"gpu_computing": 10, "idle ann": 10}),
        (gpu(A, B, util=50, processes=[of(A, None), of(B, None)]), [A, B], {"gpu_computing": 10}),
        (gpu(UNTOUCHED, util=50, processes=[HIDDEN]), [A], {"gpu_computing": 10}),
        (gpu(A, util=None, processes=[of(A, None)]), [A], {"gpu_computing": 10}),
        (gpu(A), [], {"gpu_held": 10}),
        (gpu(A, problem="fell off the bus"), [A], {}),
    ],
    ids=[
        "free",
        "never touched",
        "two idle jobs",
        "one of two computes",
        "absent beside a neighbour",
        "no figure for each process",
        "processes that cannot be told apart",
        "no figure at all",
        "another worker's job",
        "unreadable",
    ],
)
def test_a_job_is_idle_only_where_that_is_known(card, own, expected):
    assert seconds(watched([card], list(map(attempt, own)))) == expected


def test_each_gpu_of_a_job_is_judged_alone():
    cards = [gpu(A, util=90), *(gpu(UNTOUCHED, uuid=f"GPU-{n}") for n in (1, 2, 3))]
    assert seconds(watched(cards, [attempt(A)]))["idle ann"] == 30


@pytest.mark.parametrize("fields", [{"pid": None}, {"listing": Listing.SUPERSEDED}, {"listing": Listing.FOREIGN}])
def test_an_attempt_that_has_no_gpu_hours_has_no_idle_ones(fields):
    assert seconds(watched([gpu(A)], [attempt(A, **fields)])) == {"gpu_held": 10}


@pytest.mark.parametrize(
    ("card", "users"),
    [
        (gpu(processes=[BY_HAND, replace(BY_HAND, pid=10)], outsiders=True), ["bo"]),
        (gpu(PICK), ["bo"]),
        (gpu(PICK, processes=[BY_HAND, replace(BY_HAND, user="cy")], outsiders=True), ["bo", "cy"]),
        (gpu(processes=[HIDDEN], outsiders=True), ["(unknown)"]),
        (gpu(outsiders=True, unlisted_mib=4000), ["(unknown)"]),
        (gpu(PICK, processes=[HIDDEN], outsiders=True), ["bo"]),
        (gpu(UNTOUCHED, processes=[HIDDEN], outsiders=True), []),
        (gpu(processes=[replace(BY_HAND, graphics=True)]), []),
        (gpu(replace(A, job=None)), []),
    ],
)
def test_outside_use_counts_once_for_each_user_of_a_gpu(card, users):
    found = seconds(watched([card]))
    assert {name: found[name] for name in found if name.startswith("outside")} == {f"outside {u}": 10 for u in users}
    assert sum(found[name] for name in found if name.startswith("gpu_")) == 10


def test_a_process_that_is_listed_for_a_moment_after_its_job_is_no_outside_use():
    watcher = watched([gpu(processes=[BY_HAND], outsiders=True)], times=[0, 1])
    assert seconds(watched([gpu()], times=[9, 10], watcher=watcher)) == {"gpu_free": 10}


def test_time_in_which_the_worker_did_not_look_is_not_counted():
    assert seconds(watched([gpu(A)], [attempt(A)], times=[0, 1, 500, 502])) == {"gpu_held": 3, "idle ann": 3}


def test_spans_stay_until_they_have_been_sent():
    watcher = watched([gpu()], times=[11, 12], watcher=watched([gpu(A)]))
    assert seconds(watcher) == seconds(watcher) == {"gpu_held": 11, "gpu_free": 1}
    watcher.note_sent()
    assert seconds(watched([gpu()], times=[14], watcher=watcher)) == {"gpu_free": 2}
