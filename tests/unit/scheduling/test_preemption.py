"""Which jobs are preempted. The properties are checked on jobs that never end, so only preemption frees a GPU."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuqueue.model.nodes import Resumable
from gpuqueue.scheduling.board import claim_for
from gpuqueue.scheduling.placement import decide
from gpuqueue.scheduling.preemption import preempt
from gpuqueue.scheduling.reasons import Reasons
from tests.unit.scheduling.world import MINUTE, NOW, gpu, jobs, node, running, snapshot, starts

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


class EndlessLab:
    """Each round, what fits starts, the preemptions are decided, and an hour later their jobs have stopped."""

    def __init__(self, cards, max_gpus):
        self.nodes = [node(*map(gpu, sizes), name=f"n{n}") for n, sizes in enumerate(cards)]
        self.now, self.max_gpus, self.waiting, self.running = NOW, max_gpus, {}, {}
        self.resumable, self.history = set(), []

    def seen(self):
        def filled(one):
            here = [(c, w) for claims, w in self.running.values() for uuid, c in claims.items() if one.name in uuid]
            ready = {Resumable(c.key, w.head, c.since, w.queue.request.priority) for c, w in here}
            cards = [
                gpu(card.total_mib // 1024, *(on[card.uuid] for on, _ in self.running.values() if card.uuid in on))
                for card in one.gpus
            ]
            return node(*cards, name=one.name, resumable=tuple(job for job in ready if job.job in self.resumable))

        return snapshot(list(map(filled, self.nodes)), *self.waiting.values(), now=self.now, max_gpus=self.max_gpus)

    def run_round(self):
        """Return whether any job was stopped."""
        for place in decide(self.seen()).starts:
            one = replace(self.waiting.pop(place.need.waiting.head), kept=None)
            claims = {card.uuid: claim_for(place.need, card, f"job-{one.head}", self.now) for card in place.gpus}
            self.running[one.head] = ({u: replace(c, used_mib=c.reserved_mib) for u, c in claims.items()}, one)
        assert not any(one.kept for one in self.waiting.values()), "jobs were stopped for one that did not start"
        self.now += HOUR
        stops = []
        while found := preempt(self.seen()):
            self.waiting[found.waiting.head] = replace(found.waiting, kept=found.room)
            self.history += [(found.waiting, self.running[stop.job][1], self.seen().shares) for stop in found.stops]
            stops += found.stops
        for stop in stops:
            self.waiting[stop.job] = replace(self.running.pop(stop.job)[1], gave_way=True)
        return bool(stops)


JOBS = st.tuples(
    st.sampled_from(["ann", "ann", "bo", "cy"]),
    st.sampled_from([5, 10, 20, 20]),
    st.sampled_from([1, 1, 1, 2, 3, 4]),
    st.sampled_from([0, 0, 1, 2]),
    st.sampled_from([True, True, True, False]),
)
CARDS = st.lists(st.lists(st.sampled_from([24, 24, 24, 12]), min_size=2, max_size=6), min_size=1, max_size=2)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(
    CARDS, st.sampled_from([None, None, 4]), st.lists(st.lists(JOBS, min_size=2, max_size=6), min_size=2, max_size=4)
)
def test_only_resumable_jobs_stop_only_for_a_job_that_then_starts_and_never_in_turns(cards, max_gpus, waves):
    world, head = EndlessLab(cards, max_gpus), 0
    for wave in waves:
        for user, gib, gpus, priority, is_resumable in wave:
            head += 1
            world.waiting[head] = jobs(head, gib, user=user, batch=head, gpus=gpus, priority=priority)
            world.resumable |= {head} if is_resumable else set()
        world.history.clear()
        assert not all(world.run_round() for _ in range(20)), "the stops never came to an end"
        pairs = Counter((preemptor.head, victim.head) for preemptor, victim, _ in world.history)
        assert not any((victim, preemptor) in pairs for preemptor, victim in pairs)
        for preemptor, victim, shares in world.history:
            theirs, ours = preemptor.queue.request, victim.queue.request
            assert victim.head in world.resumable
            assert theirs.priority > ours.priority if theirs.user == ours.user else len(shares[ours.user].jobs_on) >= 2
