"""The lab's limits on each user's cores and host memory."""

import pytest

from gpuqueue.model.holdings import Holding
from gpuqueue.model.resources import Resources
from gpuqueue.scheduling.reasons import Reasons
from tests.unit.scheduling.world import GIB, STARVING_S, gpu, jobs, node, snapshot, starts

FOUR_CORES = {"max_resources": Resources(cpus=4)}


def cores(head, count, gpus=1, **fields):
    return jobs(head, 2 * gpus, gpus=gpus, resources=Resources(cpus=count), **fields)


def lab(held=0):
    """A node of 16 cores, of which u1's job 5 has some."""
    amount = Resources(cpus=held)
    return node(
        gpu(), gpu(), cpus=16, free_cpus=16 - held, holdings=(Holding("run", 5, "u1", amount, amount),) * bool(held)
    )


def test_a_round_starts_no_more_than_each_users_limit():
    many = jobs(1, 2, count=9, resources=Resources(cpus=2))
    assert sorted(start[0] for start in starts(lab(), many, cores(2, 4, user="u2"), **FOUR_CORES)) == ["1", "1", "2"]


def test_a_job_that_reserves_none_is_not_held_back_even_if_its_user_is_over_the_limit():
    assert starts(lab(8), cores(1, 1), jobs(2, 2), **FOUR_CORES) == ["2@a:0"]


def test_a_users_own_limit_on_one_resource_leaves_the_labs_on_the_other():
    limits = {"max_resources": Resources(cpus=4, ram_mib=GIB), "user_resources": {"u1": Resources(cpus=8)}}
    assert starts(lab(), cores(1, 8), jobs(2, 2, resources=Resources(ram_mib=2 * GIB)), **limits) == ["1@a:0"]


def test_all_ranks_count():
    nodes = [node(gpu(), name=name) for name in "ab"]
    assert starts(nodes, cores(1, 2, ranks=2), **FOUR_CORES) and not starts(nodes, cores(1, 3, ranks=2), **FOUR_CORES)


@pytest.mark.parametrize("gpus", [0, 1])
def test_a_starving_job_keeps_its_users_allowance_and_nothing_from_anyone_else(gpus):
    starving = cores(1, 12, gpus, waited_s=STARVING_S)
    waiting = (starving, cores(2, 1, batch=2), cores(3, 12, user="u2", batch=3))
    assert starts(lab(2), *waiting, max_resources=Resources(cpus=12)) == ["3@a:0"]


def test_a_job_that_is_beyond_the_limit_holds_nothing_up():
    assert starts(lab(2), cores(1, 8, waited_s=STARVING_S), cores(2, 1, batch=2), **FOUR_CORES) == ["2@a:0"]


@pytest.mark.parametrize("gpus", [0, 1])
def test_the_reason_has_the_limit_and_what_the_user_holds(gpus):
    waiting = cores(1, 2, gpus)
    reasons = Reasons(snapshot(lab(3), waiting, **FOUR_CORES))
    assert not reasons.lasting(waiting)
    assert reasons.why(waiting) == "waits on the lab's limit of 4 cores per user (u1 has 3)"


def test_a_job_beyond_the_limit_is_warned_about():
    waiting = jobs(1, 2, wished=Resources(ram_mib=64 * GIB))
    reasons = Reasons(snapshot(lab(), waiting, user_resources={"u1": Resources(ram_mib=32 * GIB)}))
    assert reasons.lasting(waiting) == "needs 64.0 GiB of host memory; the lab's limit is 32.0 GiB for u1"
