"""The queue on a real NVIDIA GPU that nothing else uses."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab import until

pytestmark = pytest.mark.gpu

HOLD = Path(__file__).with_name("hold.py")


@pytest.fixture
def gpu(lab):
    lab.start("worker", "--name", "a", "-d", 0, node="a")
    return until(lambda: lab.node("a"))["gpus"][0]


@pytest.mark.timeout(900)
def test_the_assumptions_about_the_driver_and_pytorch_hold():
    done = subprocess.run([sys.executable, "-m", "tests.gpu"], cwd=HOLD.parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_real_memory_is_measured_and_the_gpu_is_then_shared(lab, gpu):
    first, second = lab.client.wait(lab.submit(f"python {HOLD} 1024 20\n" * 2, "-t", 2, "-n", 2), timeout=150)
    assert (first.state, second.state) == ("succeeded", "succeeded")
    assert 1024 <= first.peak_mib < 2560 and second.started_at < first.finished_at


def test_a_real_out_of_memory_error_is_recognised(lab, gpu):
    (job,) = lab.client.wait(lab.submit(f"python {HOLD} {2 * gpu['total_mib']} 1\n", "--restart", "never"), timeout=90)
    assert job.failure == "oom"
