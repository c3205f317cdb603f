"""The interface that every source of GPU readings has."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from gpuqueue.model.gpus import Gpu

MIG_PROBLEM = "it is in MIG mode, so it cannot run a job as a whole"
PROHIBITED_PROBLEM = "its compute mode forbids all processes"


class Source(Protocol):
    count: int  # the number of cards and MIG slices
    listing: Sequence[Gpu]  # each GPU's index, UUID and parent, known without asking the driver again
    job_env: Mapping[str, str]  # what a job needs in its environment to reach these GPUs
    ledger_dir: Path

    def read(self, index: int) -> Gpu:
        """Return a fresh reading, with any trouble in `Gpu.problem`. It may hang, so give each GPU a thread."""

    def visible_devices(self, gpus: Sequence[Gpu]) -> str:
        """Return the CUDA_VISIBLE_DEVICES that selects these GPUs under CUDA_DEVICE_ORDER=PCI_BUS_ID.

        It raises ValueError for a MIG slice among other GPUs.
        """
