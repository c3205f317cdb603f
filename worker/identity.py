"""Ties a worker's id to its machine.

A disk image copies the state folder, and /etc/machine-id with it. Two workers with one id would each take the other's
jobs for lost, and run them again. What an image cannot copy is the GPUs.
"""

import hashlib
import logging
import shutil
from concurrent.futures import wait
from functools import partial
from typing import NamedTuple

from gpuqueue import config
from gpuqueue.devices.source import Source
from gpuqueue.devices.threads import in_background
from gpuqueue.worker.folder import WorkerFolder, boot_id, new_id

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


def claim_folder(folder: WorkerFolder, source: Source) -> None:
    """Keep the folder's id if it is this machine's. Otherwise take a new one, and drop the other machine's attempts."""
    readings = wait([in_background(partial(source.read, index)) for index in range(source.count)], READ_S).done
    here, owner = Hardware.of(config.host_name(), [read.result().uuid for read in readings]), _owner(folder)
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


def _owner(folder: WorkerFolder) -> Hardware | None:
    """Return the machine that the folder was last used on, if it says so."""
    if "host" not in folder.facts:
        return None
    return Hardware.of(folder.facts["host"], folder.facts.get("gpus", "").split())
