"""Which jobs are preempted for a job across nodes, and when such a job gives way itself."""

from dataclasses import replace

import pytest

from gpuqueue.model.ranks import rank_key
from gpuqueue.scheduling.placement import decide
from gpuqueue.scheduling.preemption import preempt
from gpuqueue.scheduling.reasons import Reasons
from tests.unit.scheduling.test_preemption import HOUR, each_resource, holder, host_with, job, lab, stopped, units
from tests.unit.scheduling.world import NOW, gpu, jobs, snapshot, starts


def full(name, *numbers, **fields):
    """A node with one job on each GPU. A higher number is younger."""
    return lab(*(gpu(24, job(number, age_s=(20 - number) * HOUR)) for number in numbers), name=name, **fields)


def rank(number, rank, **fields):
    return replace(job(number, **fields), key=rank_key(f"run{number}", rank))


def wide(head=19, user="new", **fields):
    return jobs(head, 20, user=user, batch=head, ranks=2, **fields)


A, B = full("a", 1, 2), full("b", 3, 4)


def test_the_youngest_job_on_each_of_the_cheapest_nodes_gives_way():
    found = preempt(snapshot([A, B, full("c", 5, 6)], wide()))
    assert [stop.job for stop in found.stops] == [4, 6]
    assert (found.room.node, found.room.peers, found.room.uuids) == ("b", ("c",), ("b:1", "c:1"))
    assert [placement.worker for placement in found.placements] == ["b", "c"]


def test_a_node_that_has_room_costs_no_victim():
    assert stopped([A, B, lab(gpu(), gpu(), name="c")], wide()) == [4]


def test_the_lead_in_gpus_must_hold_for_all_ranks_and_the_last_victim():
    assert stopped([A, B], wide()) == [2, 4]
    assert stopped([A, full("b", 3)], wide()) == []


def test_each_of_two_users_may_give_up_one_node():
    others = lab(*(gpu(24, job(number, user="other")) for number in (5, 6, 7)), name="b")
    assert stopped([full("a", 1, 2, 3), others], wide()) == [3, 5]


@pytest.mark.parametrize(("priority", "stops"), [(1, [1, 2, 3, 4]), (0, [])])
def test_a_users_own_jobs_give_way_only_to_a_higher_priority(priority, stops):
    assert stopped([A, B], wide(user="hog", gpus=2, priority=priority)) == stops


@pytest.mark.parametrize(
    ("second", "limits"),
    [
        (full("b", 3, 4, plain=[3, 4]), {}),
        (replace(B, state="draining"), {}),
        (replace(B, state="offline"), {}),
        (replace(B, seen_at=NOW - 20, offline_after_s=30), {}),
        (replace(B, refusals={"dir:new:/project": "has no such folder"}), {}),
        (replace(B, name="a"), {}),
        (B, {"max_gpus": 1}),
        (B, {"max_resources": units("cpus", 3)}),
    ],
    ids=["not resumable", "drained", "offline", "silent", "refuses", "the same node", "GPU limit", "limit on cores"],
)
def test_nothing_is_stopped_unless_every_rank_would_then_start(second, limits):
    waiting = wide(resources=units("cpus", 2))
    assert stopped([A, B], waiting) and not stopped([A, second], waiting, **limits)


def test_a_users_own_jobs_make_room_in_their_limit_wherever_they_run():
    empty = [lab(gpu(), name=name) for name in "bc"]
    assert stopped([full("a", 1, 2, 3), *empty], wide(user="hog", priority=1), max_gpus=3) == [2, 3]


def test_the_room_is_kept_on_the_node_that_comes_free_first():
    preemptor = replace(wide(), kept=preempt(snapshot([A, B], wide())).room)
    victim = replace(jobs(2, 20, user="hog", waited_s=HOUR), gave_way=True)
    a, b = (lab(one.gpus[0], gpu(), name=one.name) for one in (A, B))
    assert starts([a, B], preemptor, victim) == [] and stopped([a, B], preemptor, victim) == []
    assert Reasons(snapshot([a, B], preemptor, victim)).why(preemptor) == "waits for job 4 to stop and give way"
    (place,) = decide(snapshot([a, b], preemptor, victim)).starts
    assert (place.need.waiting.head, len(place.peers)) == (19, 1)


def test_the_job_starts_within_its_users_limit_though_other_gpus_have_come_free_too():
    preemptor = replace(wide(), kept=preempt(snapshot([A, B], wide())).room)
    assert starts([lab(gpu(), gpu(), name=name) for name in "ab"], preemptor, max_gpus=3) == ["19@a:1"]


@each_resource
@pytest.mark.parametrize(("count", "stops"), [(3, [1, 2]), (4, [])])
def test_the_lead_on_the_host_must_hold_for_all_ranks_and_the_last_victim(resource, count, stops):
    nodes = [host_with(holder(n, units(resource, 8)), name=name) for n, name in enumerate("ab", 1)]
    assert stopped(nodes, wide(resources=units(resource, count))) == stops


def test_cores_that_are_kept_on_a_later_node_are_not_counted_as_free():
    nodes = [
        host_with(holder(n, units("cpus", 4)), holder(n + 1, units("cpus", 4), age_s=2 * HOUR), name=name)
        for n, name in ((1, "a"), (3, "b"))
    ]
    first = wide(user="hog", priority=2, gpus=0, resources=units("cpus", 4))
    first = replace(first, kept=preempt(snapshot(nodes, first)).room)
    second = jobs(20, 2, user="hog", batch=20, priority=1, node_names=("b",), resources=units("cpus", 4))
    assert stopped(nodes, first, second) == [4]


ACROSS = [lab(gpu(24, rank(7, number, age_s=19 * HOUR)), name=name) for number, name in enumerate("cd")]


def test_one_job_across_nodes_gives_way_rather_than_two_younger_ones():
    found = preempt(snapshot([A, B, *ACROSS], wide()))
    assert [stop.job for stop in found.stops] == [7] and found.room.stopping == ("run7", "run7-1")


def test_the_gpus_that_a_victim_frees_on_its_other_nodes_are_used_before_another_job_stops():
    first, second = jobs(18, 20, user="new", batch=18, node_names=("c",)), jobs(19, 20, user="third", batch=19)
    first = replace(first, kept=preempt(snapshot([A, B, *ACROSS], first)).room)
    assert stopped([A, B, *ACROSS], first, second) == []


def test_all_the_gpus_of_a_victim_count_against_its_users_lead():
    nodes = [
        lab(gpu(24, rank(7, 0)), gpu(24, job(1)), name="a"),
        *(lab(gpu(24, rank(7, n)), name=f"n{n}") for n in (1, 2)),
    ]
    assert stopped(nodes, jobs(19, 20, user="new", gpus=2)) == []
    assert stopped(nodes, jobs(19, 20, user="hog", gpus=2, priority=1)) == [1, 7]


def test_a_job_with_a_rank_that_cannot_be_reached_does_not_give_way():
    def with_rank(number, name, **fields):
        holding, resumable = holder(7, units("cpus", 8))
        key = rank_key("run7", number)
        return host_with((replace(holding, key=key), replace(resumable, key=key)), name=name, **fields)

    waiting = jobs(19, 2, user="new", resources=units("cpus", 2))
    assert stopped([with_rank(0, "a"), with_rank(1, "b")], waiting) == [7]
    assert stopped([with_rank(0, "a"), with_rank(1, "b", state="offline")], waiting) == []
