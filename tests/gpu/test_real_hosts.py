"""What docs/admin.md assumes of real drivers. Each test skips a machine of another sort."""

import shutil

import pytest

from gpuqueue.devices.usage import OUTSIDER_MIB
from gpuqueue.memory.estimates import NO_GPU_MIB
from tests.gpu.test_real_gpu import HOLD
from tests.lab import until

pytestmark = pytest.mark.gpu

MPS_CONTROL = "nvidia-cuda-mps-control"


def start_worker(lab):
    """Return a function that gives the worker's GPU as it is now."""
    lab.start("worker", "--name", "a", "-d", 0, node="a")
    until(lambda: lab.node("a"))
    return lambda: lab.client.cluster().nodes[0].gpus[0]


def unlisted_mib(gpu):
    return gpu.used_mib - sum(process.mem_mib or 0 for process in gpu.processes)


def test_a_jobs_own_memory_leaves_nothing_unexplained(lab):
    gpu = start_worker(lab)
    if (idle := gpu()).wsl:
        pytest.skip("WSL gives no figure for each process")
    lab.submit(f"python {HOLD} 2048 600\n", "-t", 2)
    until(lambda: (claims := gpu().claims) and not claims[0].measuring, 150)
    assert unlisted_mib(idle) <= OUTSIDER_MIB and not gpu().outsiders
    assert gpu().claims[0].unexplained_mib <= NO_GPU_MIB


def test_a_whole_gpu_job_starts_beside_the_windows_desktop(lab):
    if not start_worker(lab)().wsl:
        pytest.skip("needs WSL")
    (job,) = lab.client.wait(lab.submit(f"python {HOLD} 512 2\n", "--exclusive"), timeout=120)
    assert job.state == "succeeded"


def test_unified_memory_comes_out_of_the_hosts_and_is_not_counted_as_host_memory_too(lab):
    gpu = start_worker(lab)
    if not (idle := gpu()).unified:
        pytest.skip("needs a board with unified memory")
    mib = idle.room_mib // 2
    (job,) = lab.submit(f"python {HOLD} {mib} 30\n", "--mem", f"{mib}M")
    until(lambda: idle.free_mib - gpu().free_mib >= mib, 150)
    assert lab.client.wait(job, timeout=150)[0].peak_ram_mib < mib


@pytest.mark.skipif(not shutil.which(MPS_CONTROL), reason="needs MPS")
def test_a_probe_under_mps_settles(lab):
    lab.env |= {"CUDA_MPS_PIPE_DIRECTORY": str(lab.root), "CUDA_MPS_LOG_DIRECTORY": str(lab.root)}
    lab.spawn("mps", MPS_CONTROL, "-f")
    until((lab.root / "control").exists)
    gpu = start_worker(lab)
    lab.submit(f"python {HOLD} 1024 600\n", "-t", 2)
    until(lambda: (claims := gpu().claims) and not claims[0].measuring, 150)
    assert any(process.runs("nvidia-cuda-mps-server") for process in gpu().processes) and not gpu().outsiders
