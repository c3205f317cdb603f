"""This node's GPUs: the driver's readings and the ledger, put together."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import psutil

from gpuqueue.devices.ledger import Entry, Ledger
from gpuqueue.devices.source import Source
from gpuqueue.devices.usage import Usage
from gpuqueue.errors import GpuqueueError
from gpuqueue.hardware import Claim, Gpu
from gpuqueue.scheduling.meter import FULL_UTIL
from gpuqueue.worker.monitor import Monitor

BUSY_AFTER_S = 2
RAM_RESERVE = (0.03, 512)  # of the host's memory, and at least this many MiB


def spare_ram_mib() -> int:
    memory = psutil.virtual_memory()
    return int((memory.available - max(memory.total * RAM_RESERVE[0], RAM_RESERVE[1] * 2**20)) / 2**20)


class Inventory:
    def __init__(self, source: Source, indexes: Sequence[int], on_change: Callable[[], None]) -> None:
        self.source, self.ledger = source, Ledger(source.ledger_dir)
        self.monitor = Monitor(source, indexes, on_change)
        self.usage: dict[str, Usage] = defaultdict(Usage)
        self.gpus: dict[str, Gpu] = {}
        self._full_since: dict[str, float] = {}

    def look(self, mine: Collection[str]) -> None:
        self.gpus = {reading.uuid: self._attach(reading, mine) for reading in self.monitor.readings()}

    def _attach(self, reading: Gpu, mine: Collection[str]) -> Gpu:
        uuid, now = reading.uuid, time.monotonic()
        try:
            gpu = self.usage[uuid].attach(reading, self.ledger.claims(uuid), mine)
        except GpuqueueError as error:
            return replace(reading, problem=str(error).splitlines()[0])
        if (gpu.util or 0) < FULL_UTIL:
            self._full_since.pop(uuid, None)
            return gpu
        return replace(gpu, busy=now - self._full_since.setdefault(uuid, now) >= BUSY_AFTER_S)

    def job_ended(self, uuids: Collection[str]) -> None:
        """The driver's utilisation trails by up to a second, so what it says next is about the job that left."""
        for uuid in uuids:
            self._full_since.pop(uuid, None)

    def reserve(
        self, uuids: Sequence[str], mine: Collection[str], claim_on: Callable[[Gpu], Claim | None]
    ) -> dict[str, tuple[Claim, Entry]] | None:
        """Under the ledger's lock, ask again whether the job fits, and write its claims. None if it no longer does."""
        with self.ledger.locked(uuids):
            self.look(mine)
            claims = {uuid: claim for uuid in uuids if uuid in self.gpus and (claim := claim_on(self.gpus[uuid]))}
            if len(claims) < len(uuids):
                return None
            held: dict[str, tuple[Claim, Entry]] = {}
            try:
                for uuid, claim in claims.items():
                    held[uuid] = (claim, self.ledger.add(uuid, claim))
            except GpuqueueError:
                for _, entry in held.values():
                    entry.release()
                raise
            return held
