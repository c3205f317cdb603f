"""What the queue tells NCCL, on a real NVIDIA GPU that nothing else uses."""

import pytest

from tests.lab import until

pytestmark = pytest.mark.gpu

ONE_NCCL_RANK = """import torch, torch.distributed as dist
dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
dist.all_reduce(torch.ones(1, device="cuda"))
dist.destroy_process_group()
"""


def test_nccl_takes_the_interface_in_the_form_that_ranks_are_given(lab):
    lab.start("worker", "--name", "a", "-d", 0, node="a")
    until(lambda: lab.node("a"))
    env = lab.env | {"NCCL_SOCKET_IFNAME": "=lo", "NCCL_DEBUG": "INFO"}
    (job,) = lab.client.wait(lab.client.submit(["python", "-c", ONE_NCCL_RANK], env=env), timeout=150)
    assert job.state == "succeeded" and "Using lo:127.0.0.1" in lab.client.logs(job)
