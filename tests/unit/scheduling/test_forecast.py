"""A forecast follows the scheduler, and says nothing where times are unknown."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuqueue.model.holdings import Holding
from gpuqueue.model.resources import Resources
from gpuqueue.scheduling.forecast import MAX_ROUNDS, forecast
from gpuqueue.scheduling.run_times import BatchLoad, RunTimes
from tests.unit.scheduling.world import NOW, gpu, jobs, measured, node, running, snapshot


def forecast_s(cluster, *waiting, kind_s=None, job_s=None, blocked=0):
    """Return the seconds until each queue's starts, and until each batch's finish."""
    named = [replace(one, name=one.head) for one in waiting]
    claims = [claim for card in cluster.gpus for claim in card.claims]
    counts = Counter({1: blocked}) + sum((Counter({one.queue.batch: one.count}) for one in waiting), Counter())
    loads = {}
    for batch in {*counts, *(claim.batch for claim in claims)}:
        ages = [NOW - claim.since for claim in claims if claim.batch == batch]
        loads[batch] = BatchLoad(counts[batch], len(ages), sum(ages), job_s)
    found = forecast(snapshot(cluster, *named), RunTimes(kind_s or {}, loads))
    starts = {name: [round(at - NOW) for at in times] for name, times in found.starts.items()}
    return starts, {batch: round(at - NOW) for batch, at in found.finishes.items()}


def test_jobs_start_as_those_before_them_end_and_a_small_one_fills_the_gap():
    cluster = node(gpu(24, running(16, kind="old", age_s=40)))
    large, small = jobs(1, measured(15, seconds=100), 2, batch=2), jobs(3, measured(4, seconds=30), 2, batch=3)
    assert forecast_s(cluster, large, small, kind_s={"old": 100}) == (
        {1: [60, 160], 3: [0, 30]},
        {1: 60, 2: 260, 3: 60},
    )


@pytest.mark.parametrize("kind_s", [{}, {"old": 30}], ids=["unknown", "overrun"])
def test_nothing_is_said_of_a_job_whose_time_is_unknown_or_overrun_nor_of_what_waits_for_it(kind_s):
    cluster = node(gpu(24, running(16, kind="old", age_s=40)))
    assert forecast_s(cluster, jobs(1, measured(15, seconds=100), batch=2), kind_s=kind_s, job_s=50) == ({}, {})


def test_jobs_that_declare_their_memory_take_the_mean_time_of_their_batch():
    assert forecast_s(node(gpu(24, running(16, age_s=40))), jobs(1, 16), job_s=100) == ({1: [60]}, {1: 160})


def test_jobs_beyond_the_last_round_or_behind_a_gate_go_on_at_the_pace_so_far():
    starts, finishes = forecast_s(node(gpu(24), gpu(24)), jobs(1, 16, 990), job_s=10, blocked=10)
    assert len(starts[1]) == 2 * MAX_ROUNDS and finishes == {1: 5000}


def test_a_stagger_is_respected():
    assert forecast_s(node(gpu(24)), jobs(1, 2, 3, stagger_s=5, paused_s=2), job_s=100) == ({1: [2, 7, 12]}, {1: 112})


def test_a_batch_at_its_cap_goes_on_as_its_jobs_end():
    cluster, capped = (
        node(gpu(24, running(2, age_s=40))),
        replace(jobs(1, 2, 3, max_running=1), batch_running=1),
    )
    assert forecast_s(cluster, capped, job_s=100) == ({1: [60, 160, 260]}, {1: 360})


def test_the_end_of_another_batchs_job_does_not_lift_a_cap():
    cluster, capped = node(gpu(24, running(2, age_s=90))), jobs(1, 2, 3, batch=2, max_running=1)
    assert forecast_s(cluster, capped, job_s=100) == ({1: [0, 100, 200]}, {1: 10, 2: 300})


def test_a_job_with_no_gpu_frees_its_place_under_a_cap():
    capped = replace(jobs(1, 2, max_running=1), name=1, batch_running=1)
    assert forecast(snapshot(node(gpu(24)), capped), RunTimes({}, {1: BatchLoad(1, 1, 40, 100)})).starts == {
        1: [NOW + 60]
    }


def test_a_job_with_no_gpu_is_judged_by_its_age():
    for age_s, finishes in ((40, {1: NOW + 60}), (400, {})):
        assert forecast(snapshot(node(gpu())), RunTimes({}, {1: BatchLoad(0, 1, age_s, 100)})).finishes == finishes


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.integers(0, 300), max_size=3), st.integers(1, 200), st.integers(1, 5))
def test_no_forecast_is_in_the_past(ages_s, job_s, count):
    cluster = node(gpu(24, *(running(7, age_s=age_s) for age_s in ages_s)))
    times = RunTimes({}, {1: BatchLoad(count, len(ages_s), sum(ages_s), job_s)})
    found = forecast(snapshot(cluster, jobs(1, 7, count)), times)
    assert all(at > NOW for at in found.finishes.values()) and all(at >= NOW for at in found.starts[""])


def limited(waiting, seconds):
    return replace(waiting, time_limit_s=seconds)


def test_time_limits_give_starts_where_history_cannot_but_no_finish():
    cluster = node(gpu(24, running(16, kind="new", limit_at=NOW + 500)))
    assert forecast_s(cluster, limited(jobs(1, 16, 2, batch=2), 100)) == ({1: [500, 600]}, {})


@pytest.mark.parametrize(("seconds", "start_s"), [(100, 60), (900, 500), (30, 500)], ids=["sooner", "later", "overrun"])
def test_history_counts_where_it_ends_a_job_before_its_limit(seconds, start_s):
    cluster = node(gpu(24, running(16, kind="old", age_s=40, limit_at=NOW + 500)))
    assert forecast_s(cluster, jobs(1, 16, batch=2), kind_s={"old": seconds})[0] == {1: [start_s]}


def test_a_job_that_is_past_its_limit_is_about_to_end():
    assert forecast_s(node(gpu(24, running(16, limit_at=NOW - 5))), jobs(1, 16, batch=2))[0] == {1: [1]}


def test_the_limit_of_a_job_with_no_gpu_says_when_its_cores_come_free():
    cores = Resources(cpus=8)
    cluster = node(gpu(), free_cpus=0, holdings=(Holding("cpu", 5, "u2", cores, cores, NOW + 70),))
    assert forecast_s(cluster, jobs(1, 2, resources=cores))[0] == {1: [70]}


def test_a_wide_job_has_its_start_though_most_of_the_clusters_jobs_end_before_then():
    def card(number):
        return gpu(24, running(22, limit_at=NOW + 60 * number))

    cluster = [node(*(card(16 * index + n) for index in range(8)), name=f"n{n}") for n in range(1, 17)]
    wide = replace(jobs(9, 20, gpus=8), name="wide")
    assert forecast(snapshot(cluster, wide), RunTimes()).starts == {"wide": [NOW + 60 * (16 * 7 + 1)]}


def test_a_trial_frees_its_gpu_at_the_short_time_and_the_rest_of_its_sweep_is_not_counted_on():
    cluster = node(gpu(24, running(20, limit_at=NOW + 9000)), gpu(24))
    sweep = replace(jobs(1, 20, 2, batch=2), name="sweep", restarts_cleanly=True)
    test = replace(jobs(3, 20, batch=3), name="test", time_limit_s=60)
    found = forecast(snapshot(cluster, sweep, test, short_gpus=1), RunTimes())
    assert found.starts == {"sweep": [NOW, NOW + 9000], "test": [NOW + 900]}
