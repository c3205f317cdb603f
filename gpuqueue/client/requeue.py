"""Chooses the running jobs that a `requeue` stops, and asks for their stop."""

from gpuqueue.client.rules import workers_named
from gpuqueue.client.selection import Selection
from gpuqueue.client.steering import Chosen, chosen, steer
from gpuqueue.errors import GpuqueueError, InputError
from gpuqueue.model.units import format_ids, spans_of
from gpuqueue.store import jobs, nodes
from gpuqueue.store.connection import Store


def requeue(store: Store, selection: Selection, node: str | None, force: bool) -> list[int]:
    """Ask for the selected jobs, or else a drained node's resumable ones, to be stopped and queued again."""
    if bool(selection.spans) == (node is not None):
        raise InputError("name either jobs or a node.\nGive ids, such as 7 or 12-40, or --batch B, or --node NODE.")
    roster = nodes.read(store)
    which = chosen(store, "requeue", selection) if node is None else _resumable_on(store, roster, node)
    too_old = {worker.id: worker.name for worker in roster.nodes if "requeue" not in worker.features}
    if stuck := [record for record in which.records if record.state == "running" and record.worker in too_old]:
        raise GpuqueueError(
            f"job {format_ids((record.id for record in stuck), 5)} runs under a worker that cannot requeue; "
            f"nothing was changed.\nUpgrade gpuqueue on {too_old[stuck[0].worker]} and restart its worker; jobs go on."
        )
    return steer(store, "requeue", which, force) if which.records or node is None else []


def _resumable_on(store: Store, roster: nodes.Roster, name: str) -> Chosen:
    if any(worker.state == "up" for worker in workers_named(roster, name)):
        raise GpuqueueError(f"{name} takes jobs, so they would start there again.\nRun `gpuqueue drain {name}` first.")
    records = [one for one in jobs.read(store, list(jobs.find(store, "running", node=name))) if one.spec.resumable]
    return Chosen(Selection(spans_of(one.id for one in records), frozenset()), records)
