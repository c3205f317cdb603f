"""What holds of every preemption. Jobs here never end, so only preemption frees a GPU."""

from collections import Counter, namedtuple
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuqueue.model.holdings import Holding
from gpuqueue.model.nodes import Resumable
from gpuqueue.model.ranks import rank_key
from gpuqueue.model.resources import NO_RESOURCES, Resources
from gpuqueue.scheduling import host
from gpuqueue.scheduling.board import Board, claim_for
from gpuqueue.scheduling.endings import without_attempts
from gpuqueue.scheduling.multinode import place_all_ranks
from gpuqueue.scheduling.placement import decide
from gpuqueue.scheduling.preemption import preempt
from tests.unit.scheduling.test_preemption import HOUR, units
from tests.unit.scheduling.world import NOW, gpu, jobs, node, snapshot

Rank = namedtuple("Rank", "node claims holding")
Started = namedtuple("Started", "waiting since ranks")
Decided = namedtuple("Decided", "preemption victims cluster")


class EndlessLab:
    """Each round, what fits starts, the preemptions are decided, and an hour later their jobs have stopped."""

    def __init__(self, cards, limits):
        self.nodes = [node(*map(gpu, sizes), name=f"n{n}") for n, sizes in enumerate(cards)]
        self.now, self.limits, self.waiting, self.running = NOW, limits, {}, {}
        self.resumable, self.history = set(), []

    def seen(self):
        return snapshot(list(map(self.filled, self.nodes)), *self.waiting.values(), now=self.now, **self.limits)

    def filled(self, empty):
        here = [(one, rank) for one in self.running.values() for rank in one.ranks if rank.node == empty.name]
        cards = [
            gpu(card.total_mib // 1024, *(rank.claims[card.uuid] for _, rank in here if card.uuid in rank.claims))
            for card in empty.gpus
        ]
        holdings = tuple(rank.holding for _, rank in here)
        resumable = tuple(
            Resumable(rank.holding.key, one.waiting.head, one.since, one.waiting.queue.request.priority)
            for one, rank in here
            if one.waiting.head in self.resumable
        )
        free = empty.free - sum((one.taken for one in holdings), NO_RESOURCES)
        assert min(free.values(), default=0) >= 0
        return node(*cards, name=empty.name, free=free, holdings=holdings, resumable=resumable)

    def start(self, first):
        one = replace(self.waiting.pop(first.need.waiting.head), kept=None)
        request, ranks = one.queue.request, []
        for number, place in enumerate((first, *first.peers)):
            key = rank_key(f"job{one.head}", number)
            claims = {card.uuid: claim_for(place.need, card, key, self.now) for card in place.gpus}
            claims = {uuid: replace(claim, used_mib=claim.reserved_mib) for uuid, claim in claims.items()}
            taken = place.node.free - host.after_start(place.need, place.node).free
            ranks.append(Rank(place.node.name, claims, Holding(key, one.head, request.user, request.resources, taken)))
        self.running[one.head] = Started(one, self.now, ranks)

    def run_round(self):
        """Return whether any job was stopped."""
        # Room stays kept until the end of the decision in which its job starts, so it may take several.
        while places := decide(self.seen()).starts:
            for place in places:
                self.start(place)
        assert not any(one.kept for one in self.waiting.values()), "jobs were stopped for one that did not start"
        self.now += HOUR
        stops = []
        while found := preempt(cluster := self.seen()):
            self.waiting[found.waiting.head] = replace(found.waiting, kept=found.room)
            self.history.append(Decided(found, [self.running[stop.job] for stop in found.stops], cluster))
            stops += found.stops
        for stop in stops:
            self.waiting[stop.job] = replace(self.running.pop(stop.job).waiting, gave_way=True)
        return bool(stops)


def has_more_than_is_asked(victim, request, cluster):
    """Whether the victim's user holds more GPUs, or more of something that the victim has, than all ranks ask for."""
    first, user = victim.ranks[0], victim.waiting.queue.request.user
    held = sum((one.taken for n in cluster.nodes for one in n.holdings if one.user == user), NO_RESOURCES)
    asked = request.resources.or_else(Resources(cpus=int(not request.gpus)))
    leads_in_gpus = first.claims and 0 < request.gpus * request.ranks < len(cluster.shares[user].jobs_on)
    return leads_in_gpus or any(held[key] > asked[key] * request.ranks for key in first.holding.taken)


def fits_if_spared(victim, decided):
    """Whether the job would have room on its nodes though this victim ran on."""
    room = decided.preemption.room
    after = without_attempts(decided.cluster, set(room.stopping) - {rank.holding.key for rank in victim.ranks})
    board = Board(replace(after, nodes=[one for one in after.nodes if one.id in (room.node, *room.peers)]))
    return bool(place_all_ranks(board, board.need(decided.preemption.waiting)))


def waves_of(gpus, eighths, ranks):
    job = st.tuples(
        st.sampled_from(["ann", "ann", "bo", "cy"]),
        st.sampled_from([5, 10, 20, 20]),
        st.sampled_from(gpus),
        st.sampled_from(ranks),
        st.builds(lambda cores, ram: units("cpus", cores) + units("ram_mib", ram), *[st.sampled_from(eighths)] * 2),
        st.sampled_from([0, 0, 1, 2]),
        st.sampled_from([True, True, True, False]),
    )
    return st.lists(st.lists(job, min_size=2, max_size=6), min_size=2, max_size=4)


def cards_of(nodes, most_gpus):
    of_one_node = st.lists(st.sampled_from([24, 24, 24, 12]), min_size=2, max_size=most_gpus)
    return st.lists(of_one_node, min_size=min(nodes), max_size=max(nodes))


EIGHTHS = [0, 0, 1, 2, 3, 4, 7]
LABS = {
    "GPUs": (cards_of([1, 2], 6), waves_of([1, 1, 1, 2, 3, 4], [0], [1])),
    "host": (cards_of([1, 2], 6), waves_of([0, 0, 1, 1, 2], EIGHTHS, [1])),
    "GPUs across nodes": (cards_of([2, 3], 3), waves_of([1, 1, 2], [0], [1, 1, 2, 2, 3])),
    "hosts across nodes": (cards_of([2, 3], 3), waves_of([0, 0, 1, 1, 2], EIGHTHS, [1, 1, 2, 2, 3])),
}
LIMITS = [{}, {}, {"max_gpus": 4}, {"max_resources": units("cpus", 9) + units("ram_mib", 9)}]


@pytest.mark.parametrize("short", LABS)
@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(limits=st.sampled_from(LIMITS), data=st.data())
def test_only_resumable_jobs_stop_only_for_a_job_that_then_starts_and_never_in_turns(short, limits, data):
    cards, waves = map(data.draw, LABS[short])
    world, head = EndlessLab(cards, limits), 0
    for wave in waves:
        for user, gib, gpus, ranks, amounts, priority, is_resumable in wave:
            head += 1
            world.waiting[head] = jobs(
                head, gib, user=user, batch=head, gpus=gpus, ranks=ranks, resources=amounts, priority=priority
            )
            world.resumable |= {head} if is_resumable else set()
        world.history.clear()
        assert not all(world.run_round() for _ in range(20)), "the stops never came to an end"
        stops = [(one, victim) for one in world.history for victim in one.victims]
        pairs = Counter((one.preemption.waiting.head, victim.waiting.head) for one, victim in stops)
        assert not any((victim, preemptor) in pairs for preemptor, victim in pairs)
        for one, victim in stops:
            theirs, ours = one.preemption.waiting.queue.request, victim.waiting.queue.request
            assert victim.waiting.head in world.resumable
            if theirs.user == ours.user:
                assert theirs.priority > ours.priority
            else:
                assert has_more_than_is_asked(victim, theirs, one.cluster)
            # A job may not use the GPU of one that is stopped for the host, nor room that is kept for another.
            if short.startswith("GPUs") and not any(other.kept for other in one.cluster.waiting):
                assert not fits_if_spared(victim, one)
