"""Changes the options of stored jobs, and tells the workers of those that run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpuqueue.model.dependencies import AFTER, Dependency
from gpuqueue.model.jobs import Queue, Spec
from gpuqueue.model.text import printable
from gpuqueue.store import queues
from gpuqueue.store.connection import Store, chunks
from gpuqueue.store.jobs import Record
from gpuqueue.store.scripts import Reply
from gpuqueue.store.staging import LINKS_PER_STEP, copied_from_spec, description, stored_gate

MAX_ROUNDS = 20  # of calls of `apply`; each leaves only the jobs that were claimed or ended during it


@dataclass(frozen=True)
class JobChange:
    """What one job becomes. A field that is None stays as it is."""

    record: Record  # the job as it was read; the change is made only if it still stands so
    named: bool  # if this job has moved on, no job is changed
    queue: Queue
    spec: Spec | None = None
    envelope: str | None = None  # the new spec under its seal
    gates: Sequence[str] | None = None


class _UpdateReply(Reply):
    stale: frozenset[int] = frozenset()  # the jobs that were left alone


def envelopes(store: Store, ids: Sequence[int]) -> dict[int, str]:
    """Return the jobs' public and private lines, as stored."""
    texts = (text for chunk in chunks(ids) for text in store.command("MGET", *(f"gq:spec:{n}" for n in chunk)))
    return {job_id: text or "" for job_id, text in zip(ids, texts, strict=True)}


def new_gate(store: Store, batch: int, token: str, members: Sequence[int]) -> str:
    """Add a gate that opens when these jobs have succeeded, and return its name. No job waits at it yet."""
    name = f"{batch}.{store.script('new_gate', int, batch=batch)}"
    gate = stored_gate(name, Dependency(members, AFTER, needs_success=True))
    store.script("stage", bool, batch=batch, token=token, gates=[gate], bulk=True)
    for some in chunks(members, LINKS_PER_STEP):
        store.script(
            "stage", bool, batch=batch, token=token, links=[(name, job_id, False) for job_id in some], bulk=True
        )
    return name


def apply(store: Store, changes: Sequence[JobChange], user: str, action: str) -> set[int]:
    """Make the changes, and return the ids of the jobs that were left alone because some job had moved on.

    `action` and `user` are recorded on the jobs of other users.
    """
    # The last job goes first, so that none is set free by a change to those before it.
    ordered = sorted(changes, key=lambda change: (change.named, change.record.id), reverse=True)
    left = {change.record.id for change in changes}
    for chunk in chunks(ordered):
        defined = {queue: queues.definition(queue) for queue in {change.queue for change in chunk}}
        reply = store.script(
            "update",
            _UpdateReply,
            bulk=True,
            rows=[_row(change, defined[change.queue]["name"]) for change in chunk],
            queues={definition["name"]: definition for definition in defined.values()},
            user=user,
            forced=f"{action} by {user}",
        )
        left -= {change.record.id for change in chunk} - reply.stale
        if any(change.named and change.record.id in left for change in chunk):
            break
    return left


def _row(change: JobChange, queue: str) -> dict[str, Any]:
    record, gates = change.record, change.gates
    row = {
        "id": record.id,
        "named": change.named,
        "state": record.state,
        "origin": record.queue_name,
        "run": record.run,
        "revision": record.revision,
        "queue": queue,
        "envelope": change.envelope,
        "needs": None if gates is None else " ".join(gates),
        "new_gate": next((gate for gate in gates or () if gate not in record.gates), None),
    }
    if change.spec:
        row |= copied_from_spec(change.spec) | {"description": description(change.spec.name)}
    if change.spec and change.spec.snapshots != record.spec.snapshots:
        row["new_snapshots"] = [snapshot for _, snapshot in change.spec.snapshots]
        row["old_snapshots"] = [snapshot for _, snapshot in record.spec.snapshots]
    return {name: value for name, value in row.items() if value is not None}


def confirm(store: Store, record: Record, key: str, problem: str = "") -> None:
    """Say, as its worker, that a running job's update has been read, and why it was not followed if it was not."""
    store.script("heard", bool, id=record.id, run=key, revision=record.revision, problem=printable(problem) or None)
