from gpuqueue.memory.compute import ComputeUse
from gpuqueue.model.gpus import Claim, Gpu, Process

MINE, OTHER = Claim("mine", "u", 100, used_mib=100), Claim("other", "u", 100, used_mib=100)


def mean(*readings):
    use = ComputeUse()
    for gpus in readings:
        use = use.after(1, gpus, "mine")
    return use.mean


def gpu(util, *claims, **fields):
    return Gpu(0, "GPU-0", util=util, claims=(MINE, *claims), **fields)


def test_the_mean_is_over_time_and_gpus_and_counts_standing_still():
    assert mean([gpu(80), gpu(0)], [gpu(0), gpu(0)]) == 20


def test_beside_a_neighbour_only_a_figure_for_its_own_processes_counts():
    assert mean([gpu(90, OTHER)]) is None and mean([gpu(90, outsiders=True)]) is None
    assert mean([gpu(90, OTHER, processes=(Process(1, util=30, claim="mine"),))]) == 30


def test_a_short_time_alone_does_not_speak_for_a_long_time_together():
    assert mean([gpu(40)], [gpu(90, OTHER)], [gpu(90, OTHER)]) is None
    assert mean([gpu(40)], [gpu(40)], [gpu(90, OTHER)]) == 40
