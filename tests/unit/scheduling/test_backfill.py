from dataclasses import replace

import pytest

from gpuqueue.memory.estimates import Estimate
from tests.unit.scheduling.world import (
    GIB,
    MINUTE,
    NOW,
    OVERDUE_S,
    STARVING_S,
    gpu,
    jobs,
    measured,
    node,
    running,
    starts,
)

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


@pytest.mark.parametrize("blocker", [{"left_s": 600}, {"limit_at": NOW + 600}, {"left_s": -9, "limit_at": NOW + 600}])
@pytest.mark.parametrize(("limit_s", "expected"), [(600, ["20@a:0"]), (601, []), (None, [])])
def test_a_job_whose_time_limit_ends_in_time_may_backfill(blocker, limit_s, expected):
    assert starts(node(gpu(24, running(12, **blocker))), LARGE, replace(LIGHT, time_limit_s=limit_s)) == expected


def test_a_job_with_declared_memory_backfills_by_the_history_of_its_kind():
    assert starts(node(gpu(24, running(12, left_s=600))), LARGE, replace(LIGHT, head_s=500)) == ["20@a:0"]


def test_nothing_backfills_a_gpu_that_is_reserved_for_a_provisional_estimate():
    unproven = jobs(10, Estimate(seen_mib=12 * GIB), batch=2, waited_s=STARVING_S)
    assert starts(node(gpu(24, running(12))), unproven, jobs(20, 1, batch=3)) == []


def test_idle_gpus_are_reserved_for_a_job_that_needs_several():
    cluster = node(gpu(), gpu(24, running(12)), gpu(24, running(6), running(6)))
    pair = jobs(10, 20, gpus=2, batch=2, waited_s=OVERDUE_S)
    assert starts(cluster, pair, replace(LIGHT, count=9)) == ["20@a:2"]


@pytest.mark.parametrize(
    ("blocker", "waited_h", "expected"),
    [
        (running(20, age_s=59 * MINUTE), 3, ["20@a:0"]),
        (running(20, age_s=59 * MINUTE), 4, []),
        (running(20, age_s=5 * HOUR), 9, ["20@a:0"]),
        (running(20, age_s=5 * HOUR), 10, []),
        (running(20, age_s=5 * HOUR, left_s=MINUTE), 1, ["20@a:0"]),
        (running(20, age_s=5 * HOUR, left_s=MINUTE), 4, []),
        (running(20, age_s=5 * HOUR, left_s=-MINUTE), 4, ["20@a:0"]),
        (running(20, age_s=5 * HOUR, left_s=MINUTE, batch=LIGHT.queue.batch), 1, []),
        (running(20, age_s=5 * HOUR, limit_at=NOW + HOUR), 1, []),
        (running(20, age_s=5 * HOUR, limit_at=NOW + 1.5 * HOUR), 2, ["20@a:0"]),
        (running(20, age_s=5 * HOUR, limit_at=NOW + 1.5 * HOUR), 3, []),
    ],
)
def test_a_gpu_stands_idle_only_behind_a_job_that_ends_soon_or_after_a_wait_in_proportion(blocker, waited_h, expected):
    pair = jobs(10, 20, gpus=2, batch=2, waited_s=waited_h * HOUR)
    assert starts(node(gpu(), gpu(24, blocker)), pair, LIGHT) == expected


@pytest.mark.parametrize(("batches", "overdue_h"), [(1, 4), (2, 16), (14, 160), (50, 160)])
def test_each_batch_that_waits_makes_a_wide_job_overdue_later_up_to_a_bound(batches, overdue_h):
    cluster, others = node(gpu(), gpu(24, running(20))), [jobs(20 + n, 20, batch=3 + n) for n in range(batches)]
    assert starts(cluster, jobs(10, 20, gpus=2, batch=2, waited_s=overdue_h * HOUR - 1), *others) == ["20@a:0"]
    assert starts(cluster, jobs(10, 20, gpus=2, batch=2, waited_s=overdue_h * HOUR), *others) == []


@pytest.mark.parametrize(
    ("batches", "user", "waited_h", "first"), [(3, "u2", 1, 10), (4, "u2", 1, 20), (4, "u1", 1, 10), (4, "u2", 40, 10)]
)
def test_a_wide_job_lets_a_crowd_of_other_users_batches_go_first_until_it_is_overdue(batches, user, waited_h, first):
    crowd = [jobs(20 + n, 20, user=user, batch=3 + n) for n in range(batches)]
    pair = jobs(10, 20, gpus=2, batch=2, waited_s=waited_h * HOUR)
    assert starts(node(gpu(), gpu()), pair, *crowd)[0].startswith(f"{first}@")


def test_a_wide_job_gets_the_gpus_that_a_crowd_cannot_use():
    crowd = [jobs(20 + n, 20, user="u2", batch=3 + n, node_names=("b",)) for n in range(4)]
    cluster = [node(gpu(), gpu()), node(gpu(), name="b")]
    assert starts(cluster, jobs(10, 20, gpus=2, batch=2), *crowd) == ["20@b:0", "10@a:0,1"]


def test_an_overdue_job_passes_fair_share_unless_its_user_runs_a_wide_job_already():
    def first(waited_s, *claims):
        cluster = node(gpu(), gpu(), *(gpu(24, claim) for claim in claims))
        return starts(cluster, jobs(10, 20, gpus=2, batch=2, waited_s=waited_s), jobs(30, 20, user="u2", batch=4))[0]

    assert first(STARVING_S, running(20), running(20)) == "30@a:0"
    assert first(OVERDUE_S, running(20), running(20)) == "10@a:0,1"
    assert first(OVERDUE_S, *[running(20)] * 2) == "30@a:0"


def test_a_job_takes_an_idle_gpu_on_the_fullest_node_and_leaves_the_empty_one_to_wide_jobs():
    cluster = [node(gpu(), gpu()), node(gpu(24, running(20)), gpu(), name="b")]
    assert starts(cluster, LIGHT, home="a") == ["20@b:1"]


def test_the_node_with_fewest_gpus_left_to_wait_for_is_reserved():
    cluster = [node(*[gpu(24, running(12, age_s=600)) for _ in "01"]), node(gpu(), gpu(24, running(20)), name="b")]
    assert starts(cluster, jobs(10, 20, gpus=2, batch=2, waited_s=OVERDUE_S), LIGHT) == ["20@a:0"]


@pytest.mark.parametrize(("nodes", "expected"), [((), ["20@b:0"]), (("b",), [])])
def test_a_second_node_is_reserved_only_for_a_multi_gpu_job_that_cannot_reuse_the_first(nodes, expected):
    cluster = [node(gpu(), gpu(24, running(20, user="u4")), name=name) for name in "ab"]
    older = jobs(10, 20, gpus=2, user="u2", batch=2, waited_s=2 * OVERDUE_S)
    younger = jobs(11, 20, gpus=2, user="u3", batch=4, waited_s=OVERDUE_S, node_names=nodes)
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
    theirs = replace(THEIRS, time_limit_s=600)
    assert starts(cluster, pair, LIGHT, theirs, max_gpus=2, served_at={"u2": NOW}) == ["30@a:1"]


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
