"""A fake libnvidia-ml, so that the real binding and everything above it run without a GPU.

It reads the folder of `gpuqueue.devices.simulated`, so examples/train.py shows up on its GPUs.
"""

import functools
import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from gpuqueue.devices.simulated import Simulated

HERE = Path(__file__).parent
FAULTS = {
    "no-driver": "NVML does not start",
    "hang": "calls block until the fault is lifted",
    "lost": "the GPU has fallen off the bus",
    "no-memory": "no memory figures, as on a board with unified memory",
    "old-driver": "only the first version of the memory call",
    "host-pids": "process ids are from another namespace, as in a container",
    "no-usage": "processes have no memory figure, as under WSL",
    "no-processes": "no process is listed",
    "no-lists": "the calls that list processes are not supported",
    "exclusive": "compute mode 3",
    "prohibited": "compute mode 2",
    "mig": "MIG mode, even without slices",
    "no-permission": "the memory of a card in MIG mode is not told",
    "one-instance": "a card's slices are compute instances of one GPU instance",
    "broken": "the GPU looks healthy, and every process fails on it",
    "mps": "processes are listed as clients of MPS",
    "nvlink": "the GPUs that have this word are linked",
    "process-util": "utilisation is given for each process",
    "graphics": "processes are listed as desktop ones",
}


def environment(folder, sizes_mib, slices=()):
    """Return the variables under which NVML and examples/train.py see these GPUs, given as `Simulated` takes them."""
    source = Simulated(Path(folder), sizes_mib, slices)
    return {
        **source.job_env,
        "FAKE_NVML_GPUS": str(Path(folder).resolve()),
        "GPUQUEUE_LEDGER_DIR": str(source.ledger_dir),
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(_library_dir()), os.environ.get("LD_LIBRARY_PATH")])),
    }


def cuda_environment(folder, sizes_mib, slices=()):
    """Return the same, with a fake CUDA driver and a stand-in for PyTorch, for the checks in tests/gpu."""
    env = environment(folder, sizes_mib, slices)
    libraries = [str(_library_dir("cuda.c", "libcuda.so.1")), env["LD_LIBRARY_PATH"]]
    return env | {"LD_LIBRARY_PATH": os.pathsep.join(libraries), "PYTHONPATH": str(HERE / "torch_stand_in")}


def set_faults(folder, *words):
    """Replace the faults. `lost` is for every GPU, and `lost:1` for one."""
    assert all(word.partition(":")[0] in FAULTS for word in words), words
    draft = Path(folder, ".faults")
    draft.write_text(" ".join(words))
    draft.replace(Path(folder, "faults"))


@functools.cache
def _library_dir(source="nvml.c", name="libnvidia-ml.so.1"):
    if not (compiler := shutil.which("cc") or shutil.which("gcc")):
        pytest.skip("the fake NVML needs a C compiler")
    version = hashlib.sha256((HERE / "nvml.c").read_bytes() + (HERE / source).read_bytes()).hexdigest()[:12]
    folder = Path(tempfile.gettempdir(), f"gpuqueue-fake-nvml-{os.getuid()}-{version}")
    folder.mkdir(mode=0o755, exist_ok=True)
    assert folder.lstat().st_uid == os.getuid(), f"{folder} is someone else's"
    if not (library := folder / name).exists():
        draft = folder / f"draft-{os.getpid()}"
        subprocess.run([compiler, "-O1", "-shared", "-fPIC", "-o", draft, HERE / source], check=True)
        draft.replace(library)
    return folder
