import pytest

from gpuqueue.devices.desktop import mark
from gpuqueue.model.gpus import Process

BROWSER, TRAINER = Process(1, 300, command="/opt/chrome --type=gpu-process"), Process(2, 9000, command="python a.py")


def busy(processes, gpu_util):
    return [process.pid for process in mark(processes, {BROWSER.pid}, gpu_util) if not process.graphics]


@pytest.mark.parametrize("gpu_util", [None, 0, 30])
def test_a_browser_and_the_mps_server_do_not_make_a_gpu_busy(gpu_util):
    assert busy([BROWSER, Process(3, 30, command="/usr/bin/nvidia-cuda-mps-server")], gpu_util) == []


def test_a_process_that_draws_and_works_hard_does():
    assert busy([BROWSER], 95) == busy([Process(1, 300, util=70), Process(4, graphics=True)], 70) == [1]


def test_a_neighbours_load_is_not_put_down_to_the_browser():
    assert busy([BROWSER, TRAINER], 100) == [2]
