"""How many nodes a job of Slurm's commands gets, and how their GPUs are named."""

from dataclasses import replace

import pytest

from gpuqueue.errors import InputError
from gpuqueue.integrations.slurm.flags import Flags
from gpuqueue.integrations.slurm.node_choice import AllowedNodes
from gpuqueue.integrations.slurm.options import read_allocations
from gpuqueue.integrations.slurm.sinfo import NodeUse
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.nodes import Node
from gpuqueue.model.resources import Resources
from gpuqueue.shell.slurm import split_flags

RTX, H100 = "NVIDIA GeForce RTX 3090", "NVIDIA H100 80GB HBM3"


def node(name, *models):
    gpus = tuple(Gpu(index, f"{name}{index}", model) for index, model in enumerate(models))
    return Node(name, name, None, gpus, offered=Resources(cpus=8, ram_mib=8192))


def with_slices(host):
    slices = [Gpu(number, f"MIG-{number}", f"{H100} MIG 1g.10gb", parent=0) for number in (8, 9)]
    return replace(host, gpus=(replace(host.gpus[0], sliced=True), *host.gpus[1:], *slices))


LAB = [node("a", RTX, RTX), node("b", RTX, RTX), node("c", H100, H100)]


def allocation_of(line, lab=LAB):
    flags = Flags(split_flags(line.split())[0])
    allowed = AllowedNodes(flags, lab)
    return allowed.first_that_fits(read_allocations(flags, "job", "", len(allowed.nodes)))


@pytest.mark.parametrize(
    ("line", "nodes", "tasks", "gpus"),
    [
        ("-n 4", 1, 4, 0),
        ("-n 4 -c 4", 2, 4, 0),
        ("-n 4 --mem-per-cpu=3G", 2, 4, 0),
        ("-n 4 --gpus-per-task=1", 2, 4, 2),
        ("-n 5 --gpus-per-task=1", 3, 5, 2),
        ("-n 12 --gres=gpu:1", 2, 12, 1),
        ("-N 1-3 -n 4 --gpus-per-task=rtx_3090:1", 2, 4, 2),
        ("-N 1 -n 12", 1, 12, 0),
        ("--gpus=4", 2, 2, 2),
        ("--gpus=2 --ntasks-per-gpu=3", 1, 6, 2),
        ("--gpus=4 --ntasks-per-gpu=1", 2, 4, 2),
        ("-N 2 --gres=gpu:2 --ntasks-per-gpu=2", 2, 8, 2),
        ("-n 6 --ntasks-per-gpu=2", 2, 6, 2),
    ],
)
def test_a_job_gets_the_fewest_nodes_that_hold_it(line, nodes, tasks, gpus):
    allocation = allocation_of(line)
    assert (allocation.nodes, allocation.ntasks, allocation.gpus) == (nodes, tasks, gpus)


def test_a_job_is_spread_rather_than_left_to_wait_for_a_node_that_is_down():
    large = node("large", *[RTX] * 4)
    assert allocation_of("-n 4 --gpus-per-task=1", [*LAB, large]).nodes == 1
    assert allocation_of("-n 4 --gpus-per-task=1", [*LAB, replace(large, state="offline")]).nodes == 2


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("-n 7 --gpus-per-task=1", "no node has 7 GPUs, and the job cannot be spread"),
        ("-N 1 -n 4 --gpus-per-task=1", "no node has 4 GPUs"),
        ("-n 4 --gpus-per-task=h100:1", "no node has 4 h100 GPUs"),
        ("-n 4 --gpus-per-task=1 -x a,b", "no node has 4 GPUs"),
        ("--gres=gpu:h100:1,gpu:rtx_3090:1", "one model of GPU"),
        ("--ntasks-per-gpu=2", "needs a number of GPUs or of tasks"),
        ("--ntasks-per-gpu=2 --gpus-per-task=1", "mutually exclusive"),
        ("-N 3-2", "Invalid --nodes"),
    ],
)
def test_what_no_nodes_could_hold_is_refused(line, words):
    with pytest.raises(InputError, match=words):
        allocation_of(line)


def test_each_listed_model_can_be_asked_for():
    mixed = with_slices(node("a", H100, H100, RTX, RTX, "NVIDIA A100-SXM4-80GB"))
    listed = NodeUse(mixed, 0).gres.split(",")
    assert listed == [
        "gpu:nvidia_h100_80gb_hbm3:1",
        "gpu:nvidia_geforce_rtx_3090:2",
        "gpu:nvidia_a100-sxm4-80gb:1",
        "gpu:nvidia_h100_80gb_hbm3_mig_1g.10gb:2",
    ]
    for model in (gres.split(":")[1] for gres in listed):
        assert allocation_of(f"--gres=gpu:{model}:1", [mixed]).gpu_model == model


@pytest.mark.parametrize("gres", ["gpu:h100:1", "gpu:1g.10gb:2"])
def test_slices_stand_in_neither_for_a_card_nor_for_several_gpus(gres):
    with pytest.raises(InputError, match="no node has"):
        allocation_of(f"--gres={gres}", [with_slices(node("a", H100))])
