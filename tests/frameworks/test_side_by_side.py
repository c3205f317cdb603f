"""Sweeps of real frameworks stay side by side, unless their rounds really share a result."""

import http.server
import random
import shutil
import subprocess
import threading
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.frameworks,
    pytest.mark.timeout(900),
    pytest.mark.skipif(not shutil.which("curl"), reason="needs curl"),
    pytest.mark.skipif(not find_spec("tensorboard"), reason="needs tensorboard"),
]
needs_trainer = pytest.mark.skipif(
    not (find_spec("transformers") and find_spec("accelerate")), reason="needs transformers and accelerate"
)

PROGRAMS = Path(__file__).parent / "sweeps"
DOWNLOAD_BYTES = 256 * 1024
SWEEP_S = 600  # importing a framework is slow on a busy machine


class DataHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", str(DOWNLOAD_BYTES))
        self.end_headers()
        self.wfile.write(random.Random(self.path).randbytes(DOWNLOAD_BYTES))

    def log_message(self, *_):
        pass


class Sweeps:
    """Runs a command for three seeds, in a `for` loop."""

    def __init__(self, lab, data_url):
        self.lab = lab
        (signals := lab.root / "signals").mkdir()
        shutil.copytree(PROGRAMS, lab.work, dirs_exist_ok=True)
        self.env = {
            "SIGNALS": str(signals),
            "DATA_URL": data_url,
            "no_proxy": "127.0.0.1",
            "OMP_NUM_THREADS": "1",
            "HF_HUB_OFFLINE": "1",
        }

    def through_queue(self, command):
        """Return the jobs, once all have succeeded."""
        ids = self.lab.submit(loop(command), "--mem=1G", env=self.env)
        assert [self.lab.client.job(job).after for job in ids] == [[], [], []]
        self.lab.run("wait", timeout_s=SWEEP_S)
        return [self.lab.client.job(job) for job in ids]

    def through_bash(self, command):
        """Return the folder in which it has run."""
        folder = shutil.copytree(PROGRAMS, self.lab.root / "bash")
        (signals := self.lab.root / "bash-signals").mkdir()
        env = self.lab.env | self.env | {"SIGNALS": str(signals)}
        subprocess.run(["bash", "-ec", loop(command)], cwd=folder, env=env, check=True)
        return folder


def loop(command):
    return f"for seed in 1 2 3; do\n  {command}\ndone\n"


def results(folder):
    """Return the table's lines, sorted, since rounds add theirs in any order."""
    return sorted((folder / "results.csv").read_text().splitlines())


def assert_each_ran_once(lab, jobs):
    assert [job.attempts for job in jobs] == [1, 1, 1], lab.log("a")
    assert [line.split(",")[0] for line in results(lab.work)] == ["1", "2", "3", "seed"]


@pytest.fixture
def sweeps(lab):
    lab.add("a", "24G,24G,24G")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), DataHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield Sweeps(lab, f"http://127.0.0.1:{server.server_port}")
        server.shutdown()


@pytest.mark.parametrize(("logger", "log"), [("default", "events.out.tfevents.*"), ("csv", "metrics.csv")])
def test_lightning_rounds_with_numbered_versions_run_once(lab, sweeps, logger, log):
    jobs = sweeps.through_queue(f"python with_lightning.py --logger {logger} --seed $seed")
    assert_each_ran_once(lab, jobs)
    for number in range(3):
        version = lab.work / "lightning_logs" / f"version_{number}"
        assert list(version.glob(log)) and list(version.glob("checkpoints/*.ckpt"))


def test_hydra_rounds_with_folders_named_by_the_time_run_once(lab, sweeps):
    assert_each_ran_once(lab, sweeps.through_queue("python with_hydra.py seed=$seed"))
    assert len(list(lab.work.glob("outputs/*/*/model.pt"))) == 3


def test_rounds_with_tensorboards_default_writer_run_once(lab, sweeps):
    assert_each_ran_once(lab, sweeps.through_queue("python with_tensorboard.py --seed $seed"))
    assert len(list(lab.work.glob("runs/*/events.out.tfevents.*"))) == 3


@needs_trainer
def test_trainer_rounds_with_their_own_folders_run_once_and_list_their_models(lab, sweeps):
    jobs = sweeps.through_queue("python with_trainer.py --output_dir models/seed$seed --seed $seed")
    assert_each_ran_once(lab, jobs)
    for seed, job in enumerate(jobs, 1):
        files = (path for path in lab.work.glob(f"models/seed{seed}/**/*") if path.is_file())
        listed = {path for path in job.outputs if path.startswith("models/")}
        assert f"models/seed{seed}/model.safetensors" in listed
        assert listed == {str(path.relative_to(lab.work)) for path in files}


@pytest.mark.parametrize(
    ("command", "model"),
    [
        pytest.param("python with_lightning.py --one-checkpoint --seed $seed", "checkpoints/best.ckpt", id="lightning"),
        pytest.param(
            "python with_trainer.py --seed $seed", "trained/model.safetensors", id="trainer", marks=needs_trainer
        ),
    ],
)
def test_rounds_that_load_their_best_model_from_one_place_end_with_bashs_results(lab, sweeps, command, model):
    jobs = sweeps.through_queue(command)
    by_bash = sweeps.through_bash(command)
    assert max(job.attempts for job in jobs) > 1
    assert results(lab.work) == results(by_bash)
    assert weights(lab.work / model) == weights(by_bash / model)


def weights(path):
    if path.suffix == ".safetensors":
        return path.read_bytes()
    import torch  # a checkpoint of Lightning's also holds the path that it was saved to

    return {name: tensor.tolist() for name, tensor in torch.load(path)["state_dict"].items()}
