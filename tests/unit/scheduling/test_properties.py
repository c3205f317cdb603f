"""What must hold for any cluster and any queues. The checks do their own arithmetic, apart from the scheduler's."""

import itertools
import random
from collections import Counter, defaultdict
from dataclasses import replace

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpuqueue.memory.estimates import Estimate
from gpuqueue.model.gpus import MARGIN_MIB
from gpuqueue.model.resources import Resources
from gpuqueue.model.rules import Limits
from gpuqueue.scheduling.board import claim_for
from gpuqueue.scheduling.placement import decide
from gpuqueue.scheduling.reasons import Reasons
from tests.unit.scheduling.world import (
    GIB,
    MINUTE,
    NOW,
    STARVING_S,
    Simulation,
    gpu,
    jobs,
    measured,
    node,
    running,
    snapshot,
)

HOUR = 60 * MINUTE
USERS = ("u1", "u2", "u3")
# Hypothesis draws the seed alone: drawing each of a cluster's hundred values would take ten times as long.
RANDOMS = st.integers(0, 2**32).map(random.Random)


def examples(count):
    return settings(
        max_examples=count, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )


def sometimes(rng, chance=0.12, **fields):
    return {name: rng.choice(values) for name, values in fields.items() if rng.random() < chance}


def any_gpu(rng):
    gib, claims = rng.choice([12, 24, 24, 48]), []
    for _ in range(rng.choice([0, 0, 1, 1, 2])):
        claim = running(
            rng.uniform(1, gib / 3), rng.choice(USERS), rng.choice([1, 2, 3, None]), util=rng.choice([None, 30, 60])
        )
        unusual = sometimes(
            rng, used_mib=[0, 500], whole=[True], jobs_per_gpu=[1, 2], since=[0], ends_at=[NOW - 9, NOW + 90]
        )
        claims.append(replace(claim, **unusual))
    unusual = sometimes(rng, outside_gib=[1, 4], one_process=[True], problem=["lost"])
    return gpu(gib, *claims, busy=bool(claims) and rng.random() < 0.15, **unusual)


def any_node(rng, name):
    unusual = sometimes(
        rng,
        user=USERS,
        state=["offline", "draining"],
        jobs_per_gpu=[1, 2, 8],
        avoid_outsiders=[True],
        free_ram_mib=[-1, 4 * GIB],
        free_cpus=[0, 3],
    )
    return node(*(any_gpu(rng) for _ in range(rng.randint(1, 4))), name=name, **unusual)


def any_queue(rng, head):
    gib = rng.choice([1, 3, 6, 10, 20, 30])
    known = measured(gib, util=rng.choice([20, 100]), seconds=rng.choice([30, 900]), ram_mib=rng.choice([0, 3 * GIB]))
    unusual = sometimes(
        rng,
        gpus=[0, 2, 2, 3],
        whole=[True],
        jobs_per_gpu=[1, 2],
        devices=[(0,), (1, 2)],
        node_names=[("a",), ("b", "c")],
        gpu_type=["card 24"],
        avoid=[("a",)],
        larger_than_mib=[12 * GIB],
        priority=[1],
    )
    size = rng.choice([gib, gib, known, Estimate(seen_mib=gib * GIB), None])
    batch, waited_s = rng.randint(1, 3), rng.choice([0, 0, 0, 11 * MINUTE, STARVING_S])
    return jobs(head, size, rng.randint(1, 5), USERS[batch - 1], batch, waited_s, **unusual)


def any_snapshot(rng):
    nodes = [any_node(rng, name) for name in "abc"[: rng.randint(1, 3)]]
    return snapshot(
        nodes, *(any_queue(rng, head) for head in range(rng.randint(1, 7))), **sometimes(rng, max_gpus=[1, 2, 3])
    )


def replay(seen, decisions):
    """Each start on each GPU, with the claims that are there before it and its own."""
    claims = {card.uuid: list(card.claims) for one in seen.nodes for card in one.gpus}
    cards = {card.uuid: card for one in seen.nodes for card in one.gpus}
    for place in decisions.starts:
        for card in place.gpus:
            claim = claim_for(place.need, card, "new", NOW)
            yield place, cards[card.uuid], list(claims[card.uuid]), claim
            claims[card.uuid].append(claim)


def may_use(request, one):
    named = one.name not in request.avoid and (not request.node_names or one.name in request.node_names)
    return named and one.state == "up" and one.user in (None, request.user)


def suits(request, card):
    named = (not request.devices or card.index in request.devices) and request.gpu_type in card.name.lower()
    return named and not card.problem and card.total_mib > request.larger_than_mib


@examples(400)
@given(RANDOMS)
def test_the_same_memory_is_never_promised_twice(rng):
    seen = any_snapshot(rng)
    for place, card, before, claim in replay(seen, decide(seen)):
        untaken_mib = sum(max(0, other.reserved_mib - other.used_mib) for other in before)
        assert 0 < claim.reserved_mib <= card.free_mib - untaken_mib - MARGIN_MIB
        assert not any(other.whole for other in before)
        waiting = place.need.waiting
        if before or card.outsiders:
            assert claim.reserved_mib >= (waiting.queue.request.mem_mib or waiting.estimate.mib or GIB)


@examples(400)
@given(RANDOMS)
def test_every_start_keeps_to_what_the_job_the_node_and_the_lab_ask(rng):
    seen = any_snapshot(rng)
    decisions = decide(seen)
    held = defaultdict(set, {user: set(share.jobs_on) for user, share in seen.shares.items()})
    for place in decisions.starts:
        request = place.need.request
        assert may_use(request, place.node) and len({card.uuid for card in place.gpus}) == request.gpus
        assert place.node.free["ram_mib"] > 0
        held[request.user] |= {card.uuid for card in place.gpus}
        assert not place.gpus or len(held[request.user]) <= (seen.limits.max_gpus or 99)
    for place, card, before, _ in replay(seen, decisions):
        request, waiting = place.need.request, place.need.waiting
        assert suits(request, card)
        limits = [place.node.jobs_per_gpu, request.jobs_per_gpu, *(other.jobs_per_gpu for other in before)]
        assert all(len(before) < limit for limit in limits if limit)
        assert not ((request.whole or card.one_process) and (before or card.outsiders))
        assert not (card.outsiders and place.node.avoid_outsiders)
        assert not card.busy or request.jobs_per_gpu or waiting.waited_s >= 30 * MINUTE
        if request.mem_mib is None and waiting.estimate.provisional and card.room_mib < card.total_mib // 2:
            assert all(other.user == request.user and NOW - other.since <= HOUR for other in before)
    started = Counter(place.need.waiting.head for place in decisions.starts)
    assert all(started[waiting.head] <= waiting.count for waiting in seen.waiting)
    on_cpus = Counter(place.node.id for place in decisions.starts if not place.gpus)
    assert all(on_cpus[one.id] <= one.free["cpus"] for one in seen.nodes)


@examples(400)
@given(RANDOMS)
def test_no_gpu_is_left_idle_while_a_job_that_fits_waits_unless_it_is_reserved(rng):
    seen = any_snapshot(rng)
    seen = replace(
        seen,
        limits=Limits(),
        nodes=[replace(one, free=Resources(one.offered, cpus=one.free["cpus"])) for one in seen.nodes],
    )
    decisions = decide(seen)
    assert all(
        reservation.need.waiting.waited_s >= 30 * MINUTE
        for reservation in decisions.reservations
        if reservation.for_all_users
    )
    used = {card.uuid for place in decisions.starts for card in place.gpus}
    used |= {
        uuid for reservation in decisions.reservations if reservation.for_all_users for uuid in reservation.blockers
    }
    started = Counter(place.need.waiting.head for place in decisions.starts)
    for waiting, one in itertools.product(seen.waiting, seen.nodes):
        request = waiting.queue.request
        if request.gpus and started[waiting.head] < waiting.count and may_use(request, one):
            idle = [card for card in one.gpus if not (card.claims or card.outsiders or card.uuid in used)]
            mib = request.mem_mib or waiting.estimate.mib or 0
            fitting = Counter(card.name for card in idle if suits(request, card) and card.total_mib >= mib)
            assert max(fitting.values(), default=0) < request.gpus


@examples(300)
@given(RANDOMS)
def test_every_waiting_job_has_a_reason_and_one_called_lasting_never_starts(rng):
    seen = any_snapshot(rng)
    reasons, started = Reasons(seen), {place.need.waiting.head for place in decide(seen).starts}
    for waiting in seen.waiting:
        why = reasons.why(waiting)
        assert why and "None" not in why and ("limit" not in why or seen.limits.max_gpus)
        if waiting.head in started:
            assert why == "there is room; waits for its turn" and not reasons.lasting(waiting)


@examples(200)
@given(RANDOMS)
def test_the_order_in_which_redis_lists_things_changes_nothing(rng):
    def plan(seen):
        return [(place.need.waiting.head, [card.uuid for card in place.gpus]) for place in decide(seen).starts]

    seen = any_snapshot(rng)
    assert plan(seen) == plan(replace(seen, nodes=seen.nodes[::-1], waiting=seen.waiting[::-1]))


@examples(60)
@given(RANDOMS)
def test_an_endless_stream_of_lighter_jobs_starves_no_job(rng):
    """The stream is the job's own user's, or that of others."""
    nodes = [node(*[gpu(24)] * 2, *[gpu(12)] * rng.randint(0, 1)), node(gpu(24), name="b")][: rng.randint(1, 2)]
    longest_s = rng.choice([20 * MINUTE, 3 * HOUR])
    sim = Simulation(nodes, lambda _: rng.uniform(0.3, 1) * longest_s, rng.choice([None, None, 2]))
    for number, user in enumerate(rng.choice([["u1"], ["u2"], ["u2", "u3"], ["u1", "u1"]])):
        gib = rng.choice([2, 5, 7])
        size = rng.choice([gib, measured(gib, seconds=rng.uniform(0.1, 2) * longest_s)])
        sim.submit(jobs(10 + number, size, 10**6, user, batch=2 + number))
    sim.run(lambda: False, longest_s)
    size = rng.choice([20, measured(20), Estimate(seen_mib=12 * GIB), None])
    wide = rng.choice([False, False, True])  # it may have to be overdue, behind two batches
    sim.submit(jobs(1, size, gpus=1 + wide, whole=rng.random() < 0.2))
    assert sim.run(lambda: 1 not in sim.queues, 40 * MINUTE + 4 * longest_s + 16 * HOUR * wide)


@examples(6)
@given(RANDOMS)
def test_a_crowd_that_never_ends_starves_no_wide_job(rng):
    sim = Simulation([node(*[gpu(24)] * 4)], lambda _: rng.uniform(1, 9) * HOUR)
    sim.submit(*(jobs(10 + n, 20, 10**6, rng.choice(USERS), batch=2 + n) for n in range(rng.choice([5, 20]))))
    sim.run(lambda: False, HOUR)
    sim.submit(jobs(1, 20, gpus=rng.choice([2, 4])))
    assert sim.run(lambda: 1 not in sim.queues, 8 * 24 * HOUR, step_s=6 * HOUR)


@examples(40)
@given(RANDOMS)
def test_every_job_that_some_gpu_could_hold_is_started_in_the_end(rng):
    nodes = [node(gpu(48), gpu(48), gpu(48), gpu(24)), node(gpu(24), gpu(12), name="b")]
    sim = Simulation(nodes, lambda _: rng.uniform(MINUTE, HOUR), rng.choice([None, 3]))
    waiting = [any_queue(rng, head) for head in range(8)]
    reasons = Reasons(snapshot(nodes))
    possible = {one.head for one in waiting if not reasons.never(one)}
    sim.submit(*waiting)
    assert sim.run(lambda: not possible & sim.queues.keys(), 41 * HOUR)
