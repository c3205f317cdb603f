"""Which jobs are preempted for a job on one node."""

from dataclasses import replace

import pytest

from gpuqueue.model.holdings import Holding
from gpuqueue.model.nodes import Resumable
from gpuqueue.model.resources import NO_RESOURCES, Resources
from gpuqueue.scheduling.preemption import preempt
from gpuqueue.scheduling.reasons import Reasons
from gpuqueue.scheduling.victims import VictimSearch
from tests.unit.scheduling.world import GIB, MINUTE, NOW, gpu, jobs, measured, node, running, snapshot, starts

HOUR = 60 * MINUTE


def job(number, gib=20, user="hog", age_s=HOUR):
    return running(gib, user, age_s=age_s, key=f"job-{number}", job=number)


def lab(*gpus, plain=(), priorities=None, **fields):
    """A node on which every job but those in `plain` is resumable."""
    claims = {claim.key: claim for card in gpus for claim in card.claims if claim.job not in plain}
    resumable = [Resumable(c.key, c.job, c.since, (priorities or {}).get(c.job, 0)) for c in claims.values()]
    return node(*gpus, resumable=tuple(resumable), **fields)


def stopped(nodes, *waiting, **fields):
    found = preempt(snapshot(nodes, *waiting, **fields))
    return sorted(stop.job for stop in found.stops) if found else []


TWO = lab(gpu(24, job(1, age_s=2 * HOUR)), gpu(24, job(2)))
NEWCOMER = jobs(9, 20, user="new", batch=2)


def test_a_user_with_two_gpus_fewer_stops_the_youngest_job():
    assert stopped(TWO, NEWCOMER) == [2]


def test_a_user_with_one_gpu_fewer_stops_nothing():
    assert stopped(lab(*TWO.gpus, gpu(24, job(3, user="new"))), NEWCOMER) == []


@pytest.mark.parametrize(("priority", "stops"), [(1, [2]), (0, []), (-1, [])])
def test_a_users_own_job_is_preempted_only_for_a_higher_priority(priority, stops):
    assert stopped(TWO, jobs(9, 20, user="hog", priority=priority)) == stops


def test_another_users_priority_counts_for_nothing():
    assert stopped(lab(gpu(24, job(1))), jobs(9, 20, user="new", priority=99)) == []


def test_of_one_users_jobs_the_least_urgent_is_preempted():
    assert stopped(lab(*TWO.gpus, priorities={2: 5}), NEWCOMER) == [1]


@pytest.mark.parametrize(("after_s", "stops"), [(1.5 * HOUR, [1]), (3 * HOUR, []), (None, [])])
def test_no_attempt_is_stopped_before_the_labs_time(after_s, stops):
    assert stopped(TWO, NEWCOMER, preempt_after_s=after_s) == stops


def test_the_fewest_jobs_are_stopped_even_if_they_are_older():
    crowded = gpu(24, job(1, 10), job(2, 10))
    assert stopped(lab(crowded, gpu(24, job(3, age_s=9 * HOUR)), gpu(24, job(4)), plain=[4]), NEWCOMER) == [3]


def test_one_multi_gpu_job_is_preempted_rather_than_two_single_gpu_jobs():
    on_two_gpus = job(1, age_s=9 * HOUR)
    cards = [gpu(24, job(2)), gpu(24, on_two_gpus), gpu(24, job(3)), gpu(24, on_two_gpus)]
    assert stopped(lab(*cards), jobs(9, 20, user="new", gpus=2)) == [1]


@pytest.mark.parametrize(
    ("nodes", "waiting", "fields"),
    [
        (lab(*TWO.gpus, gpu(24)), NEWCOMER, {}),
        (TWO, jobs(9, 30, user="new"), {}),
        (TWO, replace(NEWCOMER, paused_s=5), {}),
        (replace(TWO, state="draining"), NEWCOMER, {}),
        (lab(gpu(24, job(1, 10), job(2, 10)), gpu(24, job(3)), plain=[2, 3]), NEWCOMER, {}),
        (lab(*TWO.gpus, gpu(24, job(3)), gpu(24, job(4, user="new"))), NEWCOMER, {"max_gpus": 1}),
    ],
    ids=["there is room", "too large", "staggered", "drained", "not enough", "at its limit"],
)
def test_nothing_is_stopped_for_a_job_that_would_not_gain_by_it(nodes, waiting, fields):
    assert stopped(nodes, waiting, **fields) == []


@pytest.mark.parametrize(("most", "stops"), [(2, [2]), (1, [])])
def test_an_urgent_job_does_not_stop_all_that_runs_beyond_a_lowered_limit(most, stops):
    assert stopped(lab(*TWO.gpus, gpu(24)), jobs(9, 20, user="hog", priority=1), max_gpus=most) == stops


def test_a_preempted_job_preempts_no_other():
    assert stopped(TWO, replace(NEWCOMER, gave_way=True)) == []


def test_the_room_is_reserved_for_the_job_that_asked_and_both_sides_are_told():
    preemptor = replace(NEWCOMER, kept=preempt(snapshot(TWO, NEWCOMER)).room)
    small = jobs(5, 2, user="other", waited_s=HOUR)
    only_there = replace(small, queue=replace(small.queue, request=replace(small.queue.request, devices=(1,))))
    reasons = Reasons(snapshot(TWO, preemptor, only_there))
    assert reasons.why(preemptor) == "waits for job 2 to stop and give way"
    assert reasons.why(only_there) == "the room on a:1 is kept for job 9"
    assert stopped(TWO, preemptor) == [] and starts(TWO, preemptor, only_there) == []
    freed = lab(TWO.gpus[0], gpu(24))
    assert starts(freed, jobs(2, 20, user="other", waited_s=HOUR), preemptor) == ["9@a:1"]


def test_a_stop_that_is_under_way_counts_as_done_when_the_next_user_asks():
    preemptor = replace(NEWCOMER, kept=preempt(snapshot(TWO, NEWCOMER)).room)
    assert stopped(TWO, preemptor, jobs(10, 20, user="third", batch=3)) == []


def units(resource, count):
    """So many eighths of what a node offers."""
    return Resources({resource: count * {"cpus": 1, "ram_mib": 32 * GIB}[resource]})


def holder(number, amounts, user="hog", age_s=HOUR, priority=0):
    """A resumable job's part of the host. It has a GPU only if the test also gives it a claim."""
    key = f"job-{number}"
    return Holding(key, number, user, amounts, amounts), Resumable(key, number, NOW - age_s, priority)


def host_with(*holders, cards=None, **fields):
    holdings, resumable = zip(*holders, strict=True)
    empty = node(*(cards or [gpu()]), holdings=holdings, resumable=resumable, **fields)
    return replace(empty, free=empty.free - sum((one.taken for one in holdings), NO_RESOURCES))


def wanting(amounts, head=9, user="new", **fields):
    return jobs(head, 2, user=user, batch=head, resources=amounts, **fields)


each_resource = pytest.mark.parametrize("resource", ["cpus", "ram_mib"])


@each_resource
@pytest.mark.parametrize("victim_gpus", [0, 1])
@pytest.mark.parametrize("gpus", [0, 1])
@pytest.mark.parametrize(
    ("user", "priority", "count", "stops"),
    [("hog", 1, 8, [1]), ("hog", 0, 2, []), ("new", 0, 7, [1]), ("new", 9, 8, [])],
)
def test_a_short_host_is_freed_for_priority_or_a_smaller_share(
    resource, victim_gpus, gpus, user, priority, count, stops
):
    full = host_with(holder(1, units(resource, 8)), cards=[gpu(24, *[job(1, 2)] * victim_gpus), gpu()])
    assert stopped(full, wanting(units(resource, count), user=user, priority=priority, gpus=gpus)) == stops


@each_resource
@pytest.mark.parametrize(("count", "stops"), [(1, [4]), (2, [2]), (4, [1]), (5, [1, 4]), (7, [1, 2, 4])])
def test_the_fewest_and_then_the_youngest_jobs_free_the_host(resource, count, stops):
    sizes = {1: 4, 2: 2, 3: 1, 4: 1}
    full = host_with(*(holder(n, units(resource, size), age_s=(9 - n) * HOUR) for n, size in sizes.items()))
    assert stopped(full, wanting(units(resource, count), user="hog", priority=1)) == stops


def test_the_least_urgent_job_frees_the_host():
    full = host_with(holder(1, units("cpus", 4), age_s=2 * HOUR), holder(2, units("cpus", 4), priority=3))
    assert stopped(full, wanting(units("cpus", 2))) == [1]


def test_one_job_may_free_a_gpu_another_cores_and_a_third_host_memory():
    full = host_with(holder(1, NO_RESOURCES), holder(2, units("cpus", 8)), holder(3, units("ram_mib", 8)))
    full = replace(full, gpus=node(gpu(24, job(1, 23))).gpus)
    both = units("cpus", 1) + units("ram_mib", 1)
    assert stopped(full, wanting(both, user="hog", priority=1)) == [1, 2, 3]
    assert stopped(replace(full, resumable=full.resumable[:2]), wanting(both, user="hog", priority=1)) == []


def test_a_lead_in_cores_does_not_cost_a_user_the_gpu_that_is_wanted():
    assert stopped(host_with(holder(1, units("cpus", 8)), cards=[gpu(24, job(1, 23))]), wanting(units("cpus", 2))) == []


def test_shares_of_the_host_are_counted_over_the_whole_lab():
    elsewhere = host_with(holder(2, units("cpus", 7), user="new"), name="b")
    assert stopped([host_with(holder(1, units("cpus", 8))), elsewhere], wanting(units("cpus", 2))) == []


def test_a_job_of_another_worker_on_the_machine_frees_its_host():
    theirs = host_with(holder(1, units("cpus", 8)), user="hog", machine="one")
    mine = node(gpu(), name="b", free_cpus=0, user="new", machine="one")
    assert stopped([theirs, mine], wanting(units("cpus", 2))) == [1]
    assert stopped([theirs, replace(mine, machine="two")], wanting(units("cpus", 2))) == []


def test_a_job_that_holds_a_port_gives_way_only_to_its_own_user():
    server = host_with(holder(1, Resources({"port:8000": 1})))
    assert stopped(server, jobs(9, 2, user="hog", priority=1, ports=("8000",))) == [1]
    assert stopped(server, jobs(9, 2, user="new", ports=("8000",))) == []


def test_host_memory_is_kept_for_a_job_that_is_only_expected_to_take_it():
    halves = [holder(n, units("ram_mib", 4) + units("cpus", 1)) for n in (1, 2)]
    urgent = jobs(9, measured(2, ram_mib=200 * GIB), user="hog", batch=9, priority=1)
    urgent = replace(urgent, kept=preempt(snapshot(host_with(*halves), urgent)).room)
    victim = replace(wanting(units("ram_mib", 4), head=1, user="hog", gpus=0), gave_way=True)
    one_left = host_with(halves[1])
    assert starts(one_left, urgent, victim) == []
    assert Reasons(snapshot(one_left, urgent, victim)).why(urgent) == "waits for job 2 to stop and give way"


def test_the_last_host_memory_is_kept_for_a_job_that_asks_for_none():
    full = host_with(holder(1, units("cpus", 8)))
    urgent = wanting(units("cpus", 2))
    urgent = replace(urgent, kept=preempt(snapshot(full, urgent)).room)
    two_cards = replace(full, gpus=node(gpu(), gpu()).gpus)
    assert starts(two_cards, urgent, wanting(units("ram_mib", 7), head=10)) == ["10@a:1"]
    assert starts(two_cards, urgent, wanting(units("ram_mib", 8), head=10)) == []


@pytest.mark.parametrize(("count", "stops"), [(2, []), (3, [1])])
def test_what_a_stop_under_way_leaves_over_is_used_before_another_job_stops(count, stops):
    full = host_with(holder(1, units("cpus", 4), age_s=2 * HOUR), holder(2, units("cpus", 4)))
    first = wanting(units("cpus", 2), user="hog", priority=2, gpus=0)
    first = replace(first, kept=preempt(snapshot(full, first)).room)
    assert stopped(full, first, wanting(units("cpus", count), head=10, user="hog", priority=1, gpus=0)) == stops


@each_resource
@pytest.mark.parametrize(("most", "stops"), [(3, []), (4, [1])])
def test_no_job_is_stopped_for_one_that_its_users_limit_on_the_host_would_keep_waiting(resource, most, stops):
    full = host_with(holder(1, units(resource, 6)), holder(2, units(resource, 2), user="new"))
    assert stopped(full, wanting(units(resource, 2)), max_resources=units(resource, most)) == stops


@pytest.mark.parametrize(("most", "stops"), [(3, []), (4, [3])])
def test_a_job_whose_room_is_kept_counts_towards_its_users_limit_on_cores(most, stops):
    full = lab(*(gpu(24, job(n, age_s=(9 - n) * HOUR)) for n in range(1, 5)))
    first, second = (jobs(n, 20, user="new", batch=n, resources=units("cpus", 2)) for n in (8, 9))
    first = replace(first, kept=preempt(snapshot(full, first)).room)
    assert stopped(full, first, second, max_resources=units("cpus", most)) == stops


@each_resource
@pytest.mark.parametrize(("priority", "count", "stops"), [(1, 2, [2]), (1, 4, [1, 2]), (1, 5, []), (0, 2, [])])
def test_less_urgent_jobs_give_way_when_only_their_users_limit_is_in_the_way(resource, priority, count, stops):
    half_full = host_with(holder(1, units(resource, 2), age_s=2 * HOUR), holder(2, units(resource, 2)))
    urgent = wanting(units(resource, count), user="hog", priority=priority)
    assert stopped(half_full, urgent, max_resources=units(resource, 4)) == stops


@pytest.mark.parametrize(
    ("asked", "limits"),
    [
        ({}, {"max_gpus": 1}),
        ({"gpus": 2}, {"max_gpus": 2}),
        ({"ranks": 2}, {"max_gpus": 2}),
        ({"resources": Resources(cpus=2)}, {"max_resources": Resources(cpus=1)}),
    ],
)
def test_no_victims_are_searched_for_a_job_that_its_users_limit_keeps_waiting(monkeypatch, asked, limits):
    full = [lab(*(gpu(24, job(first + n)) for n in range(4)), name=f"n{first}") for first in (10, 20)]
    cluster, waiting = [*full, lab(gpu(24, job(1, user="new")))], jobs(9, 20, user="new", **asked)
    assert stopped(cluster, waiting)
    monkeypatch.setattr(VictimSearch, "_options_on", lambda *_: pytest.fail("a node was searched"))
    assert not stopped(cluster, waiting, **limits)


def test_a_user_at_their_limit_on_gpus_may_make_room_on_one_that_they_share():
    shared = gpu(24, job(1, 2, user="new"), job(2, 20, age_s=2 * HOUR))
    assert stopped(lab(shared, gpu(24, job(3)), gpu(24, job(4))), NEWCOMER, max_gpus=1) == [2]
