from dataclasses import replace

import pytest

from gpuqueue.memory.estimates import Estimate
from tests.unit.scheduling.world import GIB, MINUTE, NOW, STARVING_S, gpu, jobs, measured, node, running, starts

HOUR = 60 * MINUTE
LARGE = jobs(10, 20, batch=2, waited_s=STARVING_S)
LIGHT = jobs(20, 6, batch=3)
THEIRS = jobs(30, 6, user="u2", batch=4)


def test_a_gpu_is_reserved_only_after_thirty_minutes():
    cluster = node(gpu(24, running(12)))
    assert starts(cluster, replace(LARGE, waited_s=29 * MINUTE), LIGHT) == ["20@a:0"]
    assert starts(cluster, LARGE, LIGHT) == []


def test_a_reservation_keeps_other_users_off_too():
    assert starts(node(gpu(24, running(12, user="u2"))), LARGE, THEIRS) == []


def test_only_a_users_front_job_gets_a_reservation():
    cluster = node(gpu(24, running(12, user="u2")))
    assert starts(cluster, jobs(1, 14), LARGE, LIGHT) == ["20@a:0"]


@pytest.mark.parametrize(
    "hopeless", [jobs(1, 60), jobs(1, 2, node_names=("z",)), jobs(1, 2, gpus=2), jobs(1, 0, gpus=0)]
)
def test_a_job_that_no_reservation_would_help_does_not_hide_the_next(hopeless):
    assert starts(node(gpu(24, running(12)), free_cpus=0), hopeless, LARGE, LIGHT) == []


@pytest.mark.parametrize("card", [gpu(24, running(2), outside_gib=8), gpu(24, running(2), running(8, batch=None))])
def test_nothing_is_reserved_where_an_outsider_or_a_pick_would_still_be_in_the_way(card):
    assert starts(node(card), LARGE, LIGHT) == ["20@a:0"]


def test_the_gpu_that_will_have_room_soonest_is_reserved():
    cluster = node(gpu(24, running(12, left_s=9000)), gpu(24, running(12, left_s=90)), gpu(24, running(12)))
    assert starts(cluster, LARGE, replace(LIGHT, count=9)) == ["20@a:0", "20@a:2"]


def test_with_no_times_known_the_gpu_with_fewest_blockers_is_reserved():
    cluster = node(gpu(24, running(6), running(6)), gpu(24, running(12)))
    assert starts(cluster, LARGE, replace(LIGHT, count=9)) == ["20@a:0"]


def test_a_job_that_fits_beside_the_starving_one_may_backfill():
    assert starts(node(gpu(24, running(12))), LARGE, jobs(20, 2, count=2, batch=3)) == ["20@a:0"]


@pytest.mark.parametrize(("seconds", "expected"), [(500, ["20@a:0"]), (700, [])])
def test_a_job_that_ends_in_time_may_backfill(seconds, expected):
    cluster = node(gpu(24, running(12, left_s=600)))
    assert starts(cluster, LARGE, jobs(20, measured(6, seconds=seconds), batch=3)) == expected


def test_nothing_backfills_a_gpu_that_is_reserved_for_a_provisional_estimate():
    unproven = jobs(10, Estimate(seen_mib=12 * GIB), batch=2, waited_s=STARVING_S)
    assert starts(node(gpu(24, running(12))), unproven, jobs(20, 1, batch=3)) == []


def test_idle_gpus_are_reserved_for_a_job_that_needs_several():
    cluster = node(gpu(), gpu(24, running(12)), gpu(24, running(6), running(6)))
    pair = jobs(10, 20, gpus=2, batch=2, waited_s=STARVING_S)
    assert starts(cluster, pair, replace(LIGHT, count=9)) == ["20@a:2"]


@pytest.mark.parametrize(
    ("blocker", "waited_h", "expected"),
    [
        (running(20, age_s=59 * MINUTE), 1, []),
        (running(20, age_s=5 * HOUR), 9, ["20@a:0"]),
        (running(20, age_s=5 * HOUR), 10, []),
        (running(20, age_s=5 * HOUR, left_s=MINUTE), 1, []),
        (running(20, age_s=5 * HOUR, left_s=-MINUTE), 1, ["20@a:0"]),
    ],
)
def test_a_gpu_stands_idle_behind_a_long_job_only_after_a_wait_in_proportion(blocker, waited_h, expected):
    pair = jobs(10, 20, gpus=2, batch=2, waited_s=waited_h * HOUR)
    assert starts(node(gpu(), gpu(24, blocker)), pair, LIGHT) == expected


def test_the_node_with_fewest_gpus_left_to_wait_for_is_reserved():
    cluster = [node(*[gpu(24, running(12, age_s=600)) for _ in "01"]), node(gpu(), gpu(24, running(20)), name="b")]
    assert starts(cluster, jobs(10, 20, gpus=2, batch=2, waited_s=STARVING_S), LIGHT) == ["20@a:0"]


@pytest.mark.parametrize(("nodes", "expected"), [((), ["20@b:0"]), (("b",), [])])
def test_a_second_node_is_reserved_only_for_a_multi_gpu_job_that_cannot_reuse_the_first(nodes, expected):
    cluster = [node(gpu(), gpu(24, running(20, user="u4")), name=name) for name in "ab"]
    older = jobs(10, 20, gpus=2, user="u2", batch=2, waited_s=2 * STARVING_S)
    younger = jobs(11, 20, gpus=2, user="u3", batch=4, waited_s=STARVING_S, node_names=nodes)
    assert starts(cluster, older, younger, LIGHT) == expected


def test_two_starving_users_get_a_gpu_each():
    cluster = node(*(gpu(24, running(12, user="u3")) for _ in range(3)))
    other = jobs(11, 20, user="u2", batch=5, waited_s=STARVING_S)
    assert len(starts(cluster, LARGE, other, replace(LIGHT, count=9))) == 1


def test_a_starving_job_goes_before_a_lighter_one_whose_user_is_just_ahead_in_turn():
    cluster = node(gpu(), gpu(12, running(5), running(5), running(1, user="u2")))
    assert starts(cluster, LARGE, THEIRS) == ["10@a:0"]


def test_a_long_backlog_does_not_keep_a_newcomer_out():
    backlog = [jobs(number, 20, batch=number, waited_s=STARVING_S) for number in range(1, 9)]
    assert starts(node(gpu()), *backlog, THEIRS, served_at={"u1": NOW - 60}) == ["30@a:0"]


def test_a_user_far_over_their_share_gets_no_reservation_against_the_others():
    cluster = node(gpu(24, running(12, user="u2")), gpu(12, running(4), running(4), running(3)))
    assert starts(cluster, LARGE, THEIRS) == ["30@a:0"]


def test_a_node_is_reserved_whole_for_a_job_that_is_short_of_host_memory():
    hungry = jobs(10, measured(2, ram_mib=40 * GIB), batch=2, waited_s=STARVING_S)
    cluster = [node(gpu(24, running(2)), gpu(), free_ram_mib=20 * GIB), node(gpu(8), name="b", user="u2")]
    assert starts(cluster, hungry, LIGHT, THEIRS) == ["30@b:0"]


def test_at_the_limit_a_users_lighter_jobs_wait_for_their_starving_one_but_other_users_do_not():
    cluster = [node(gpu(24, running(2)), gpu()), node(gpu(24, running(2)), name="b")]
    pair = jobs(10, 20, gpus=2, batch=2, waited_s=STARVING_S)
    assert starts(cluster, pair, LIGHT, THEIRS, max_gpus=2, served_at={"u2": NOW}) == ["30@a:1"]


def test_a_job_larger_than_the_limit_holds_nothing_up():
    pair = jobs(10, 2, gpus=2, batch=2, waited_s=STARVING_S)
    assert starts(node(gpu(), gpu()), pair, LIGHT, max_gpus=1) == ["20@a:0"]


def test_a_batch_reserves_half_a_card_for_its_next_probe():
    cluster = node(gpu(24, running(9, age_s=20), running(5)), jobs_per_gpu=4)
    assert starts(cluster, jobs(10), jobs(20, measured(8))) == []
    assert starts(cluster, jobs(10), jobs(20, measured(4))) == ["20@a:0"]


def test_a_batch_reserves_the_large_cards_for_its_jobs_that_fit_only_there():
    cluster = node(gpu(24, running(12)), gpu(24, running(12)), gpu(12, running(11)))
    assert starts(cluster, jobs(10, 20), jobs(20, 6, count=9)) == ["20@a:1"]
    assert starts(cluster, jobs(10, 20, count=2), jobs(20, 6, count=9)) == []


def test_a_reservation_within_a_batch_applies_to_no_other_user_and_waits_for_no_other_batch():
    cluster = node(gpu(24, running(12)), gpu(12, running(6, user="u2"), running(5, user="u2")))
    assert starts(cluster, jobs(10, 20), jobs(20, 6), THEIRS) == ["30@a:0"]
    assert starts(cluster, jobs(10, 20, batch=2), jobs(20, 6, batch=2)) == ["20@a:0"]
