import pytest

from gpuqueue.devices.ranking import best, rank
from gpuqueue.errors import GpuqueueError
from gpuqueue.model.gpus import Claim, Gpu, Process

PICK = Claim("pick", "u1", 20000, whole=True)


def node(*cards):
    return [
        Gpu(n, f"GPU-{n}", **{"total_mib": 24000, "free_mib": 24000, "util": 0} | card) for n, card in enumerate(cards)
    ]


def indexes(gpus):
    return [gpu.index for gpu in gpus]


def test_the_least_busy_comes_first_and_then_the_most_free():
    gpus = node({"util": 80}, {"free_mib": 9000}, {"util": 1}, {"problem": "lost"}, {"free_mib": 300})
    assert indexes(rank(gpus)) == [2, 1, 0, 4, 3]
    assert indexes(rank(gpus, by_util=False)) == [0, 2, 1, 4, 3]


def test_a_gpu_that_is_promised_comes_after_a_busy_one_that_is_not():
    gpus = node(
        {"claims": (PICK, PICK)}, {"claims": (PICK,)}, {"claims": (Claim("j", "bo", 2000, job=1),)}, {"util": 99}
    )
    assert indexes(best(gpus, 4)) == [3, 2, 1, 0]


@pytest.mark.parametrize(
    "card",
    [
        {"claims": (Claim("j", "bo", 23700, job=1),)},
        {"claims": (Claim("j", "bo", 100, job=1, whole=True),)},
        {"claims": (Claim("j", "bo", 100, job=1, jobs_per_gpu=1),)},
        {"claims": (Claim("pick", "bo", 23700),)},
        {"one_process": True, "processes": (Process(1),)},
        {"problem": "lost"},
    ],
)
def test_not_even_the_last_gpu_is_picked_if_that_would_break_a_promise(card):
    with pytest.raises(GpuqueueError, match="0 of 1"):
        best(node(card), 1)


def test_a_size_must_fit_beside_what_is_reserved_but_not_yet_taken():
    gpus = node({"claims": (Claim("j", "bo", 16000, job=1),)}, {"claims": (PICK,)})
    assert indexes(best(gpus, 1, 7000)) == [0]
    with pytest.raises(GpuqueueError, match=r"7\.8 GiB of room"):
        best(gpus, 1, 8000)
