"""A reason names who is in the way and until when, and says if `--mem` would help."""

from dataclasses import replace

import pytest

from gpuqueue.model.gpus import Process
from gpuqueue.model.holdings import Holding
from gpuqueue.model.resources import Resources
from gpuqueue.model.units import format_clock
from gpuqueue.scheduling.reasons import Reasons
from gpuqueue.scheduling.run_times import RunTimes
from tests.unit.scheduling.world import GIB, NOW, STARVING_S, gpu, jobs, measured, node, running, snapshot, starts

HOUR = 3600


def job(number, gib=22, limit_s=None, **fields):
    return running(gib, job=number, limit_at=limit_s and NOW + limit_s, **fields)


def why(nodes, waiting, *others, kind_s=None, **limits):
    return Reasons(snapshot(nodes, waiting, *others, **limits), RunTimes(kind_s or {})).why(waiting)


def clock(seconds):
    return format_clock(NOW + seconds, NOW)


def test_the_job_that_ends_first_is_named_with_its_user_and_its_limit():
    cluster = [
        node(gpu(24, job(1, limit_s=9 * HOUR)), gpu(24, job(2))),
        node(gpu(24, job(3, 23, HOUR, user="ann")), name="b"),
    ]
    expected = (
        f"waits for job 3 (ann's, until {clock(HOUR)} at the latest): needs 20.0 GiB; most room is 1.7 GiB on a:0"
    )
    assert why(cluster, jobs(9, 20)) == expected


@pytest.mark.parametrize(
    ("seconds", "until"),
    [
        (610, f"until about {clock(600)}"),
        (2 * HOUR, f"until {clock(HOUR)} at the latest"),
        (5, f"until {clock(HOUR)} at the latest"),
    ],
    ids=["sooner", "later", "overrun"],
)
def test_history_gives_the_end_where_it_is_before_the_limit(seconds, until):
    cluster = node(gpu(24, job(1, limit_s=HOUR, kind="k")))
    assert why(cluster, jobs(9, 20), kind_s={"k": seconds}).startswith(f"waits for job 1 (u1's, {until}): ")


def test_a_job_whose_end_would_not_help_is_not_named():
    small_card = gpu(12, job(1, 11, limit_s=60))
    shared = gpu(24, job(2, 1, limit_s=120), job(3, 10, limit_s=HOUR), job(4, 10, limit_s=2 * HOUR, user="bo"))
    text = why(node(small_card, shared), jobs(9, 20))
    assert text.startswith(f"waits for jobs 3-4 (u1's and bo's, until {clock(2 * HOUR)} at the latest): ")


def test_a_wide_job_waits_for_the_node_that_is_free_first():
    a = node(gpu(24, job(1, limit_s=60)), gpu(24, job(2)))
    b = node(gpu(24, job(3, limit_s=HOUR)), gpu(24, job(4, limit_s=2 * HOUR)), name="b")
    assert why([a, b], jobs(9, 20, gpus=2)).startswith("waits for jobs 3-4 (u1's, until ")


def test_a_job_across_nodes_waits_for_as_many_nodes_as_it_lacks():
    busy = [node(gpu(24, job(n, limit_s=n * HOUR)), name=f"n{n}") for n in (3, 1, 2)]
    assert why([node(gpu()), *busy], jobs(9, 20, ranks=3)).startswith("waits for jobs 1-2 (u1's, until ")


def test_a_job_with_no_gpu_can_be_in_the_way():
    cores = Resources(cpus=8)
    cluster = node(gpu(), free_cpus=0, holdings=(Holding("cpu", 5, "ann", cores, cores, NOW + HOUR),))
    text = why(cluster, jobs(9, 2, resources=Resources(cpus=2)))
    assert text == f"waits for job 5 (ann's, until {clock(HOUR)} at the latest): needs 2 cores; a has 0 free"


def test_what_is_outside_the_queue_is_named_if_no_jobs_end_would_help():
    by_hand = gpu(24, job(1, 2), outside_gib=20, processes=(Process(70, 100, "bo"), Process(77, 20 * GIB, "ann")))
    assert why(node(by_hand), jobs(9, 20)).startswith("waits for ann's process 77, which is outside the queue: needs")
    picked = gpu(24, running(20, user="bo", batch=None))
    assert why(node(picked), jobs(9, 20)).startswith("waits for bo's `gpuqueue pick`, which is outside the queue")


def test_a_user_at_their_limit_is_told_which_of_their_jobs_ends_first():
    cluster = node(gpu(24, job(1)), gpu(24, job(2, limit_s=HOUR)), gpu(24, job(3, limit_s=60, user="ann")), gpu())
    assert why(cluster, jobs(9, 20), max_gpus=2) == (
        "waits on the lab's limit of 2 GPUs per user (u1 has 2); "
        f"the first to end should be job 2 (u1's, until {clock(HOUR)} at the latest)"
    )


def test_the_job_that_is_named_for_a_limit_holds_what_is_exceeded():
    ram, cores = Resources(ram_mib=GIB), Resources(cpus=4)
    holdings = (Holding("ram", 1, "u1", ram, ram, NOW + 60), Holding("cores", 2, "u1", cores, cores, NOW + HOUR))
    most = Resources(cpus=4, ram_mib=64 * GIB)
    text = why(node(gpu(), holdings=holdings), jobs(9, 2, resources=Resources(cpus=2)), max_resources=most)
    assert "limit of 4 cores" in text and "the first to end should be job 2 " in text


def test_what_has_a_gpu_outside_the_queue_is_not_blamed_for_the_host():
    picked = gpu(24, running(1, user="bo", batch=None))
    assert why(node(picked, free_ram_mib=-1), jobs(9, 2)).startswith("a is short of host memory")


def test_the_advised_mem_is_the_most_that_starts_the_job():
    cluster = node(gpu(80, job(1, 60)), gpu(80, job(2, 50)), gpu(80, job(3, 45), busy=True))
    assert why(cluster, jobs(9)).endswith(". With `--mem 29.7G` or less it would start now")
    assert starts(cluster, jobs(9, 29.7)) == ["9@a:1"] and not starts(cluster, jobs(9, 29.8))


@pytest.mark.parametrize(
    ("card", "waiting"),
    [
        (gpu(80, job(1, 60), busy=True), jobs(9)),
        (gpu(80, job(1, 60, whole=True)), jobs(9)),
        (gpu(80, job(1, 60)), jobs(9, whole=True)),
        (gpu(80, job(1, 60)), jobs(9, 30)),
        (gpu(80, job(1, 60)), jobs(9, measured(30))),
        (gpu(80, job(1, 79.5)), jobs(9)),
    ],
    ids=["busy", "not shared", "exclusive", "declared", "seen to need more", "too little for CUDA"],
)
def test_mem_is_not_advised_where_it_would_not_help(card, waiting):
    assert "--mem" not in why(node(card), waiting)


def test_mem_is_not_advised_for_room_that_another_job_is_about_to_take():
    ahead = replace(jobs(8, 19.5, user="ann", batch=2), waited_s=5)
    assert "--mem" not in why(node(gpu(80, job(1, 60))), jobs(9), ahead)


def test_the_advised_mem_leaves_a_starving_job_its_room():
    starving = jobs(8, 70, user="ann", batch=2, waited_s=STARVING_S)
    assert "`--mem 9.7G`" in why(node(gpu(80, job(1, 60))), jobs(9), starving)


def test_a_long_job_waits_for_an_ordinary_job_and_not_for_one_on_a_short_gpu():
    cluster = node(gpu(24, job(1, limit_s=9 * HOUR)), gpu(24, job(2, short_s=900)))
    assert why(cluster, jobs(9, 20), short_gpus=1).startswith("waits for job 1 (")
    short = replace(jobs(9, 20), time_limit_s=60)
    assert why(cluster, short, short_gpus=1).startswith(f"waits for job 2 (u1's, until {clock(890)} at the latest)")


def test_a_job_that_is_kept_off_an_idle_short_gpu_is_told_how_to_use_it():
    assert why(node(gpu(24, job(1)), gpu()), jobs(9, 20), short_gpus=1) == (
        "waits for job 1 (u1's, with no known end): a:1 is kept for jobs that end within 15m. "
        "With such a `--time-limit` it would start there"
    )


def test_a_wide_job_is_told_how_long_a_crowd_goes_first():
    crowd = [jobs(n, 20, user="ann", batch=n) for n in range(10, 14)]
    text = why(node(gpu(24, job(1)), gpu(24, job(2))), jobs(9, 20, gpus=2, waited_s=HOUR), *crowd)
    assert text.endswith(f"they go first until {clock(39 * HOUR)}")


def test_a_job_is_told_which_time_limit_would_fill_the_gap_before_a_reservation():
    cluster, wide = node(gpu(24, job(1, limit_s=HOUR)), gpu()), jobs(8, 20, gpus=2, waited_s=STARVING_S)
    late = jobs(9, 20, batch=2)
    assert f"kept for job 8, which should start at {clock(HOUR)}. With a `--time-limit`" in why(cluster, late, wide)
    assert starts(cluster, wide, replace(late, time_limit_s=HOUR - 60)) == ["9@a:1"]
