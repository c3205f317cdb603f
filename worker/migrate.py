"""Brings a worker's state folder from format 1, which both earlier releases wrote, up to today's.

The attempts in it may still run. Each record is replaced whole and the format's number is raised last, so a worker that
is killed on the way does the rest at its next start.
"""

import json
from contextlib import closing, suppress
from pathlib import Path

from gpuqueue.errors import GpuqueueError
from gpuqueue.store import jobs, nodes
from gpuqueue.store.connection import Store
from gpuqueue.store.migrate import DAMAGE, converted_queue, with_placements, with_resources
from gpuqueue.worker.folder import FORMAT, WorkerFolder
from gpuqueue.worker.running.link import SupervisorLink


def upgrade(folder: WorkerFolder, store: Store) -> None:
    if int(folder.facts["format"]) == FORMAT:
        return
    for path in folder.attempts.glob("*/run.json"):
        with suppress(OSError, *DAMAGE):  # the worker makes such a record again from Redis
            _upgrade_record(path)
    if "redis" in folder.facts and "host" not in folder.facts:
        with suppress(GpuqueueError):
            _note_machine(folder, store)
    folder.note(format=str(FORMAT))


def _upgrade_record(path: Path) -> None:
    """A record had its own `placement`, and `placements` only if its job ran across nodes.

    Its claim did not say when its time limit ends it.
    """
    record = json.loads(path.read_text())
    if own := record.pop("placement", None):
        record = with_placements(record | {"placements": record.get("placements") or [own]})
        record |= {"queue": converted_queue(record["queue"]), "claim": with_resources(record["claim"])}
        if limit_s := record.get("limit_s"):
            record["claim"]["limit_at"] = record["claim"]["since"] + limit_s
        draft = path.with_suffix(".draft")
        draft.write_text(json.dumps(record))
        draft.replace(path)


def _note_machine(folder: WorkerFolder, store: Store) -> None:
    """The first release did not write down which machine the folder belongs to, but its advert tells.

    A folder whose worker is silent and has no job left may have been moved here, so it is tied to no machine.
    """
    roster = nodes.read(store)
    for node in roster.nodes:
        if node.id == folder.id and (node.state != "offline" or _may_have_jobs(folder, store, roster)):
            folder.note(host=node.host, gpus=" ".join(gpu.uuid for gpu in node.gpus))


def _may_have_jobs(folder: WorkerFolder, store: Store, roster: nodes.Roster) -> bool:
    """Return whether the folder's worker has a job whose outcome is not here."""
    for job in jobs.read(store, [job_id for job_id, worker in roster.unknown.items() if worker == folder.id]):
        with closing(SupervisorLink.find(folder.attempt_dir(job.run))) as link:
            if not link.has_outcome:
                return True
    return False
