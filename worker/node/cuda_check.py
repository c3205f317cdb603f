"""Asks the driver whether CUDA starts. NVML cannot tell: it answers while every CUDA program fails."""

import os
import subprocess
import sys
from collections.abc import Sequence

from gpuqueue.attempts.driver_errors import BY_CODE

SUCCESS = 0
TIMEOUT_S = 120
# A process keeps its first answer and its first libcuda, so each check needs a new one. It takes no GPU memory.
PROGRAM = "import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0))"
# As a client of MPS, the check would wait for another user's server to end, and hold up that user's next jobs.
WITHOUT_MPS = {"CUDA_MPS_PIPE_DIRECTORY": "/nonexistent"}


def start_cuda(devices: Sequence[str]) -> int | None:
    """Return SUCCESS if CUDA starts on any of these GPUs, or a driver error's code if it gives one on them all.

    Return None if there is no telling. Each GPU is a value of CUDA_VISIBLE_DEVICES. The call may hang.
    """
    code = None
    for device in devices:
        if (code := _start_on(device)) not in BY_CODE:
            return SUCCESS if code == SUCCESS else None
    return code


def _start_on(device: str) -> int | None:
    env = os.environ | WITHOUT_MPS | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": device}
    # Jobs do not get the worker's library path, whose libcuda may be wrong. In a container it may be the only one.
    library_path = env.pop("LD_LIBRARY_PATH", "")
    code = _run_check(env)
    if code == SUCCESS or not library_path:
        return code
    with_path = _run_check(env | {"LD_LIBRARY_PATH": library_path})
    return with_path if code is None or with_path == SUCCESS else code


def _run_check(env: dict[str, str]) -> int | None:
    words = [sys.executable, "-I", "-S", "-c", PROGRAM]
    try:
        return int(subprocess.run(words, env=env, cwd="/", capture_output=True, timeout=TIMEOUT_S).stdout)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None
