"""Applies cancel, retry, requeue, hold, release and priority to the jobs that allow it, if the user may."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpuqueue import config
from gpuqueue.client.selection import Selection, existing
from gpuqueue.errors import GpuqueueError
from gpuqueue.model.jobs import Request
from gpuqueue.model.units import format_ids
from gpuqueue.store import jobs, steering
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Record

# Which jobs of a range or a batch each action takes. Only by its own id is a success run again.
TAKES = {
    "cancel": ("held", "queued", "running", "cancelled"),
    "retry": ("failed", "cancelled"),
    "requeue": ("running",),
    "hold": ("queued",),
    "release": ("held",),
    "priority": ("held", "queued"),
    "update": ("held", "queued", "running"),
}
IS_FOR = {
    "cancel": "jobs that have not ended",
    "retry": "jobs that have ended",
    "requeue": "running jobs",
    "hold": "queued jobs",
    "release": "held jobs",
    "priority": "waiting jobs",
}


class Chosen(NamedTuple):
    """The jobs of a selection that an action will try, as they are now."""

    selection: Selection
    records: list[Record]


def chosen(store: Store, action: str, selection: Selection) -> Chosen:
    spans = [span for span in selection.spans if not selection.named.issuperset(span)]
    records = jobs.read(store, sorted(selection.named.union(existing(store, spans, TAKES[action]))))
    return Chosen(selection, [r for r in records if selection.seen is None or r.state in selection.seen[r.id]])


def check_owner(action: str, records: Sequence[Record], force: bool) -> None:
    """Raise if any of the jobs is someone else's, unless this is root or it is forced."""
    user = config.user_name()
    if not force and os.getuid() != 0 and (others := [record for record in records if record.user != user]):
        raise GpuqueueError(
            f"job {format_ids((record.id for record in others), 5)} belongs to {others[0].user}; nothing was changed.\n"
            f"Pass --force to {'reorder' if action == 'priority' else action} it anyway; that is recorded on the job."
        )


def steer(
    store: Store, action: str, which: Chosen, force: bool, change: Callable[[Request], Request] | None = None
) -> list[int]:
    """Apply an action, and return the ids of the jobs that it applied to.

    It is an error if no job allowed it, unless the user saw them in a list: then they have only changed since.
    """
    selection, records = which
    check_owner(action, records, force)
    refused = set(steering.apply(store, action, records, config.user_name(), change, selection.seen))
    allowed = [record for record in records if record.id not in refused]
    if allowed or selection.seen is not None:
        # A cancel also takes the cancelled jobs of a range, so that no retry revives them, but they do not count.
        return [r.id for r in allowed if (action, r.state) != ("cancel", "cancelled") or r.id in selection.named]
    for record in jobs.read(store, sorted(refused)[:1]):
        if record.failure == "dependency" and action == "retry":
            raise GpuqueueError(f"job {record.id} stays cancelled: {record.reason}.\nRetry that job; this one follows.")
        raise GpuqueueError(f"job {record.id} is in the state {record.state}.\n`{action}` is for {IS_FOR[action]}.")
    raise GpuqueueError(f"none of these jobs is {' or '.join(TAKES[action])}.\nSee `gpuqueue ls`.")
