"""The worker's own check of CUDA, on a real NVIDIA GPU whose driver is well."""

import pytest

from gpuqueue.devices.nvml import Nvml
from gpuqueue.worker.node.cuda_check import SUCCESS, start_cuda

pytestmark = pytest.mark.gpu


def test_cuda_starts_on_each_gpu_that_a_job_could_be_given():
    source = Nvml()
    gpus = [gpu for gpu in map(source.read, range(source.count)) if not gpu.problem]
    assert {start_cuda([source.visible_devices([gpu])]) for gpu in gpus} == {SUCCESS}


def test_a_gpu_that_cuda_does_not_know_is_no_fault_of_the_driver():
    assert start_cuda(["GPU-00000000-0000-0000-0000-000000000000"]) is None
