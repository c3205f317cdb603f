from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuqueue.scheduling.placement import decide
from gpuqueue.scheduling.reasons import Reasons
from tests.unit.scheduling.world import MINUTE, NOW, Simulation, gpu, jobs, node, running, snapshot, starts


def multinode(head, nodes, size=20, **fields):
    return jobs(head, size, ranks=nodes, **fields)


def lab(*busy, **fields):
    """One node for each argument, with one GPU that has this many GiB taken."""
    cards = (gpu(24, running(gib)) if gib else gpu() for gib in busy)
    return [node(card, name=name, **fields) for name, card in zip("abcdef", cards, strict=False)]


def ranks(nodes, *waiting, **fields):
    found = decide(snapshot(nodes, *waiting, **fields)).starts
    return ["".join(place.node.name for place in (first, *first.peers)) for first in found]


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([0, 0, 10, 20]), max_size=6),
    st.lists(st.tuples(st.integers(1, 4), st.sampled_from([4, 12, 20]), st.sampled_from([0, MINUTE])), max_size=4),
    st.none() | st.integers(1, 5),
)
def test_each_start_has_all_its_ranks_on_different_nodes_within_memory_and_the_limit(busy, asked, limit):
    nodes = lab(*busy)
    waiting = [multinode(n, count, gib, count=2, user="u2", waited_s=s) for n, (count, gib, s) in enumerate(asked)]
    room_mib, used = {one.name: one.gpus[0].room_mib for one in nodes}, set()
    for first in decide(snapshot(nodes, *waiting, max_gpus=limit)).starts:
        names = {place.node.name for place in (first, *first.peers)}
        assert len(names) == 1 + len(first.peers) == first.need.request.ranks
        room_mib |= {name: room_mib[name] - first.need.mib for name in names}
        used |= names
    assert min(room_mib.values(), default=0) >= 0 and len(used) <= (limit or 6)


def test_two_workers_of_one_node_are_not_two_nodes():
    (a,) = lab(0)
    assert ranks([a, replace(node(gpu(), name="x"), name="a")], multinode(1, 2)) == []
    assert ranks([a, replace(a, id="x", name="x")], multinode(1, 2, 4)) == []


def test_ranks_get_cards_of_one_model_where_they_can():
    nodes = [node(gpu(gib), name=name) for name, gib in zip("abc", (24, 48, 48), strict=True)]
    assert (ranks(nodes, multinode(1, 2)), ranks(nodes, multinode(1, 3))) == (["bc"], ["abc"])


def test_rank_0_is_a_node_that_the_others_can_reach():
    a, b = lab(0, 0)
    assert ranks([replace(a, address="127.0.0.1"), replace(b, address="10.0.0.2")], multinode(1, 2)) == ["ba"]


def test_a_node_that_has_missed_its_heartbeats_is_not_chosen():
    a, b, c = lab(0, 0, 0)
    assert ranks([replace(a, seen_at=NOW - 12), b, c], multinode(1, 2)) == ["bc"]


def test_room_is_reserved_only_for_a_multinode_job_that_could_start():
    single_node = jobs(2, 20, batch=2)
    assert starts(lab(0, 20), multinode(1, 2), single_node) == ["2@a:0"]
    assert starts(lab(0, 20), multinode(1, 2, waited_s=MINUTE), single_node) == []
    assert starts(lab(0, 20), multinode(1, 3, waited_s=MINUTE), single_node) == ["2@a:0"]


def test_a_short_job_uses_the_room_that_is_reserved_for_a_multinode_one():
    nodes = [node(gpu()), node(gpu(24, running(20, left_s=60 * MINUTE)), name="b")]
    known = replace(jobs(2, 20, batch=2), estimate=replace(jobs(2, 20).estimate, seconds=5 * MINUTE))
    assert starts(nodes, multinode(1, 2, waited_s=MINUTE), known) == ["2@a:0"]


@pytest.mark.parametrize("user", ["u1", "u2"])
def test_a_stream_of_single_node_jobs_does_not_starve_a_multinode_one(user):
    lengths = iter([7, 11, 13] * 1000)
    sim = Simulation(lab(0, 0, 0), lambda _: next(lengths) * MINUTE)
    sim.submit(jobs(2, 20, count=1000, batch=2, user=user))
    sim.run(lambda: False, 5 * MINUTE)
    sim.submit(multinode(1, 3))
    assert sim.run(lambda: any(head == 1 for _, head in sim.started), 30 * MINUTE)


@pytest.mark.parametrize(
    ("waiting", "limit", "reason"),
    [
        (multinode(1, 4), None, "needs 4 nodes; the lab has 3"),
        (multinode(1, 2), None, "needs 2 nodes, and has room on 1: needs 20.0 GiB; most room is 13.7 GiB on b:0"),
        (multinode(1, 3), None, "needs 3 nodes, and has room on 1: needs 20.0 GiB; most room is 3.7 GiB on c:0"),
        (multinode(1, 3), 2, "needs 3 GPUs; the lab's limit is 2 per user"),
    ],
)
def test_a_multinode_job_says_what_it_waits_for(waiting, limit, reason):
    assert Reasons(snapshot(lab(0, 10, 20), waiting, max_gpus=limit)).why(waiting) == reason
