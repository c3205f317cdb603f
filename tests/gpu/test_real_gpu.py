"""The queue on a real NVIDIA GPU that nothing else uses."""

import json
import os
import shutil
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


@pytest.fixture
def last_gpu(lab):
    """A worker that offers only the machine's last card. With one card, no test can tell it from the first."""
    last = [gpu for gpu in lab.json("gpus")["gpus"] if gpu["parent"] is None][-1]
    lab.start("worker", "--name", "a", "-d", last["index"], node="a")
    return until(lambda: lab.node("a"))["gpus"][0]


def output_of(lab, *words):
    (job,) = lab.client.wait(lab.client.submit(list(map(str, words))), timeout=150)
    assert job.state == "succeeded", lab.client.logs(job)
    return json.loads(lab.client.logs(job).splitlines()[-1])


@pytest.mark.parametrize(
    "change",
    [
        "os.environ['CUDA_VISIBLE_DEVICES'] = '0'",
        "os.environ['CUDA_VISIBLE_DEVICES'] = '7,0,1'",
        "del os.environ['CUDA_VISIBLE_DEVICES']",
        "[os.environ.pop(name) for name in list(os.environ) if name.startswith('CUDA')]",
        "os.environ['CUDA_DEVICE_ORDER'] = 'FASTEST_FIRST'",
    ],
)
def test_cuda_gives_a_program_its_jobs_card_whatever_it_sets(lab, last_gpu, change):
    shutil.copy(HOLD, lab.work)
    program = f"import hold, json, os\n{change}\nprint(json.dumps(hold.Driver().uuids()))"
    assert output_of(lab, "python", "-c", program) == [last_gpu["uuid"].removeprefix("GPU-")]


def test_pytorch_computes_on_its_jobs_card_when_it_names_another(lab, last_gpu):
    pytest.importorskip("torch")
    lines = ["import json, os", "os.environ['CUDA_VISIBLE_DEVICES'] = '7'", "import torch"]
    lines += [
        "card = torch.ones(1).cuda().device",
        "print(json.dumps(str(torch.cuda.get_device_properties(card).uuid)))",
    ]
    assert output_of(lab, "python", "-c", "\n".join(lines)) == last_gpu["uuid"].removeprefix("GPU-")


@pytest.mark.parametrize(
    "start",
    [
        "docker run --rm --gpus all -v {0}:{0} {1}",
        "docker run --rm --gpus all --privileged -v {0}:{0} {1}",
        "podman run --rm --device nvidia.com/gpu=all -v {0}:{0} {1}",
        "apptainer exec --nv --cleanenv -B {0} docker://{1}",
    ],
)
@pytest.mark.timeout(900)
def test_a_container_has_only_its_jobs_card_and_is_measured_and_ended(lab, last_gpu, start):
    if not (image := os.environ.get("GPU_TEST_IMAGE")) or not shutil.which(start.split()[0]):
        pytest.skip("needs that engine, and an image with python3 named in GPU_TEST_IMAGE")
    shutil.copy(HOLD, lab.work)
    words = [*start.format(lab.work, image).split(), "python3"]
    job = lab.client.submit([*words, f"{lab.work}/hold.py", "1024", "900"])
    until(lambda: (lab.client.job(job).peak_mib or 0) >= 1024, 600)
    lab.client.cancel(job)
    lab.client.wait(job, timeout=60)
    until(lambda: lab.node("a")["gpus"][0]["used_mib"] < 1024)
    program = f"import json, runpy; print(json.dumps(runpy.run_path('{lab.work}/hold.py')['Driver']().uuids()))"
    assert output_of(lab, *words, "-c", program) == [last_gpu["uuid"].removeprefix("GPU-")]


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
