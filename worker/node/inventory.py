"""Puts the driver's readings and the ledger's claims together, for this node's GPUs and host."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from gpuqueue.attempts.events import Sampled
from gpuqueue.attempts.growth import allowed_mib
from gpuqueue.devices.containers import roots_of
from gpuqueue.devices.cores import CoreCounter
from gpuqueue.devices.ledger import LOCK_TIMEOUT_S, Ledger, LedgerBusy
from gpuqueue.devices.processes import origin
from gpuqueue.devices.source import Source
from gpuqueue.devices.unified import without_host_promises
from gpuqueue.devices.usage import ClaimTracker
from gpuqueue.errors import GpuqueueError
from gpuqueue.memory.meter import FULL_UTIL
from gpuqueue.model.gpus import Claim, Gpu
from gpuqueue.worker.node.host import HostClaims
from gpuqueue.worker.node.host_memory import HostMemory
from gpuqueue.worker.node.monitor import Monitor
from gpuqueue.worker.node.reservations import Reservations

BUSY_AFTER_S = 2
LOCK_WAIT_S = 0.25  # the longest that one try to start a job holds up the worker's loop


class Inventory:
    def __init__(self, source: Source, indexes: Sequence[int], on_change: Callable[[], None]) -> None:
        self.source = source
        self.reservations = Reservations(Ledger(source.ledger_dir))
        self.monitor = Monitor(source, indexes, on_change)
        self.gpus: dict[str, Gpu] = {}
        self._on_host: list[Claim] = []
        self._host_memory = HostMemory()
        self._trackers: dict[str, ClaimTracker] = defaultdict(ClaimTracker)
        self._cores = CoreCounter()
        self._full_since: dict[str, float] = {}
        self._has_promised = False  # whether it has promised more memory since the last look
        self._attempt_of: dict[int, str | None] = {}  # keys, by the pid of a process that runs under no claim
        self._lock_waited_s = 0.0  # how long `reserve` has waited in vain since it last had the lock

    @property
    def host_claims(self) -> HostClaims:
        """Return all that this machine's workers and picks have promised of the host, as of the last look."""
        return HostClaims(self._on_host, [claim for gpu in self.gpus.values() if gpu.unified for claim in gpu.claims])

    def look(self) -> None:
        """Bring `gpus` up to date with the latest readings and the ledger."""
        self._has_promised = False
        with suppress(GpuqueueError):  # the GPUs say what is wrong with the ledger
            self._on_host = self.reservations.on(self.reservations.ledger.host)
        self.gpus = {reading.uuid: self._attach(reading) for reading in self.monitor.readings()}

    def _attach(self, reading: Gpu) -> Gpu:
        uuid, now = reading.uuid, time.monotonic()
        try:
            gpu = self._trackers[uuid].attach(reading, self.reservations.on(uuid), self.reservations.keys())
        except GpuqueueError as error:
            return replace(reading, problem=str(error).splitlines()[0])
        gpu = without_host_promises(gpu, self._on_host)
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

        `bare` is the job's claim without any GPU. A busy lock means None too, and is an error only if it stays busy.
        """
        # On unified memory, a promise of host memory takes room from the GPU.
        unified = [gpu.uuid for gpu in self.gpus.values() if gpu.unified and bare.resources]
        try:
            with self.reservations.ledger.locked([*self.reservations.folders(bare, uuids), *unified], LOCK_WAIT_S):
                self._lock_waited_s = 0
                self.look()
                claims = [claim for uuid in uuids if uuid in self.gpus and (claim := claim_on(self.gpus[uuid]))]
                if len(claims) < len(uuids) or not host_fits():
                    return None
                least = min(claims, key=lambda claim: claim.reserved_mib, default=bare)
                self.reservations.add(least, uuids)
                self._has_promised = True
                return least
        except LedgerBusy:
            self._lock_waited_s += LOCK_WAIT_S
            if self._lock_waited_s >= LOCK_TIMEOUT_S:
                raise
            return None

    def resize(self, claim: Claim) -> Claim:
        """Write a changed claim to the ledger, and return it as written.

        A reservation grows only under the ledger's lock, and only into room that is still nobody's. The lock is not
        waited for: the job asks again at its next sample.
        """
        before = self.reservations.get(claim.key) or claim
        if claim.reserved_mib > before.reserved_mib:
            uuids = self.reservations.uuids(claim.key)
            with suppress(GpuqueueError), self.reservations.ledger.locked(uuids, wait_s=0):
                self.look()
                gpus = [gpu for gpu in self.current(uuids) if not gpu.problem]
                most_mib = max(before.reserved_mib, min((allowed_mib(gpu, claim.key) for gpu in gpus), default=0))
                return self._write(replace(claim, reserved_mib=min(claim.reserved_mib, most_mib)), before)
            claim = replace(claim, reserved_mib=before.reserved_mib)
        return self._write(claim, before)

    def _write(self, claim: Claim, before: Claim) -> Claim:
        self._has_promised |= claim.reserved_mib > before.reserved_mib or claim.whole != before.whole
        self.reservations.resize(claim)
        return claim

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
