from dataclasses import replace

import pytest

from gpuqueue.model.nodes import Resumable
from gpuqueue.model.resources import Resources
from gpuqueue.scheduling.preemption import preempt
from gpuqueue.scheduling.reasons import Reasons
from tests.unit.scheduling.world import GIB, STARVING_S, gpu, jobs, node, running, snapshot, starts


def host(*gpus, cpus=8, ram_gib=64, free_cpus=None, free_gib=None, **fields):
    gpus = gpus or [gpu() for _ in range(4)]
    return node(
        *gpus, cpus=cpus, ram_mib=ram_gib * GIB, free_cpus=free_cpus, free_ram_mib=free_gib and free_gib * GIB, **fields
    )


def asking(head, cpus=0, ram_gib=0, **fields):
    return jobs(head, 2, resources=Resources(cpus=cpus, ram_mib=ram_gib * GIB), **fields)


@pytest.mark.parametrize(
    ("asked", "count"), [({"cpus": 4}, 2), ({"cpus": 3}, 2), ({"ram_gib": 16}, 4), ({"ram_gib": 33}, 1)]
)
def test_cores_and_host_memory_are_promised_once(asked, count):
    assert len(starts(host(), asking(1, count=9, **asked))) == count


def test_a_job_that_asks_for_no_cores_starts_where_all_are_promised():
    assert starts(host(free_cpus=0), asking(1, cpus=1), jobs(2, 2), jobs(3, 2, gpus=0)) == ["2@a:0"]


def test_all_the_host_memory_of_an_empty_node_can_be_asked_for():
    assert starts(host(free_gib=61), asking(1, ram_gib=64))
    assert not starts(host(free_gib=40), asking(1, ram_gib=64))
    assert not starts(host(gpu(24, running(1)), free_gib=61), asking(1, ram_gib=64))


def test_a_wish_is_capped_to_the_node():
    greedy = jobs(1, 2, count=3, wished=Resources(cpus=96, ram_mib=500 * GIB))
    assert len(starts(host(free_gib=20), greedy)) == 1


@pytest.mark.parametrize("gpus", [0, 1])
@pytest.mark.parametrize(("large", "small"), [({"cpus": 8}, {"cpus": 1}), ({"ram_gib": 60}, {"ram_gib": 1})])
def test_cores_and_host_memory_are_reserved_for_a_starving_job(gpus, large, small):
    busy = host(gpu(24, running(2)), gpu(), free_cpus=4, free_gib=30)
    front, behind = asking(1, gpus=gpus, **large), asking(2, gpus=0, batch=2, **small)
    assert starts(busy, front, behind) == ["2@a:"]
    starving = replace(front, waited_s=STARVING_S)
    assert starts(busy, starving, behind) == []
    why = Reasons(snapshot(busy, starving, behind)).why(behind)
    assert why == "the cores and host memory of a are kept for job 1"


@pytest.mark.parametrize(
    ("asked", "reason"),
    [
        ({"cpus": 32}, "needs 32 cores; b offers 16"),
        ({"cpus": 6}, "needs 6 cores; a has 3 free"),
        ({"ram_gib": 100}, "needs 100.0 GiB of host memory; a offers 64.0 GiB"),
        ({"ram_gib": 30}, "b is short of host memory (20.0 GiB to spare; needs 30.0 GiB)"),
    ],
)
def test_a_job_that_lacks_cores_or_host_memory_says_so_in_figures(asked, reason):
    nodes = [host(free_cpus=3, free_gib=10), host(name="b", cpus=16, ram_gib=32, free_cpus=2, free_gib=20)]
    waiting = asking(1, **asked)
    assert Reasons(snapshot(nodes, waiting)).why(waiting) == reason


def test_a_job_that_lacks_only_what_a_resumable_one_holds_may_stop_that():
    holder = running(20, key="old", job=1, age_s=STARVING_S, resources=Resources(cpus=8))
    busy = host(gpu(24, holder), free_cpus=0, resumable=(Resumable("old", 1, holder.since),))
    urgent = jobs(2, 20, batch=2, priority=1, resources=Resources(cpus=8))
    assert [stop.job for stop in preempt(snapshot(busy, urgent)).stops] == [1]
