"""Ties a worker's id to its machine.

A disk image copies the state folder, and /etc/machine-id with it. Two workers with one id would each take the other's
jobs for lost, and run them again. What an image cannot copy is the GPUs.
"""

import hashlib
import logging
import shutil
from concurrent.futures import wait
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

from gpuqueue import config
from gpuqueue.devices.source import Source
from gpuqueue.devices.threads import in_background
from gpuqueue.errors import GpuqueueError
from gpuqueue.store import jobs, nodes
from gpuqueue.store.connection import Store
from gpuqueue.worker.folder import WorkerFolder, boot_id, new_id
from gpuqueue.worker.running.link import SupervisorLink

READ_S = 2

log = logging.getLogger("gpuqueue.worker")


class Hardware(NamedTuple):
    host: str
    uuids: frozenset[str]

    @classmethod
    def of(cls, host: str, uuids: list[str]) -> "Hardware":
        return cls(host, frozenset(uuid for uuid in uuids if uuid.startswith("GPU-")))

    def is_same(self, other: "Hardware") -> bool:
        """Return whether both are one machine, by a GPU that they share.

        The name decides only if no GPU can be read.
        """
        return bool(self.uuids & other.uuids) if self.uuids and other.uuids else self.host == other.host


def machine_hash() -> str:
    """Return a text that all workers on this machine share until it restarts."""
    return hashlib.blake2b(f"{boot_id()}\n{config.host_name()}".encode(), digest_size=6).hexdigest()


def claim_folder(folder: WorkerFolder, source: Source, store: Store) -> None:
    """Keep the folder's id if it is this machine's. Otherwise take a new one, and drop the other machine's attempts."""
    readings = wait([in_background(partial(source.read, index)) for index in range(source.count)], READ_S).done
    here, owner = Hardware.of(config.host_name(), [read.result().uuid for read in readings]), _owner(folder, store)
    if "redis" not in folder.facts:
        folder.note(id=new_id())  # nobody knows the old one, and an image may have copied it
    elif owner and not here.is_same(owner):
        log.warning("%s is from another machine (%s), so this one joins as a new node", folder.path, owner.host)
        for attempt_dir in folder.attempts.iterdir():
            shutil.rmtree(attempt_dir, ignore_errors=True)
        folder.note(id=new_id())
    elif owner and not here.uuids:
        here = here._replace(uuids=owner.uuids)
    folder.note(host=here.host, gpus=" ".join(sorted(here.uuids)))


def _owner(folder: WorkerFolder, store: Store) -> Hardware | None:
    if "host" in folder.facts:
        return Hardware.of(folder.facts["host"], folder.facts.get("gpus", "").split())
    if "redis" not in folder.facts:
        return None
    with suppress(GpuqueueError):  # the first release did not write it down, but its advert tells
        roster = nodes.read(store)
        for node in roster.nodes:
            if node.id == folder.id and (node.state != "offline" or _may_have_jobs(folder, store, roster)):
                return Hardware.of(node.host, [gpu.uuid for gpu in node.gpus])
    return None


def _may_have_jobs(folder: WorkerFolder, store: Store, roster: nodes.Roster) -> bool:
    """Return whether the folder's worker has a job whose outcome is not here. If not, the folder may have moved."""
    for job in jobs.read(store, [job_id for job_id, worker in roster.unknown.items() if worker == folder.id]):
        with closing(SupervisorLink.find(folder.attempt_dir(job.run))) as link:
            if not link.has_outcome:
                return True
    return False
