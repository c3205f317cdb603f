"""Loads NVIDIA's Python binding of NVML.

Several packages install a module named `pynvml`, and some are years out of date. So `import pynvml` is not used: it
gives whichever is first on the path. This loads nvidia-ml-py's own file, and leaves that name to the user's program.
"""

import sys
from contextlib import suppress
from importlib.metadata import distributions
from importlib.util import module_from_spec, spec_from_file_location
from typing import Any

from gpuqueue.errors import GpuqueueError

PACKAGE = "nvidia-ml-py"
MODULE_NAME = "gpuqueue_pynvml"
# No GPU can be read without these. A binding may lack any other call, as a driver may.
NEEDED = (
    "nvmlInit",
    "nvmlDeviceGetCount",
    "nvmlDeviceGetHandleByIndex",
    "nvmlDeviceGetUUID",
    "nvmlDeviceGetMemoryInfo",
    "nvmlMemory_v2",
    "nvmlDeviceGetComputeRunningProcesses",
    "nvmlDeviceGetMigMode",
)


class NoBinding(GpuqueueError):
    """This Python has no binding that can read GPUs."""

    def __init__(self) -> None:
        super().__init__(
            f"{PACKAGE} is missing or too old, or a package such as nvidia-ml-py3 has overwritten its pynvml.py.\n"
            f"Run `{sys.executable} -m pip install --upgrade --force-reinstall {PACKAGE}`."
        )


def load() -> Any:
    """Return the first copy of nvidia-ml-py on the path that has the needed calls, or None."""
    for package in distributions(name=PACKAGE):
        spec = spec_from_file_location(MODULE_NAME, str(package.locate_file("pynvml.py")))
        assert spec and spec.loader
        module = sys.modules[MODULE_NAME] = module_from_spec(spec)  # it looks itself up there
        with suppress(OSError, SyntaxError):  # the file has been uninstalled, or is for Python 2
            spec.loader.exec_module(module)
            if all(hasattr(module, name) for name in NEEDED):
                return module
    return None
