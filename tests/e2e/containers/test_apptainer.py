"""Jobs in real containers of Apptainer, on simulated GPUs."""

import os
import subprocess

import pytest

from tests.checkouts import write
from tests.e2e.containers import engines
from tests.lab import until

pytestmark = pytest.mark.slow

# Counts the signals that it gets, and reads from its image as it saves.
SAVER = """import os, signal, sys, time
got = []
signal.signal(signal.Signals[sys.argv[1]], lambda *_: got.append(1))
open('ready', 'w').close()
while not got: time.sleep(0.02)
open('told', 'w').close()
while not os.path.exists('go'): time.sleep(0.02)
open('saved', 'w').write(f"{len(got)} signal, {open('/in-image').read()}")
"""


@pytest.fixture(scope="session")
def image():
    """An image as a file, which Apptainer mounts through FUSE, or else as a folder."""
    with engines.own_folder("apptainer") as folder:
        root = engines.make_root(folder)
        if not os.access("/dev/fuse", os.W_OK):
            yield root
            return
        subprocess.run(["apptainer", "build", folder / "box.sif", root], check=True, capture_output=True)
        yield folder / "box.sif"


def exec_line(lab, image, flags):
    return f"apptainer -s exec --userns --nv {flags} -B /usr,{lab.root} --pwd {lab.work} {image}"


@pytest.mark.parametrize("flags", ["--cleanenv", "-C --env CUDA_VISIBLE_DEVICES=0", "-e --env-file cards.env"])
def test_a_clean_container_gets_its_jobs_card_and_is_measured(lab, image, flags):
    lab.add("a", "24G,24G", "-d", 1)
    write(lab.work, {"cards.env": "CUDA_VISIBLE_DEVICES=0\n"})
    variables = f"--env GPUQUEUE_SIMULATED_GPUS={lab.state('a')}/workers/a/gpus,TRAIN_EVENTS={lab.events_file}"
    (job,) = lab.submit(f"{exec_line(lab, image, f'{flags} {variables}')} python3 train.py --mib 3000 --until done\n")
    assert lab.started()["gpus"] == [1]
    if "-C" not in flags:  # in a PID namespace, train.py would give the simulated driver the wrong id
        until(lambda: lab.client.job(job).peak_mib == 3000, 60)
    (lab.work / "done").touch()
    assert lab.client.wait(job, timeout=60)[0].state == "succeeded"


@pytest.mark.parametrize(("name", "stop"), [("TERM", "cancel"), ("USR1", "requeue")])
def test_a_program_gets_one_signal_and_keeps_its_image_while_it_saves(lab, image, name, stop):
    lab.add("a")
    write(lab.work, {"fit.py": SAVER})
    line = f"{exec_line(lab, image, '-C')} bash -c 'python3 fit.py SIG{name}; touch scored'\n"
    (job,) = lab.submit(line, "--grace", "5m", "--signal", "USR1@5m")
    until((lab.work / "ready").exists, 60)
    lab.run("drain", "a")
    lab.run(stop, job)
    until((lab.work / "told").exists)
    (lab.work / "go").touch()
    until(lambda: lab.client.job(job).state != "running", 60)
    assert (lab.work / "saved").read_text() == "1 signal, a file" and not (lab.work / "scored").exists()
