import pytest

from gpuqueue.memory.estimates import Estimate
from gpuqueue.model.rules import DrainOrder
from gpuqueue.scheduling.fit import directory_key
from gpuqueue.scheduling.reasons import Reasons
from tests.unit.scheduling.world import GIB, NOW, STARVING_S, gpu, jobs, measured, node, running, snapshot, starts

FREE = node(gpu())
SMALL = jobs(1, 2)
NEVER = [
    (FREE, jobs(1, 2, node_names=("y", "z")), "waits for node y or z, which has no worker"),
    (node(gpu(), user="u2"), SMALL, "waits for a worker that may run u1's jobs"),
    (FREE, jobs(1, 2, user="root"), "waits for a worker that may run root's jobs"),
    (FREE, jobs(1, 2, avoid=("a",)), "could not be launched on a; waits for another node"),
    (FREE, jobs(1, 2, devices=(2, 3)), "waits for GPU 2 or 3, which no worker offers"),
    (FREE, jobs(1, 2, gpu_type="H100"), "no GPU that it may use is of the model 'H100'"),
    (node(gpu(12), gpu(24)), jobs(1, 60), "needs 60.0 GiB; the largest GPU has 24.0 GiB"),
    (FREE, jobs(1, larger_than_mib=24 * GIB), "needs over 24.0 GiB; the largest GPU has 24.0 GiB"),
    (
        [node(gpu(), gpu(), gpu(), gpu()), node(gpu(), gpu(), name="b")],
        jobs(1, 2, gpus=3, node_names=("b",)),
        "needs 3 GPUs on one node; the most is 2, on b",
    ),
    (
        node(gpu(12), gpu(24)),
        jobs(1, 20, gpus=2),
        "needs 20.0 GiB on each of 2 GPUs; the most that one node has on each is 12.0 GiB",
    ),
    (
        node(gpu(12), gpu(24)),
        jobs(1, 2, gpus=2, gpu_type="24"),
        "needs 2 GPUs on one node; too few are of the model '24'",
    ),
    (
        node(gpu(), gpu()),
        jobs(1, 2, gpus=2, devices=(1, 2)),
        "needs 2 GPUs on one node; no worker offers that many of GPU 1 or 2",
    ),
]
UNTIL_SOMEONE_ACTS = [
    ([], SMALL, "no worker is up; start one on each GPU server with `gpuqueue worker`"),
    (node(gpu(), pool="run"), SMALL, "no worker is up; start one on each GPU server with `gpuqueue worker`"),
    ([node(gpu(12)), node(gpu(), name="b", state="offline")], jobs(1, 20), "waits for b, which is offline"),
    (node(gpu(), state="draining"), SMALL, "waits for a, which is draining"),
    (node(gpu(), refusals={directory_key(SMALL.queue): "cannot see /project"}), SMALL, "a cannot see /project"),
    (node(gpu(problem="GPU is lost")), SMALL, "a:0 is unavailable: GPU is lost"),
]
FOR_NOW = [
    (
        [node(gpu(24, running(20))), node(gpu(24, running(16)), gpu(24, running(12.55)), name="b")],
        jobs(1, 20),
        "needs 20.0 GiB; most room is 11.2 GiB on b:1",
    ),
    (
        node(gpu(24, running(15.75))),
        jobs(1),
        "its memory is not yet known, so it needs 12.0 GiB; most room is 8.0 GiB on a:0. "
        "With `--mem 8.0G` or less it would start now",
    ),
    (
        node(gpu(), gpu(24, running(15.75)), gpu(24, running(20))),
        jobs(1, 20, gpus=2),
        "needs 20.0 GiB on each of 2 GPUs; a comes closest, with 8.0 GiB on a:1",
    ),
    (node(gpu(24, running(2))), jobs(1, 2, whole=True), "needs a GPU to itself; each one is in use"),
    (
        node(gpu(), gpu(24, running(2))),
        jobs(1, 2, gpus=2, whole=True),
        "needs 2 GPUs to itself on one node; too many are in use",
    ),
    (
        node(gpu(24, running(2), one_process=True)),
        SMALL,
        "GPUs in exclusive compute mode take one job; each one is in use",
    ),
    (
        node(gpu(24, outside_gib=1), avoid_outsiders=True),
        SMALL,
        "a:0 is in use by hand, and its worker avoids outsiders",
    ),
    (
        node(gpu(24, running(2, jobs_per_gpu=2), running(2))),
        SMALL,
        "a:0 has room, but already runs 2 jobs, the most allowed",
    ),
    (
        node(gpu(24, running(13, user="u2"))),
        jobs(1, Estimate(seen_mib=GIB)),
        "its memory is not yet proven, so it keeps away from the older or other user's job on a:0. "
        "With `--mem 10.7G` or less it would start now",
    ),
    (
        node(gpu(24, running(23, kind="k", measuring=True, whole=True, job=7))),
        jobs(1, kind="k"),
        "waits while job 7 is measured",
    ),
    (node(gpu(24, running(2), busy=True, util=98)), SMALL, "a:0 has room, but its compute is full (98%)"),
    (node(gpu(24, running(2, util=96), util=0)), SMALL, "a:0 has room, but its compute is full (96%)"),
    (
        node(gpu(24, running(2)), free_ram_mib=3 * GIB),
        jobs(1, measured(2, ram_mib=8 * GIB)),
        "a is short of host memory (3.0 GiB to spare; needs 8.0 GiB)",
    ),
    (node(gpu(), free_ram_mib=-5), SMALL, "a is short of host memory (0.0 GiB to spare)"),
    (node(free_cpus=0), jobs(1, 0, gpus=0), "needs 1 core; a has 0 free"),
    (FREE, jobs(1, 2, stagger_s=2, paused_s=1), "its batch starts a job every 2 s"),
    (FREE, SMALL, "there is room; waits for its turn"),
]


def reasons_for(nodes, waiting, *others, **fields):
    reasons = Reasons(snapshot(nodes, waiting, *others, **fields))
    return reasons.why(waiting), reasons.lasting(waiting), reasons.never(waiting)


@pytest.mark.parametrize(("nodes", "waiting", "text"), NEVER)
def test_a_job_that_no_node_could_ever_take_says_why(nodes, waiting, text):
    assert reasons_for(nodes, waiting) == (text, text, text)


@pytest.mark.parametrize(("nodes", "waiting", "text"), UNTIL_SOMEONE_ACTS)
def test_a_job_that_waits_for_someone_to_act_says_why(nodes, waiting, text):
    assert reasons_for(nodes, waiting) == (text, text, None)


@pytest.mark.parametrize(("nodes", "waiting", "text"), FOR_NOW)
def test_a_job_that_waits_for_other_jobs_says_why(nodes, waiting, text):
    assert reasons_for(nodes, waiting) == (text, None, None)


def test_the_limit_is_named_when_only_it_keeps_a_job_off_an_idle_gpu():
    why, lasting, _ = reasons_for(node(gpu(24, running(20)), gpu()), jobs(2, 20), max_gpus=1)
    assert (why, lasting) == ("waits on the lab's limit of 1 GPU per user (u1 has 1)", None)


def test_a_job_larger_than_the_limit_is_warned_about():
    text = "needs 2 GPUs; the lab's limit is 1 per user"
    assert reasons_for(node(gpu(), gpu()), jobs(1, 2, gpus=2), max_gpus=1) == (text, text, None)


def test_a_job_that_would_fit_names_the_job_that_the_room_is_reserved_for():
    starving = jobs(7, 20, batch=2, waited_s=STARVING_S)
    why, _, _ = reasons_for(node(gpu(24, running(22)), gpu(24, running(12, left_s=9))), jobs(8, 6, batch=3), starving)
    assert why == "the room on a:1 is kept for job 7"


def test_a_job_names_the_job_that_its_users_limit_is_reserved_for():
    cluster = [node(gpu(24, running(2)), gpu()), node(gpu(24, running(2)), name="b")]
    starving = jobs(7, 20, gpus=2, batch=2, waited_s=STARVING_S)
    why, _, _ = reasons_for(cluster, jobs(8, 6, batch=3), starving, max_gpus=2)
    assert why == "what the lab's limit allows its user is kept for job 7"


def test_a_job_that_names_a_model_is_told_that_its_cards_are_sliced():
    card = gpu(80, name="NVIDIA H100", sliced=True, problem="it is cut into MIG slices; use GPU 2")
    cards = node(card, gpu(24), gpu(10, name="NVIDIA H100 MIG 1g.10gb", parent=0))
    whole, pair, part = jobs(1, 2, gpu_type="h100"), jobs(2, 2, gpu_type="h100", gpus=2), jobs(3, 2, gpu_type="1g.10gb")
    assert starts(cards, whole, pair, part) == ["3@a:2"]
    reasons = Reasons(snapshot(cards, whole, pair))
    assert reasons.never(whole).startswith("needs a whole card of the model 'h100', and a:0 is cut into MIG slices")
    assert reasons.never(pair) == "needs 2 GPUs on one node; too few are of the model 'h100'"


@pytest.mark.parametrize(
    ("drained", "start"),
    [
        (node(gpu(), drain=DrainOrder("", NOW + 7200, 7200)), "a has room, but drains in 2h00m ("),
        (node(gpu(drain=DrainOrder("", NOW + 7200, 7200))), "a:0 has room, but drains in 2h00m ("),
        (node(gpu(), drain=DrainOrder("new fan"), state="draining"), "a has room, but is drained: new fan. "),
    ],
)
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_drain_is_named_first_where_it_keeps_a_job_from_the_only_room(drained, start, ranks):
    others = [node(gpu(12, running(10)), name="b"), *[node(gpu(), name="c")] * (ranks - 1)]
    why, lasting, _ = reasons_for([drained, *others], jobs(2, 10, ranks=ranks))
    assert why.startswith(start) and why.endswith("most room is 1.7 GiB on b:0") and not lasting
    assert ("`--time-limit`" in why) == ("drains in" in why)


def test_a_drain_is_not_named_where_there_would_be_no_room_without_it():
    drained = node(gpu(24, running(20)), drain=DrainOrder("", NOW + 7200, 7200))
    assert "drain" not in reasons_for([drained, node(gpu(12, running(10)), name="b")], jobs(2, 10))[0]
