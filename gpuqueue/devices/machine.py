"""Reads all of this machine's GPUs at once, for the tools that work without a worker."""

import os
from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from gpuqueue.devices.ledger import Ledger
from gpuqueue.devices.mig import with_slices
from gpuqueue.devices.nvml import HUNG_AFTER_S, Nvml
from gpuqueue.devices.sensors import Reading, Sensors
from gpuqueue.devices.simulated import FOLDER_VARIABLE, Simulated
from gpuqueue.devices.threads import in_background
from gpuqueue.devices.unified import without_host_promises
from gpuqueue.devices.usage import ClaimTracker
from gpuqueue.devices.visible import check_indexes
from gpuqueue.errors import GpuqueueError
from gpuqueue.model.gpus import Gpu

HUNG_PROBLEM = "the driver does not answer"


def _source() -> Nvml | Simulated:
    try:
        return Nvml()
    except GpuqueueError:
        if folder := os.environ.get(FOLDER_VARIABLE):  # inside a job of `run --simulate`
            return Simulated.existing(Path(folder))
        raise


class Machine:
    def __init__(self) -> None:
        self.source = _source()
        self.ledger = Ledger(self.source.ledger_dir)
        self._calls: dict[int, Future[Reading]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if isinstance(self.source, Nvml) and all(call.done() for call in self._calls.values()):
            self.source.close()

    def read(self) -> list[Reading]:
        """Return each GPU, without its claims. One that hangs is unavailable, and is not asked again meanwhile."""
        due = [index for index in range(self.source.count) if index not in self._calls or self._calls[index].done()]
        self._calls |= {index: in_background(partial(self._read_one, index)) for index in due}
        wait([self._calls[index] for index in due], HUNG_AFTER_S)
        return [
            call.result() if call.done() else Reading(self._hung(index), Sensors())
            for index, call in self._calls.items()
        ]

    def with_claims(self, gpu: Gpu, but: str = "") -> Gpu:
        gpu = ClaimTracker().attach(gpu, [claim for claim in self.ledger.claims(gpu.uuid) if claim.key != but])
        return without_host_promises(gpu, self.ledger.claims(self.ledger.host)) if gpu.unified else gpu

    def survey(self) -> list[Reading]:
        return [Reading(self.with_claims(gpu), sensors) for gpu, sensors in self.read()]

    def _hung(self, index: int) -> Gpu:
        return replace(self.source.listing[index], problem=HUNG_PROBLEM, sliced=False)

    def _read_one(self, index: int) -> Reading:
        gpu = self.source.read(index)
        return Reading(gpu, self.source.sensors(index) if isinstance(self.source, Nvml) else Sensors())


def by_index(gpus: Sequence[Gpu], indexes: Sequence[int]) -> list[Gpu]:
    """Return the GPUs with these indexes, and then the MIG slices of the cards among them."""
    check_indexes(gpus, indexes)
    present = {gpu.index: gpu for gpu in gpus}
    return [present[index] for index in with_slices(gpus, indexes)]


def as_idle(gpu: Gpu) -> Gpu:
    unused = replace(gpu, used_mib=0, free_mib=gpu.total_mib, util=0, unlisted_mib=0)
    return replace(unused, processes=(), claims=(), outsiders=False)
