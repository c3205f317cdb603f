from dataclasses import replace

import pytest
from hypothesis import given

from gpuqueue.model.nodes import Resumable
from gpuqueue.model.rules import DrainOrder, Limits
from gpuqueue.scheduling.board import Board
from gpuqueue.scheduling.fit import Obstacle
from gpuqueue.scheduling.placement import decide, has_work_for, room_to_go_on
from gpuqueue.scheduling.preemption import preempt
from gpuqueue.scheduling.reasons import Reasons
from tests.unit.scheduling.test_properties import RANDOMS, any_snapshot, examples
from tests.unit.scheduling.world import MINUTE, NOW, OVERDUE_S, STARVING_S, gpu, jobs, measured, node, running, snapshot

SHORT_S = 15 * MINUTE
LONG = jobs(20, 20, batch=2)
UNKNOWN = replace(LONG, restarts_cleanly=True)
PAIR = jobs(10, 20, gpus=2, user="u3", batch=3)


def full(**fields):
    return gpu(24, running(20, user="u2", **fields))


def on_trial(**fields):
    return gpu(24, running(20, short_s=SHORT_S, **fields))


def starts(nodes, *waiting, short_gpus=1):
    """What starts, as `FIRST JOB OF ITS QUEUE@NODE:INDEXES`, with a star if it may stay only for the short time."""
    places = decide(snapshot(nodes, *waiting, short_gpus=short_gpus)).starts
    return [
        f"{p.need.waiting.head}@{p.node.name}:{','.join(str(card.index) for card in p.gpus)}{'*' * bool(p.short_s)}"
        for p in places
    ]


def with_own_limit(waiting, seconds):
    return replace(waiting, time_limit_s=seconds, queue=replace(waiting.queue, time_limit_s=seconds))


def outlasted(head, batch, count=1):
    return replace(jobs(head, measured(20), count, batch=batch, kind="k", outlasted=True), restarts_cleanly=True)


@pytest.mark.parametrize(("short_gpus", "started"), [(0, 4), (1, 3), (3, 1)])
def test_long_jobs_leave_that_many_gpus_in_the_whole_cluster(short_gpus, started):
    cluster = [node(gpu(), gpu()), node(gpu(), gpu(), name="b")]
    assert len(starts(cluster, replace(LONG, count=9), short_gpus=short_gpus)) == started


@pytest.mark.parametrize(
    ("waiting", "may_start"),
    [
        (LONG, False),
        (with_own_limit(LONG, SHORT_S), True),
        (replace(LONG, head_s=SHORT_S), True),
        (UNKNOWN, True),
        (replace(UNKNOWN, time_limit_s=86400), True),
        (with_own_limit(UNKNOWN, SHORT_S + 1), False),
        (with_own_limit(replace(UNKNOWN, head_s=60), 86400), True),
        (with_own_limit(replace(LONG, head_s=60), 86400), False),
        (replace(UNKNOWN, head_s=86400), True),
        (replace(UNKNOWN, head_s=86400, count=2), False),
        (replace(UNKNOWN, gave_way=True), False),
        (outlasted(20, 2), False),
        (replace(outlasted(20, 2), head_s=60), False),
        (with_own_limit(outlasted(20, 2), 60), True),
    ],
)
def test_a_short_gpu_takes_a_job_that_is_known_to_be_short_or_may_be_tried(waiting, may_start):
    cluster = node(full(), gpu())
    assert starts(cluster, waiting) == ["20@a:1*"] * may_start
    board = Board(snapshot(cluster, waiting, short_gpus=1))
    assert board.obstacles(board.need(waiting), cluster)[1] == (None if may_start else Obstacle.SHORT_GPU)


def test_a_sweep_is_tried_no_further_once_one_of_its_jobs_has_proved_long():
    sweep = replace(jobs(30, measured(20), 1000, batch=2, kind="k"), restarts_cleanly=True)
    assert starts(node(full(batch=2, kind="k"), gpu()), sweep) == ["30@a:1*"]
    assert starts(node(full(batch=2, kind="k", age_s=SHORT_S + 1), gpu()), sweep) == []
    assert starts(node(full(), gpu()), sweep, outlasted(20, batch=2)) == []
    assert starts(node(full(), gpu()), sweep, outlasted(20, batch=3, count=2)) == ["30@a:1*"]
    assert starts(node(full(), gpu()), sweep, outlasted(20, batch=3, count=3)) == []


def test_a_job_is_tried_only_if_it_has_no_ordinary_place_but_a_short_one_takes_the_best():
    cluster, light = node(gpu(24, running(4)), gpu()), replace(jobs(20, 4, batch=2), restarts_cleanly=True)
    assert starts(cluster, light) == ["20@a:0"]
    assert starts(cluster, with_own_limit(light, 60)) == ["20@a:1*"]


def test_short_jobs_share_a_short_gpu_and_a_long_one_does_not_join_them():
    cluster = node(full(whole=True), gpu(24, running(4, short_s=SHORT_S)))
    assert starts(cluster, jobs(10, 4), with_own_limit(jobs(20, 4, 2, batch=2), 60)) == ["20@a:1*"] * 2


def test_a_long_job_does_not_join_its_users_earlier_trial_on_the_last_spare_gpu():
    cluster = node(full(), gpu(24, running(2, short_s=SHORT_S, job=1)))
    assert starts(cluster, jobs(20, 10, batch=2)) == []


def test_in_a_lab_that_is_full_already_the_gpu_that_empties_first_takes_no_more_long_jobs():
    cluster = node(gpu(24, running(4, left_s=9000)), gpu(24, running(4, left_s=2000)))
    assert starts(cluster, jobs(20, 4, 9)) == ["20@a:0"] * 2


@pytest.mark.parametrize(
    "other",
    [
        node(gpu(), name="b", state="offline"),
        node(gpu(), name="b", state="draining"),
        node(gpu(), name="b", user="u2"),
        node(gpu(), name="b", pool="run"),
        node(gpu(problem="lost"), name="b"),
        node(gpu(drain=DrainOrder()), name="b"),
        node(gpu(outside_gib=20), name="b"),
    ],
)
def test_a_gpu_that_short_jobs_cannot_use_does_not_count_as_one_of_theirs(other):
    assert starts([node(full(), gpu()), other], LONG) == []


def test_a_private_run_keeps_no_gpu():
    assert len(starts(node(gpu(), gpu(), pool="run"), jobs(20, 20, 2, pool="run"))) == 2


@pytest.mark.parametrize(
    ("cluster", "waiting", "expected"),
    [
        ([node(gpu())], LONG, "20@a:0"),
        ([node(gpu(), gpu())], PAIR, "10@a:0,1"),
        ([node(full(), gpu(48))], jobs(20, 40), "20@a:1"),
        ([node(full()), node(gpu(), name="b")], jobs(20, 20, node_names=("b",)), "20@b:0"),
        ([node(gpu(), gpu()), node(full(), name="b")], PAIR, "10@a:0,1"),
        ([node(gpu()), node(gpu(), name="b")], jobs(20, 20, ranks=2), "20@a:0"),
    ],
)
def test_a_job_that_could_never_run_without_the_short_gpus_gets_them(cluster, waiting, expected):
    assert starts(cluster, waiting) == [expected]


def test_a_wide_job_leaves_the_gpu_that_it_has_least_use_for():
    assert starts([node(gpu(), gpu()), node(full(), gpu(), name="b")], PAIR) == ["10@a:0,1"]
    assert starts(node(gpu(), gpu(48), gpu()), PAIR) == ["10@a:0,2"]
    assert starts([node(gpu(), gpu()), node(full(), full(), name="b")], PAIR) == []


@pytest.mark.parametrize(
    ("cluster", "starving"),
    [
        ([node(full(), gpu())], replace(LONG, head=10, waited_s=STARVING_S)),
        ([node(full(), gpu())], replace(PAIR, waited_s=OVERDUE_S)),
        ([node(gpu(), gpu()), node(full(), full(), name="b")], replace(PAIR, waited_s=OVERDUE_S)),
    ],
)
def test_a_starving_job_does_not_close_the_short_gpu_while_it_waits_for_long_jobs(cluster, starving):
    (only,) = starts(cluster, starving, replace(jobs(30, 20, batch=4), restarts_cleanly=True))
    assert only.startswith("30@a") and only.endswith("*")


def test_no_more_trials_start_on_reserved_gpus_once_only_trials_are_in_the_way():
    assert starts(node(on_trial(user="u2"), gpu()), replace(PAIR, waited_s=STARVING_S), UNKNOWN) == []


@pytest.mark.parametrize(
    ("later", "expected"), [(LONG, []), (jobs(20, 20, priority=1), ["20@a:0"]), (jobs(20, 20, user="u2"), ["20@a:0"])]
)
def test_an_ordinary_gpu_is_left_to_a_job_on_trial_only_by_those_behind_it_in_its_users_line(later, expected):
    assert starts(node(gpu(), on_trial(job=5)), later) == expected


@pytest.mark.parametrize(
    ("other", "waiting", "short_gpus", "goes_on"),
    [
        (gpu(), [], 1, True),
        (full(), [], 1, False),
        (full(), [], 0, True),
        (gpu(), [LONG], 1, True),
        (gpu(), [jobs(2, 20)], 1, False),
        (gpu(), [replace(PAIR, waited_s=STARVING_S)], 1, False),
    ],
)
def test_a_job_on_trial_goes_on_if_another_gpu_can_take_over(other, waiting, short_gpus, goes_on):
    seen = snapshot(node(other, on_trial(job=5)), *waiting, short_gpus=short_gpus)
    assert bool(room_to_go_on(seen, jobs(5, 20), ["a:1"])) == goes_on


@pytest.mark.parametrize(
    ("cluster", "job", "waiting", "goes_on"),
    [
        ([node(full(), on_trial())], jobs(5, 20, devices=(1,)), [], True),
        ([node(full(), on_trial())], jobs(5, 20, devices=(1,)), [replace(PAIR, waited_s=OVERDUE_S)], False),
        ([node(gpu(problem="lost"), on_trial())], jobs(5, 20), [], True),
        ([node(gpu(outside_gib=20), on_trial())], jobs(5, 20), [], True),
        ([node(gpu(8), on_trial()), node(full(), name="b", state="offline")], jobs(5, 20), [], True),
        ([node(gpu(8, running(8)), on_trial()), node(full(), name="b")], jobs(5, 20), [], False),
        ([node(gpu(8, running(8)), on_trial()), node(full(), name="b", state="draining")], jobs(5, 20), [], True),
    ],
)
def test_a_job_on_trial_is_not_stopped_only_to_start_again_on_the_same_gpu(cluster, job, waiting, goes_on):
    assert bool(room_to_go_on(snapshot(cluster, *waiting, short_gpus=1), job, ["a:1"])) == goes_on


@pytest.mark.parametrize(
    ("cluster", "waiting", "expected"),
    [
        (node(gpu(outside_gib=20), gpu()), LONG, ["20@a:1"]),
        (node(gpu(24, running(20, batch=None)), gpu()), LONG, ["20@a:1"]),
        (node(gpu(outside_gib=1), gpu(), avoid_outsiders=True), LONG, ["20@a:1"]),
        (node(gpu(outside_gib=20), gpu(), gpu()), PAIR, ["10@a:1,2"]),
        (node(gpu(24, running(20), outside_gib=1), gpu()), LONG, []),
        (node(gpu(outside_gib=1, busy=True), gpu()), LONG, []),
    ],
)
def test_a_job_does_not_wait_for_use_by_hand_to_end_while_the_short_gpu_is_idle(cluster, waiting, expected):
    assert starts(cluster, waiting) == expected


def test_a_job_that_has_outlasted_its_trial_is_told_so_whether_or_not_the_short_gpu_is_idle():
    def is_told(short_gpu, waiting, short_gpus=1):
        seen = snapshot(node(full(), short_gpu), waiting, short_gpus=short_gpus)
        return "outlasted its trial" in Reasons(seen).why(waiting)

    assert is_told(gpu(), outlasted(20, 2)) and is_told(on_trial(), outlasted(20, 2))
    assert not is_told(full(), outlasted(20, 2), short_gpus=0)
    assert not is_told(on_trial(), with_own_limit(outlasted(20, 2), 60))


def test_a_worker_that_looks_at_its_own_node_alone_does_not_take_its_gpu_for_the_short_one():
    assert has_work_for(snapshot(node(full(), gpu()), LONG, short_gpus=1), "a")


def test_a_job_gives_way_for_a_long_one_while_the_short_gpu_is_on_another_node():
    victim = running(20, age_s=3600)
    busy = node(gpu(24, victim), full(), resumable=(Resumable(victim.key, 1, NOW - 3600),))
    found = preempt(snapshot([busy, node(gpu(), name="b")], jobs(20, 20, priority=1), short_gpus=1))
    assert found.room.uuids == ("a:0",)


@examples(200)
@given(RANDOMS)
def test_ordinary_jobs_that_any_gpu_suits_never_take_the_last_spare_gpus(rng):
    def spare(nodes):
        cards = (card for one in nodes if one.state == "up" for card in one.gpus)
        return sum(not (card.problem or card.outsiders) and all(one.short_s for one in card.claims) for card in cards)

    seen, count = any_snapshot(rng), rng.randint(1, 2)
    waiting = [replace(jobs(head, 2, 9, batch=head), restarts_cleanly=rng.random() < 0.5) for head in range(1, 4)]
    nodes = [node(*one.gpus, name=one.name, state=one.state) for one in seen.nodes]
    seen = replace(seen, nodes=nodes, waiting=waiting, limits=Limits(short_gpus=count))
    board = Board(seen)
    for place in decide(seen).starts:
        board.take(place)
    cards = [card for one in nodes if one.state == "up" for card in one.gpus if not (card.problem or card.outsiders)]
    usable = sum(all(claim.batch is not None for claim in card.claims) for card in cards)
    assert usable <= count or spare(board.nodes.values()) >= min(count, spare(nodes))
