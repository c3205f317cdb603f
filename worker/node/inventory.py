"""Puts the driver's readings and the ledger's claims together, for this node's GPUs and host."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from gpuqueue.attempts.events import Sampled
from gpuqueue.devices.containers import roots_of
from gpuqueue.devices.cores import CoreCounter
from gpuqueue.devices.ledger import Ledger
from gpuqueue.devices.processes import origin
from gpuqueue.devices.source import Source
from gpuqueue.devices.usage import ClaimTracker
from gpuqueue.errors import GpuqueueError
from gpuqueue.memory.meter import FULL_UTIL
from gpuqueue.model.gpus import Claim, Gpu
from gpuqueue.worker.node.host_memory import HostMemory
from gpuqueue.worker.node.monitor import Monitor
from gpuqueue.worker.node.reservations import Reservations

BUSY_AFTER_S = 2


class Inventory:
    def __init__(self, source: Source, indexes: Sequence[int], on_change: Callable[[], None]) -> None:
        self.source = source
        self.reservations = Reservations(Ledger(source.ledger_dir))
        self.monitor = Monitor(source, indexes, on_change)
        self.gpus: dict[str, Gpu] = {}
        self.host_claims: list[Claim] = []  # the claims of all this machine's workers
        self._host_memory = HostMemory()
        self._trackers: dict[str, ClaimTracker] = defaultdict(ClaimTracker)
        self._cores = CoreCounter()
        self._full_since: dict[str, float] = {}
        self._has_promised = False  # whether it has promised more memory since the last look
        self._attempt_of: dict[int, str | None] = {}  # keys, by the pid of a process that runs under no claim

    def look(self) -> None:
        """Bring `gpus` up to date with the latest readings and the ledger."""
        self._has_promised = False
        self.gpus = {reading.uuid: self._attach(reading) for reading in self.monitor.readings()}
        with suppress(GpuqueueError):  # the GPUs say what is wrong with the ledger
            self.host_claims = self.reservations.on(self.reservations.host)

    def _attach(self, reading: Gpu) -> Gpu:
        uuid, now = reading.uuid, time.monotonic()
        try:
            gpu = self._trackers[uuid].attach(reading, self.reservations.on(uuid), self.reservations.keys())
        except GpuqueueError as error:
            return replace(reading, problem=str(error).splitlines()[0])
        if (gpu.util or 0) < FULL_UTIL:
            self._full_since.pop(uuid, None)
            return gpu
        return replace(gpu, busy=now - self._full_since.setdefault(uuid, now) >= BUSY_AFTER_S)

    def current(self, uuids: Sequence[str]) -> tuple[Gpu, ...]:
        """Return these GPUs with all that this worker has promised on them, so that no room is given out twice."""
        if self._has_promised:
            self.look()
        return tuple(self.gpus[uuid] for uuid in uuids if uuid in self.gpus)

    def sample(self, key: str, uuids: Sequence[str]) -> Sampled:
        """Return what the last look shows of one attempt."""
        gpus = self.current(uuids)
        unclaimed = {p.pid: g.index for g in self.gpus.values() for p in g.processes if p.user and not p.claim}
        known = self._attempt_of
        self._attempt_of = {pid: known[pid] if pid in known else origin(pid).run_uid for pid in unclaimed}
        roots = {claim.key: claim.pid for gpu in self.gpus.values() for claim in gpu.claims}
        self._cores.keep_only(set(roots.values()))
        return Sampled(
            gpus,
            guessed=frozenset(gpu.uuid for gpu in gpus if key in self._trackers[gpu.uuid].guessed),
            ram_mib=self._host_memory.held_mib(claim) if (claim := self.reservations.get(key)) else 0,
            stray_gpu=next((unclaimed[pid] for pid, found in self._attempt_of.items() if found == key), None),
            cores=self._cores.cores(roots[key], roots_of(key)) if roots.get(key) else None,
        )

    def reserve(
        self, bare: Claim, uuids: Sequence[str], claim_on: Callable[[Gpu], Claim | None], host_fits: Callable[[], bool]
    ) -> Claim | None:
        """Under the ledger's lock, ask again whether a job fits, and write its claim. Return None if it does not.

        `bare` is the job's claim without any GPU.
        """
        with self.reservations.ledger.locked(self.reservations.folders(bare, uuids)):
            self.look()
            claims = [claim for uuid in uuids if uuid in self.gpus and (claim := claim_on(self.gpus[uuid]))]
            if len(claims) < len(uuids) or not host_fits():
                return None
            least = min(claims, key=lambda claim: claim.reserved_mib, default=bare)
            self.reservations.add(least, uuids)
            self._has_promised = True
            return least

    def resize(self, claim: Claim) -> None:
        before = self.reservations.get(claim.key)
        self._has_promised |= not before or claim.reserved_mib > before.reserved_mib or claim.whole != before.whole
        self.reservations.resize(claim)

    def resume(self, claim: Claim, uuids: Sequence[str], used_mib: int) -> None:
        """Take up a claim of an earlier worker, and what that worker last saw it use."""
        self.reservations.resume(claim, uuids)
        for uuid in uuids:
            self._trackers[uuid].resume(claim.key, used_mib)

    def release(self, key: str, uuids: Collection[str]) -> None:
        self.reservations.release(key)
        self._host_memory.forget(key)
        for uuid in uuids:
            # The driver's utilisation trails by up to a second, so what it says next is about the job that left.
            self._full_since.pop(uuid, None)
