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

SOURCE = Path(__file__).with_name("nvml.c")
FAULTS = {
    "no-driver": "NVML does not start",
    "hang": "calls block until the fault is lifted",
    "lost": "the GPU has fallen off the bus",
    "no-memory": "no memory figures, as on a board with unified memory",
    "old-driver": "only the first version of the memory call",
    "host-pids": "process ids are from another namespace, as in a container",
    "no-usage": "processes have no memory figure, as under WSL",
    "no-processes": "no process is listed",
    "exclusive": "compute mode 3",
    "prohibited": "compute mode 2",
    "mig": "MIG mode",
    "nvlink": "the GPUs that have this word are linked",
    "process-util": "utilisation is given for each process",
    "graphics": "processes are listed as desktop ones",
}


def environment(folder, sizes_mib):
    """The variables under which NVML, and examples/train.py, see these GPUs. The ledger is inside the folder."""
    source = Simulated(Path(folder), sizes_mib)
    return {
        **source.job_env,
        "FAKE_NVML_GPUS": str(Path(folder).resolve()),
        "GPUQUEUE_LEDGER_DIR": str(source.ledger_dir),
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(_library_dir()), os.environ.get("LD_LIBRARY_PATH")])),
    }


def set_faults(folder, *words):
    """Replace the faults. `lost` is for every GPU, and `lost:1` for one."""
    assert all(word.partition(":")[0] in FAULTS for word in words), words
    draft = Path(folder, ".faults")
    draft.write_text(" ".join(words))
    draft.replace(Path(folder, "faults"))


@functools.cache
def _library_dir():
    if not (compiler := shutil.which("cc") or shutil.which("gcc")):
        pytest.skip("the fake NVML needs a C compiler")
    version = hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:12]
    folder = Path(tempfile.gettempdir(), f"gpuqueue-fake-nvml-{os.getuid()}-{version}")
    folder.mkdir(mode=0o755, exist_ok=True)
    assert folder.lstat().st_uid == os.getuid(), f"{folder} is someone else's"
    if not (library := folder / "libnvidia-ml.so.1").exists():
        draft = folder / f"draft-{os.getpid()}"
        subprocess.run([compiler, "-O1", "-shared", "-fPIC", "-o", draft, SOURCE], check=True)
        draft.replace(library)
    return folder
