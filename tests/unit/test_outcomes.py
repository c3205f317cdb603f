"""The rules by which a job runs again, and what its kind learns."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuqueue.attempts.outcomes import Cause, Ending, RunConditions, judge
from gpuqueue.memory.estimates import Estimate, Measurement, after_oom, after_sighting, after_success
from gpuqueue.memory.meter import Meter, is_shared, others_util, own_util
from gpuqueue.model.gpus import Claim, Gpu, Process
from gpuqueue.model.jobs import Queue, Request, Spec, Tally
from gpuqueue.model.nodes import Node
from gpuqueue.scheduling.placement import decide
from gpuqueue.scheduling.snapshot import Snapshot, Waiting

SPEC, REQUEST = Spec("train", "/"), Request("u")
SHARED = RunConditions("a", reserved_mib=5000, peak_mib=4000, card_mib=12000, largest_mib=24000)


def oom(requested_mib=2000, seconds=5):
    return Ending(
        Cause.EXIT,
        seconds,
        1,
        tail=f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {requested_mib} MiB.".encode(),
    )


def verdict(ending, setting=SHARED, spec=SPEC, request=REQUEST, tally=Tally()):  # noqa: B008
    return judge(7, spec, request, tally, ending, setting)


def test_out_of_memory_doubles_and_then_gets_a_gpu_to_itself():
    first = verdict(oom())
    assert (first.state, first.floor_mib, first.request.alone, first.tally.failures) == ("queued", 10000, False, 0)
    assert verdict(oom(), tally=first.tally).request.alone


def test_a_job_that_fails_alone_needs_a_larger_card_and_on_the_largest_fails_for_good():
    assert verdict(oom(), replace(SHARED, alone=True)).request.larger_than_mib == 12000
    assert verdict(oom(), replace(SHARED, alone=True, card_mib=24000), replace(SPEC, retries=3)).state == "failed"


def test_a_neighbours_fault_costs_no_memory_once():
    first = verdict(oom(500))
    assert (first.state, first.floor_mib, first.request) == ("queued", 0, REQUEST)
    assert verdict(oom(500), tally=first.tally).floor_mib == 10000


@pytest.mark.parametrize("ending", [oom(), Ending(Cause.LOST, detail="gone")], ids=["oom", "lost"])
@pytest.mark.parametrize(
    ("restart", "seconds", "state"),
    [("auto", 599, "queued"), ("auto", 600, "failed"), ("always", 9999, "queued"), ("never", 1, "failed")],
)
def test_only_a_young_attempt_is_restarted_unasked(ending, restart, seconds, state):
    found = verdict(replace(ending, seconds=seconds), spec=replace(SPEC, restart=restart))
    assert found.state == state and ("gpuqueue retry 7" in found.reason) == (state == "failed")


def test_the_words_in_a_good_runs_log_are_no_failure():
    assert verdict(replace(oom(), exit_code=0)).state == "succeeded"


def test_a_failed_launch_is_tried_on_one_other_node_unless_the_job_may_have_done_work():
    not_found, setting = Ending(Cause.EXIT, 0, 127), replace(SHARED, other_node=True, peak_mib=0)
    first = verdict(not_found, setting)
    assert (first.state, first.request.avoid) == ("queued", ("a",))
    assert verdict(not_found, setting, request=first.request).state == "failed"
    assert verdict(not_found, replace(setting, other_node=False)).state == "failed"
    assert verdict(not_found, setting, replace(SPEC, restart="never")).state == "failed"
    assert verdict(not_found, replace(setting, peak_mib=4000)).failure == "exit"


ENDINGS = [
    oom(),
    oom(10),
    Ending(Cause.LOST),
    Ending(Cause.LAUNCH),
    Ending(Cause.EXIT, 0, 1),
    Ending(Cause.EXIT, 0, 127),
]


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from(ENDINGS), st.booleans()), min_size=1, max_size=5), st.booleans())
def test_no_mix_of_failures_loops(pattern, declared):
    spec, request, tally = (
        replace(SPEC, retries=2, restart="always"),
        replace(REQUEST, mem_mib=declared or None),
        Tally(),
    )
    for ending, alone in pattern * 30:
        found = verdict(ending, replace(SHARED, alone=alone, other_node=True), spec, request, tally)
        if found.state != "queued":
            break
        request, tally = found.request, found.tally
    assert found.state == "failed"


def succeeded(known, peak_mib):
    return after_success(known, Measurement(1, peak_mib, known.mib or peak_mib), 10, had_whole_gpu=False)


def test_an_estimate_is_provisional_until_a_success_and_follows_runs_down():
    known = after_sighting(Estimate(), Measurement(1, 8000, 24000))
    assert (known.mib, known.provisional) == (10000, True)
    known = succeeded(known, 8000)
    assert (known.mib, known.provisional) == (8400, False)
    for expected_mib in (8400, 8400, 2100):
        known = succeeded(known, 2000)
        assert known.mib == expected_mib


def test_a_raise_outlasts_the_success_of_a_run_that_started_before_it():
    known = after_oom(succeeded(Estimate(), 4000), 9000)
    assert after_success(known, Measurement(1, 4000, 4200), 10, had_whole_gpu=False).mib == 9000
    assert succeeded(known, 6000).mib == 6300


def test_a_probe_settles_only_on_time_spent_computing_without_growth():
    meter = Meter()
    for used_mib, util, seconds in [(0, 0, 500), (1000, 0, 500), (3000, 50, 14), (6000, 50, 4)]:
        for _ in range(seconds):
            meter = meter.after(1, used_mib, util)
            assert not meter.settled(15)
    meter = meter.after(2, 6000, 50)
    assert meter.settled(15) and (meter.peak_mib, meter.util) == (6000, 50)


@pytest.mark.parametrize(
    ("util", "neighbour_util", "own"), [(40, 40, 0), (70, 40, 30), (70, None, 20), (100, 100, None)]
)
def test_a_neighbours_compute_is_not_taken_for_the_probes(util, neighbour_util, own):
    claims = (Claim("other", "u", 1, util=neighbour_util, used_mib=1), Claim("me", "u", 1, used_mib=1))
    assert own_util(Gpu(0, "g", util=util, claims=claims), "me", util_before=50) == own


def test_a_desktops_compute_is_not_taken_for_the_probes():
    desktop = Gpu(0, "g", util=3, processes=(Process(1, 1500, graphics=True),))
    probing = replace(desktop, claims=(Claim("me", "u", 1, used_mib=1),))
    assert [own_util(replace(probing, util=util), "me", others_util(desktop)) for util in (4, 43)] == [0, 40]


def test_a_run_that_only_held_memory_is_no_measurement():
    meter = Meter()
    for _ in range(100):
        meter = meter.after(1, 3000, 0)
    assert not meter.saw_work(15)


@pytest.mark.parametrize(("mib", "own_pids", "shared"), [(300, (), False), (5000, (), True), (5000, (1,), False)])
def test_neither_a_small_outsider_nor_the_jobs_own_dead_process_is_a_neighbour(mib, own_pids, shared):
    gpu = Gpu(0, "g", total_mib=24000, processes=(Process(1, mib, "u"),), outsiders=True)
    assert is_shared(gpu, "me", own_pids) == shared


@pytest.mark.parametrize("estimate", [Estimate(floor_mib=12288), Estimate((3000,), floor_mib=24000)])
def test_no_doubling_shuts_a_kind_out_of_an_idle_card_with_a_desktop(estimate):
    gpu = Gpu(0, "g", total_mib=12288, used_mib=1500, free_mib=10788, util=0)
    waiting = Waiting(Queue(1, REQUEST, kind="k"), estimate=estimate)
    assert decide(Snapshot([Node("a", "a", "u", (gpu,))], [waiting])).starts


@pytest.mark.parametrize("later", ["torch.distributed.DistBackendError: NCCL error", "OSError: [Errno 16] busy"])
def test_errors_in_the_wake_of_running_out_of_memory_do_not_hide_it(later):
    assert verdict(replace(oom(), tail=oom().tail + f"\n{later}\n".encode())).failure == "oom"
    assert verdict(replace(oom(), tail=oom().tail + f"\nstep 5 loss 0.3\n{later}\n".encode())).failure == "exit"
