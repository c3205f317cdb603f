"""`gpuqueue.pick_gpus` and `gpuqueue.compat`, each call in a process of its own as in a user's script."""

import pytest

from tests.fake_nvml.box import Box

WARNED = ["RuntimeWarning"]


@pytest.fixture
def box(bare_lab):
    """GPU 2 is the best, then 1. GPU 0 is busy."""
    box = Box(bare_lab, [24576, 12288, 24576])
    box.outsider(0, 9000, 80)
    return box


def test_a_pick_is_held_until_it_is_replaced_and_imports_nothing_heavy(box):
    code = """
import sys
from gpuqueue.devices.machine import Machine
held = lambda: [[claim.reserved_mib for claim in gpu.claims] for gpu, _ in Machine().survey()]
result = [gpuqueue.pick_gpus(2, mem="4G"), devices(), held(), gpuqueue.pick_gpus(mem="1G", devices=[0, 1]), held()]
result.append(sorted({"torch", "redis", "rich"} & set(sys.modules)))
"""
    assert box.python(code) == ([[2, 1], "2,1", [[], [4096], [4096]], [1], [[], [1024], []], []], [])
    assert box.reserved() == [0, 0, 0]


def test_forked_children_pick_for_themselves(box):
    code = """
import multiprocessing
both = multiprocessing.Barrier(2)
def work(_): return gpuqueue.pick_gpus(), both.wait()
get_free_gpus()
with multiprocessing.get_context("fork").Pool(2) as pool:
    result = sorted(picked for picked, _ in pool.map(work, range(2), 1))
"""
    assert box.python(code)[0] == [[1], [2]]


def test_grab_gpus_takes_py3nvmls_arguments(box):
    calls = {
        "1": "2",
        "-1": "2,1",
        "0": "",
        "gpu_select=1": "1",
        "-1, gpu_select=range(2), gpu_fraction=0.5": "1,0",
        "-1, gpu_fraction=0.5, max_procs=0": "2,1",
        "-1, gpu_min_memory=15000": "2,0",
    }
    code = "result = [" + "".join(f"(grab_gpus({call}, env_set_ok=True), devices())," for call in calls) + "]"
    assert box.python(code) == ([[len(text.replace(",", "")), text] for text in calls.values()], [])


def test_grab_gpus_warns_and_takes_what_is_left_beside_another_pick(box):
    box.picked("--first")
    assert box.python("result = grab_gpus(3), devices(), get_free_gpus(), get_num_procs(), get_free_gpus(1)") == (
        [1, "1", [False, True, False], [1, 0, 1], [True] * 3],
        WARNED,
    )


def test_grab_gpus_refuses_to_overwrite_a_choice(box):
    code = "try: grab_gpus()\nexcept ValueError: result = devices()"
    assert box.python(code, CUDA_VISIBLE_DEVICES="0")[0] == "0"


def test_without_a_driver_py3nvmls_calls_warn(box):
    box.faults("no-driver")
    code = "result = grab_gpus(), devices(), get_free_gpus(), GPUManager().auto_choice()"
    assert box.python(code, GPUQUEUE_SIMULATED_GPUS="") == ([0, "", [], "cpu"], WARNED * 2)


def test_auto_set_asks_before_it_takes_a_busy_gpu(box):
    code = """result = [
        auto_set(1, blacklist=[2]), error(lambda: auto_set(3)), auto_set(3), auto_set(3, ask=False), devices(),
        error(lambda: auto_set(3, allow_nonfree=False)), error(lambda: auto_set(3)), error(lambda: auto_set(4))]"""
    (barred, declined, agreed, unasked, devices, strict, unanswered, many), _ = box.python(code, input="n\ny\n")
    assert (barred, agreed, unasked, devices) == ([1], [2, 1, 0], [2, 1, 0], "2,1,0")
    assert declined == strict == unanswered and "2 idle" in declined and "4 GPUs" in many


def test_gpumanager_goes_round_the_gpus_by_free_memory_and_counts_as_cuda_does(box):
    code = "manager = GPUManager(True)\nresult = [manager.auto_choice() for _ in range(4)]"
    assert box.python(code) == (["cuda:2", "cuda:0", "cuda:1", "cuda:2"], [])
    assert box.python(code, CUDA_VISIBLE_DEVICES="1,2")[0] == ["cuda:1", "cuda:0"] * 2
    named, missing = box.python("result = GPUManager(True, 1).auto_choice(), error(GPUManager(True, 3).auto_choice)")[0]
    assert named == "cuda:1" and "cuda:3" in missing


def test_get_cuda_environ_vars_leaves_the_environment_to_the_caller(box):
    assert box.python("result = get_cuda_environ_vars('**'), 'CUDA_VISIBLE_DEVICES' in os.environ")[0] == [
        {"CUDA_VISIBLE_DEVICES": "2,1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"},
        False,
    ]


def test_inside_a_job_every_call_keeps_to_the_jobs_gpus(box):
    code = """result = [
        get_free_gpus(5), GPUManager(True, 2).auto_choice(), grab_gpus(0), grab_gpus(-1, gpu_select=2), devices(),
        auto_set(1, show=False), gpuqueue.pick_gpus(devices=[1]), get_cuda_environ_vars("2")["CUDA_VISIBLE_DEVICES"]]"""
    assert box.python(code, GPUQUEUE_JOB_ID="5", CUDA_VISIBLE_DEVICES="0") == (
        [[True, False, False], "cuda:0", 0, 1, "0", [0], [0], "0"],
        [],
    )
