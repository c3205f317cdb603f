"""The room that users are shown is what the scheduler would give their next job."""

from dataclasses import replace

import pytest
from hypothesis import given

from gpuqueue.model.rules import DrainOrder
from gpuqueue.scheduling.fit import Obstacle
from gpuqueue.scheduling.placement import decide
from gpuqueue.scheduling.room import Kept, Offer, Room, room_for
from tests.unit.scheduling.test_properties import HOUR, RANDOMS, USERS, any_node, any_queue, examples, sometimes
from tests.unit.scheduling.world import GIB, MINUTE, NOW, STARVING_S, gpu, jobs, node, running, snapshot

NEW = 999  # the id of the job that is tried, and of its batch
DRAINS = [DrainOrder(), DrainOrder("", NOW + 600, 600), DrainOrder("", NOW + 9 * HOUR, 9 * HOUR)]


def any_lab(rng):
    """A cluster with drains, limits, short GPUs and jobs that have GPUs kept for them."""
    nodes = []
    for name in "abc"[: rng.randint(1, 3)]:
        one = any_node(rng, name)
        cards = []
        for card in one.gpus:
            claims = (replace(claim, **sometimes(rng, 0.6, limit_at=[NOW + 300, NOW + HOUR])) for claim in card.claims)
            cards.append(replace(card, claims=tuple(claims), **sometimes(rng, drain=DRAINS)))
        nodes.append(replace(one, gpus=tuple(cards), **sometimes(rng, 0.2, drain=DRAINS[1:])))
    waiting = [any_queue(rng, head) for head in range(rng.randint(0, 3))]
    if rng.random() < 0.6:
        shape = rng.choice([{"ranks": 2}, {"gpus": 2}, {}])
        gib, user = rng.choice([10, 20, 22]), rng.choice(USERS)
        waiting.append(jobs(50, gib, user=user, batch=50, waited_s=rng.choice([15, STARVING_S, 20 * HOUR]), **shape))
    limits = sometimes(rng, 0.25, max_gpus=[1, 2, 3], short_gpus=[1, 2], max_time_s=[2 * HOUR])
    return snapshot(nodes, *waiting, served_at={user: rng.random() for user in USERS}, **limits)


def place_of(seen, user, mib, time_limit_s, **request):
    """Where a whole round of the scheduler puts such a job, if anywhere."""
    job = jobs(NEW, mib / GIB, user=user, batch=NEW, **request)
    time_limit_s = time_limit_s or seen.limits.max_time_s
    job = replace(job, queue=replace(job.queue, time_limit_s=time_limit_s), time_limit_s=time_limit_s)
    decisions = decide(replace(seen, waiting=[*seen.waiting, job]))
    return next((place for place in (*decisions.starts, *decisions.deferred) if place.need.waiting.head == NEW), None)


def offered_mib(room, time_limit_s):
    lasting = (one for one in room.offers if not one.max_time_s or (time_limit_s and time_limit_s <= one.max_time_s))
    return max((offer.mib for offer in lasting), default=0)


@examples(200)
@given(RANDOMS)
def test_on_each_gpu_a_job_of_the_size_shown_starts_and_a_larger_or_longer_one_does_not(rng):
    seen, user = any_lab(rng), rng.choice([*USERS, "newcomer"])
    seen = replace(seen, limits=replace(seen.limits, short_gpus=0))  # a job that names a GPU may have a short one
    for uuid, room in room_for(user, seen).items():
        name, index = uuid.split(":")
        there = {"node_names": (name,), "devices": (int(index),)}
        for offer in room.offers:
            assert place_of(seen, user, offer.mib, offer.max_time_s, **there)
            assert not place_of(seen, user, offer.mib + 1, offer.max_time_s, **there)
            assert not (offer.max_time_s and place_of(seen, user, offer.mib, offer.max_time_s + 1, **there))
        assert not place_of(seen, user, offered_mib(room, 1) + 1, 1, **there)
        assert room.offers or room.obstacle or room.kept


@examples(200)
@given(RANDOMS)
def test_a_job_of_the_most_room_shown_starts_and_a_larger_one_does_not(rng):
    seen, user = any_lab(rng), rng.choice([*USERS, "newcomer"])
    rooms = room_for(user, seen)
    for time_limit_s in (None, 60, 15 * MINUTE, HOUR):
        if most_mib := max(offered_mib(room, time_limit_s) for room in rooms.values()):
            assert place_of(seen, user, most_mib, time_limit_s)
            assert place_of(seen, user, rng.randint(1, most_mib), time_limit_s)
        if larger := place_of(seen, user, most_mib + 1, time_limit_s):
            # A GPU for short jobs also takes a long job that no other GPU could ever hold.
            assert rooms[larger.gpus[0].uuid].offers[-1].max_time_s == seen.limits.short_time_s


def rooms(nodes, *waiting, user="u1", **fields):
    return list(room_for(user, snapshot(nodes, *waiting, **fields)).values())


def test_a_gpu_that_waits_for_a_job_on_two_nodes_is_kept_until_its_other_gpu_is_free():
    nodes = [node(gpu()), node(gpu(24, running(20, limit_at=NOW + HOUR)), name="b")]
    assert rooms(nodes, jobs(7, 20, ranks=2, waited_s=15))[0] == Room(
        (Offer(4 * GIB - 256), Offer(24 * GIB, HOUR)), kept=Kept(7, "u1", NOW + HOUR)
    )


def test_a_gpu_that_is_kept_whole_for_an_unknown_time_offers_nothing():
    nodes = [node(gpu()), node(gpu(24, running(20)), name="b")]
    assert rooms(nodes, jobs(7, 20, ranks=2, whole=True, waited_s=15))[0] == Room(kept=Kept(7, "u1", None))


def test_a_user_who_is_ahead_by_fair_share_is_offered_a_kept_gpu():
    nodes = [node(gpu()), node(gpu(24, running(20)), name="b")]
    room = rooms(nodes, jobs(7, 20, ranks=2, whole=True, waited_s=15), user="u2")[0]
    assert room == Room((Offer(24 * GIB),), kept=Kept(7, "u1", None))


@pytest.mark.parametrize(
    ("one", "limits", "room"),
    [
        (node(gpu(), drain=DRAINS[2]), {}, Room((Offer(24 * GIB, 9 * HOUR),))),
        (node(gpu(), drain=DRAINS[2]), {"max_time_s": HOUR}, Room((Offer(24 * GIB),))),
        (node(gpu(), gpu(24, running(1))), {"short_gpus": 1}, Room((Offer(24 * GIB, 15 * MINUTE),))),
        (node(gpu(), gpu(24, running(1))), {"max_gpus": 1}, Room(obstacle=Obstacle.LIMIT)),
        (node(gpu(), seen_at=NOW - 15), {}, Room(obstacle=Obstacle.OFFLINE)),
    ],
    ids=["a drain to come", "which every job ends before", "a short GPU", "at the limit", "missed heartbeats"],
)
def test_an_empty_gpu_offers_what_the_labs_rules_allow(one, limits, room):
    assert rooms(one, **limits)[0] == room
