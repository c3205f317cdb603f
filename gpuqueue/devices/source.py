"""Where readings of GPUs come from."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from gpuqueue.hardware import Gpu

MIG_PROBLEM = "it is in MIG mode, so it cannot run a job as a whole"
PROHIBITED_PROBLEM = "its compute mode forbids all processes"


class Source(Protocol):
    count: int
    job_env: Mapping[str, str]  # what a job needs in its environment to reach these GPUs
    ledger_dir: Path

    def read(self, index: int) -> Gpu:
        """One GPU, now. It may hang, so give each GPU a thread. It never raises: trouble is `Gpu.problem`."""

    def visible_devices(self, gpus: Sequence[Gpu]) -> str:
        """The value of CUDA_VISIBLE_DEVICES that selects these GPUs under CUDA_DEVICE_ORDER=PCI_BUS_ID."""
