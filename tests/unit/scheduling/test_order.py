from dataclasses import replace

import pytest

from gpuqueue.memory.estimates import Estimate
from gpuqueue.scheduling.placement import MAX_PLANNED, has_work_for
from tests.unit.scheduling.world import (
    GIB,
    MINUTE,
    NOW,
    STARVING_S,
    gpu,
    jobs,
    measured,
    node,
    running,
    snapshot,
    starts,
)

ONE_PLACE = node(gpu(), jobs_per_gpu=1)


def heads(*arguments, **fields):
    return [int(start.partition("@")[0]) for start in starts(*arguments, **fields)]


# Fair share and priority


def test_users_take_turns_however_many_jobs_they_queue():
    cluster = node(gpu(), gpu(), gpu(), gpu())
    assert heads(cluster, jobs(1, 20, count=99), jobs(100, 20, count=9, user="u2", batch=2)) == [1, 100, 1, 100]


def test_the_user_who_runs_least_goes_first_whatever_the_priority():
    cluster = node(gpu(24, running(20)), gpu())
    assert heads(cluster, jobs(1, 20, priority=9), jobs(2, 20, user="u2", batch=2)) == [2]


def test_between_equal_users_the_one_served_longer_ago_goes_first():
    waiting = jobs(1, 20), jobs(2, 20, user="u2", batch=2)
    assert heads(ONE_PLACE, *waiting, served_at={"u1": NOW - 1, "u2": NOW - 9}) == [2]


def test_priority_goes_before_the_older_batch_and_that_before_size():
    waiting = jobs(1, 2), jobs(2, 8, batch=2), jobs(3, 1, batch=3, priority=1)
    assert heads(node(gpu()), *waiting) == [3, 1, 2]


def test_a_job_that_does_not_fit_is_passed_over():
    assert heads(node(gpu(24, running(12))), jobs(2, 20, batch=2), jobs(3, 2, count=2, batch=3)) == [3, 3]


# Within a batch


def test_equal_jobs_go_in_line_order():
    assert heads(node(gpu()), jobs(3, 2), jobs(1, 2), jobs(2, 2)) == [1, 2, 3]
    assert heads(node(gpu(), gpu(), gpu()), jobs(3), jobs(1), jobs(2)) == [1, 2, 3]


def test_one_job_of_each_kind_is_probed_before_the_rest():
    waiting = jobs(1, measured(20), count=5), jobs(6, count=2), jobs(8, count=2)
    assert heads(node(gpu(), gpu(), gpu()), *waiting) == [6, 8, 1]


def test_the_kind_with_most_jobs_is_probed_first():
    assert heads(node(gpu()), jobs(1), jobs(2, count=9)) == [2]


def test_an_idle_gpu_does_not_wait_for_a_probe_elsewhere_but_a_shared_one_does():
    probe = running(23, kind="k", measuring=True, whole=True)
    assert starts(node(gpu(24, probe), gpu(24, running(2)), gpu()), jobs(2, count=5, kind="k")) == ["2@a:2"]


def test_the_largest_jobs_go_first_and_light_ones_fill_the_gaps():
    assert heads(node(gpu()), jobs(1, 2), jobs(2, 8), jobs(3, 20)) == [3, 1]


def test_a_long_job_goes_before_a_larger_but_much_shorter_one():
    assert heads(ONE_PLACE, jobs(1, measured(8, seconds=60)), jobs(2, measured(4, seconds=600))) == [2]


def test_a_kind_that_has_never_ended_counts_as_the_longest():
    assert heads(ONE_PLACE, jobs(1, measured(4, seconds=600)), jobs(2, measured(5))) == [2]


def test_a_job_that_only_large_cards_hold_goes_before_a_longer_one_that_fits_anywhere():
    waiting = jobs(1, measured(10, seconds=600), count=2), jobs(3, measured(20, seconds=60))
    assert starts(node(gpu(24), gpu(12)), *waiting) == ["3@a:0", "1@a:1"]


def test_jobs_on_several_gpus_go_before_single_ones():
    assert starts(node(gpu(), gpu()), jobs(1, 22), jobs(2, 8, gpus=2)) == ["2@a:0,1"]


def test_a_staggered_batch_starts_one_job_at_a_time():
    cluster = node(gpu(), gpu())
    assert heads(cluster, jobs(1, 2, count=2, stagger_s=2), jobs(3, 1, stagger_s=2)) == [1]
    assert heads(cluster, jobs(1, 2, stagger_s=2, paused_s=1), jobs(2, 2, batch=2)) == [2]


# Which GPU


def test_an_idle_gpu_on_any_node_comes_before_sharing():
    cluster = [node(gpu(24, running(2))), node(gpu(), name="b")]
    assert starts(cluster, jobs(2, 2), home="a") == ["2@b:0"]


def test_between_equal_places_the_deciding_node_takes_the_job():
    assert starts([node(gpu()), node(gpu(), name="b")], jobs(1, 2), home="b") == ["1@b:0"]


def test_a_small_job_leaves_the_large_card_alone():
    assert starts(node(gpu(48), gpu(12), gpu(24)), jobs(1, 8)) == ["1@a:1"]


def test_a_shared_gpu_is_chosen_by_the_tightest_fit():
    assert starts(node(gpu(24, running(4)), gpu(24, running(16))), jobs(3, 6)) == ["3@a:1"]


def test_spare_compute_counts_for_more_than_a_tight_fit():
    cluster = node(gpu(24, running(4, util=30)), gpu(24, running(16, util=80)))
    assert starts(cluster, jobs(3, measured(6, util=50))) == ["3@a:0"]


def test_a_probe_takes_the_emptiest_gpu():
    assert starts(node(gpu(12), gpu(48), gpu(24)), jobs(1)) == ["1@a:1"]


@pytest.mark.parametrize(("waited_s", "expected"), [(9 * MINUTE, []), (11 * MINUTE, [2])])
def test_a_probe_waits_ten_minutes_for_half_a_card(waited_s, expected):
    assert heads(node(gpu(24, running(14))), jobs(2, waited_s=waited_s)) == expected


@pytest.mark.parametrize("neighbour", [{"user": "u2"}, {"age_s": 61 * MINUTE}])
@pytest.mark.parametrize(("gib", "expected"), [(13, [2]), (9, [1, 2])])
def test_a_provisional_estimate_joins_an_old_or_another_users_job_only_with_half_the_card_to_spare(
    neighbour, gib, expected
):
    cluster = node(gpu(24, running(gib, **neighbour)))
    assert sorted(heads(cluster, jobs(1, Estimate(seen_mib=GIB)), jobs(2, measured(1)))) == expected


def test_a_margin_does_not_shut_a_kind_out_of_a_card_with_a_desktop():
    desktop = gpu(24, outside_gib=3, outsiders=False)
    assert heads(node(desktop), jobs(1, measured(20.5))) == [1]


@pytest.mark.parametrize("card", [gpu(24, running(2), busy=True), gpu(24, running(2, util=50), running(2, util=50))])
def test_full_compute_is_shared_only_on_request_or_after_thirty_minutes(card):
    assert heads(node(card), jobs(3, 2)) == []
    assert heads(node(card), jobs(3, 2, jobs_per_gpu=3)) == [3]
    assert heads(node(card), jobs(3, 2, waited_s=STARVING_S)) == [3]


def test_jobs_known_to_fill_the_compute_do_not_pile_up_before_the_driver_shows_it():
    assert heads(node(gpu()), jobs(1, measured(2, util=100), count=3)) == [1]


def test_a_gpu_that_two_peoples_workers_offer_is_given_out_once():
    card = node(gpu())
    cluster = [replace(card, id=user, user=user) for user in ("u1", "u2")]
    waiting = jobs(1, 20), jobs(2, 20, user="u2", batch=2)
    assert heads(cluster, *waiting, served_at={"u1": NOW - 1}) == [2]


def test_host_memory_is_counted_as_jobs_are_planned():
    assert heads(node(gpu(), free_ram_mib=25 * GIB), jobs(1, measured(2, ram_mib=10 * GIB), count=3)) == [1, 1]


def test_cpu_jobs_take_cores_and_wait_for_no_gpu():
    assert starts(node(gpu(24, running(23)), free_cpus=2), jobs(2, 0, count=5, gpus=0)) == ["2@a:", "2@a:"]


# Several GPUs


def paired(*cards):
    """GPUs 0 and 1 are close, and so are 2 and 3."""
    return node(
        *(replace(c, distances=tuple(1 + 4 * (i // 2 != j // 2) for j in range(4))) for i, c in enumerate(cards))
    )


def test_two_gpus_are_a_close_pair():
    assert starts(paired(gpu(24, outside_gib=20), gpu(), gpu(), gpu()), jobs(1, 10, gpus=2)) == ["1@a:2,3"]


def test_like_cards_come_before_close_ones():
    assert starts(paired(gpu(24), gpu(12), gpu(48), gpu(24)), jobs(1, 10, gpus=2)) == ["1@a:0,3"]


def test_unlike_cards_are_used_only_where_the_node_has_no_like_ones():
    assert starts(node(gpu(24), gpu(12)), jobs(1, 10, gpus=2)) == ["1@a:0,1"]
    assert starts(node(gpu(24), gpu(12), gpu(24, running(20))), jobs(2, 10, gpus=2)) == []


def test_under_a_limit_a_job_takes_the_gpus_that_its_user_already_has():
    cluster = paired(gpu(24, running(2)), gpu(), gpu(), gpu(24, running(2)))
    assert starts(cluster, jobs(3, 10, gpus=2), max_gpus=2) == ["3@a:0,3"]


# The cost of a round


def test_a_round_plans_a_bounded_number_of_starts_and_the_deciding_node_first():
    cluster = [node(*[gpu()] * 8, name=f"n{number:02}") for number in range(32)]
    planned = starts(cluster, jobs(1, 2, count=100_000), home="n31")
    assert len(planned) == MAX_PLANNED and planned[0] == "1@n31:0"


def test_a_node_has_work_only_if_a_job_fits_on_it():
    seen = snapshot([node(gpu(12)), node(gpu(24), name="b")], jobs(1, 20))
    assert not has_work_for(seen, "a") and has_work_for(seen, "b")
