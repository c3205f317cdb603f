"""Starts one job: reserves its memory in the ledger, claims it in Redis, and opens its envelopes."""

import logging
import os
import time
from contextlib import ExitStack, suppress
from dataclasses import replace

from gpuqueue.attempts.events import Claimed, Event, Hindrance, LaunchFailed, NotBegun
from gpuqueue.attempts.new_attempt import new_attempt, wanted_mib
from gpuqueue.errors import GpuqueueError
from gpuqueue.model.gpus import Claim, Gpu
from gpuqueue.model.ranks import rank_of
from gpuqueue.scheduling import fit, host
from gpuqueue.scheduling.board import Place, claim_for
from gpuqueue.security.seal import SealError
from gpuqueue.store import attempts, keys
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Record
from gpuqueue.worker.folder import WorkerFolder
from gpuqueue.worker.node.access import Access
from gpuqueue.worker.node.host import with_host_room
from gpuqueue.worker.node.inventory import Inventory
from gpuqueue.worker.node.refusals import Refusals
from gpuqueue.worker.running.attempts import LiveAttempts
from gpuqueue.worker.running.spare import Spare
from gpuqueue.worker.starting.code_lookups import CodeLookups

log = logging.getLogger("gpuqueue.worker")


class Starter:
    def __init__(
        self,
        store: Store,
        folder: WorkerFolder,
        inventory: Inventory,
        live: LiveAttempts,
        access: Access,
        refusals: Refusals,
        spare: Spare,
    ) -> None:
        self._store, self._folder, self._inventory, self._live = store, folder, inventory, live
        self._access, self._refusals, self._spare = access, refusals, spare
        self.code_lookups = CodeLookups(store, multi_user=access.user is None)

    def start(self, place: Place, redis_run: str) -> bool:
        """Try to start a job in this place, and return whether it is now this node's."""
        key = os.urandom(12).hex()
        with ExitStack() as undo:
            undo.callback(self._inventory.reservations.release, key)
            if not (claim := self.reserve(place, key)):
                return False
            taken = attempts.claim(self._store, place.need.waiting, key, place.placement, memory_of(place), redis_run)
            if isinstance(taken, str):
                with suppress(OSError):
                    self._folder.attempt_dir(key).rmdir()
                return False
            event = self._open(taken, claim.user)
            undo.pop_all()
        self._launch(place, claim, taken.record, event)
        return True

    def launch_rank(self, place: Place, claim: Claim, taken: attempts.Taken) -> None:
        """Launch this node's rank of a job that has started. Other jobs may have started here since it reserved."""
        self._access.read_keys([claim.user])
        event = self._open(taken, claim.user)
        try:
            claim = replace(claim, pid=self._spare.ready(), since=time.time())
        except OSError as error:
            event = NotBegun(Hindrance.NODE, str(error))
        self._launch(place, claim, taken.record, event)

    def _launch(self, place: Place, claim: Claim, record: Record, event: Event) -> None:
        stored = (record.id, record.attempt, record.started_at or 0, record.tally, record.token, record.placements)
        self._live.add(new_attempt(place, claim, *stored, rank_of(record.run, claim.key)))
        self._live.apply(claim.key, event)
        if (attempt := self._live[claim.key]).under_way:
            if not attempt.rank:
                self.code_lookups.start(attempt)
            where = f"GPU {','.join(map(str, attempt.placement.devices))}" if place.gpus else "the CPU"
            rank = f", as rank {attempt.rank}" if attempt.placements else ""
            log.info("job %d starts on %s%s: %s", attempt.job_id, where, rank, attempt.spec.name)

    def reserve(self, place: Place, key: str) -> Claim | None:
        """Write the job's claim to the ledger, and return it. Return None if the place no longer has room."""
        now, need = time.time(), place.need
        cpus, ram_mib = host.cores(need.request, place.node), host.ram_mib(need.request, place.node)

        def host_fits() -> bool:
            if not (cpus or ram_mib):
                return True
            return not fit.node_full(
                need, with_host_room(place.node, self._inventory.host_claims, self._live.under_way())
            )

        def claim_on(gpu: Gpu) -> Claim | None:
            if fit.gpu_mismatch(need, gpu) or fit.gpu_full(need, place.node, gpu, now):
                return None
            return replace(claim_for(need, gpu, key, now), pid=pid, cpus=cpus, ram_mib=ram_mib)

        try:
            pid, uuids = self._spare.ready(), [gpu.uuid for gpu in place.gpus]
            bare = Claim(key, need.request.user, 0, pid, now, cpus=cpus, ram_mib=ram_mib)
            claim = self._inventory.reserve(bare, uuids, claim_on, host_fits)
            if claim:
                # Should the reply to the claim be lost, this empty folder proves that nothing was launched.
                self._folder.attempt_dir(key).mkdir(exist_ok=True)
        except (GpuqueueError, OSError) as error:
            self._refusals.node_failed(str(error))
            return None
        return claim

    def _open(self, taken: attempts.Taken, user: str) -> Event:
        record = taken.record
        try:
            if record.user != user:
                raise SealError(
                    f"the job is {record.user}'s, but stood in {user}'s queue, under no seal.\nSubmit it again."
                )
            envelopes = self._access.envelopes(user, record.token)
            spec, private = envelopes.open_job(record.id, taken.envelope)
            context = self._access.context(record.batch, envelopes)
        except (SealError, ValueError, LookupError, TypeError) as error:
            if self._access.key_problem(user, keys.read(self._store, [user])):
                return NotBegun(Hindrance.NONE)  # the user has replaced their key since this job was chosen
            return LaunchFailed(" ".join(str(error).split()))
        return Claimed(spec, context, private, taken.default_limit_s)


def memory_of(place: Place) -> attempts.Memory:
    return attempts.Memory(wanted_mib(place), place.need.source)
