"""Jobs that name one port take turns on a machine."""

from dataclasses import replace

from gpuqueue.model.ports import as_resources
from gpuqueue.scheduling.endings import without_attempts
from gpuqueue.scheduling.reasons import Reasons
from tests.unit.scheduling.world import STARVING_S, gpu, jobs, node, running, snapshot, starts

PORT = ("29500",)


def with_port_held(*other_gpus):
    """A node on whose first GPU job 7 holds the port."""
    idle = node(gpu(24, running(20, job=7, key="holder", resources=as_resources(PORT))), *other_gpus)
    return replace(idle, free=idle.free - as_resources(PORT))


def test_one_job_on_a_port_starts_on_each_machine():
    nodes = [node(gpu(), gpu(), name=name, machine=name) for name in "ab"]
    assert starts(nodes, jobs(1, 2, count=4, ports=PORT)) == ["1@a:0", "1@b:0"]


def test_two_workers_on_one_machine_share_its_ports():
    nodes = [node(gpu(), name=name, machine="one") for name in "ab"]
    assert starts(nodes, jobs(1, 2, count=2, ports=PORT)) == ["1@a:0"]


def test_jobs_with_another_port_or_none_start_beside_the_holder():
    waiting = jobs(1, 20, ports=PORT), jobs(2, 20, ports=("29501",)), jobs(3, 20)
    assert starts(with_port_held(gpu(), gpu(), gpu()), *waiting) == ["2@a:1", "3@a:2"]


def test_a_job_says_which_port_it_waits_for_and_who_has_it():
    waiting = jobs(1, 2, ports=PORT)
    why = Reasons(snapshot(with_port_held(gpu()), waiting)).why(waiting)
    assert why == "waits for job 7 (u1's, with no known end): needs port 29500, which is taken on a"


def test_a_port_is_free_once_its_holder_has_ended():
    later = without_attempts(snapshot(with_port_held()), {"holder"})
    assert starts(later.nodes, jobs(1, 2, ports=PORT)) == ["1@a:0"]


def test_no_gpu_stands_idle_for_a_job_that_waits_for_its_port():
    assert starts(with_port_held(gpu()), jobs(1, 20, ports=PORT, waited_s=STARVING_S), jobs(2, 20)) == ["2@a:1"]


def test_a_starving_job_has_its_port_kept_with_its_gpus():
    busy = node(gpu(24, running(20)), gpu(8))
    small = jobs(2, 2, ports=PORT)
    seen = snapshot(busy, jobs(1, 20, ports=PORT, waited_s=STARVING_S), small)
    assert Reasons(seen).why(small) == "port 29500 of a is kept for job 1"
