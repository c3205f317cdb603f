"""Cancel, retry, hold, release and priority: which jobs, and who may."""

import os
from collections.abc import Callable, Sequence

from gpuqueue import config
from gpuqueue.client.selection import Selection, existing
from gpuqueue.errors import GpuqueueError
from gpuqueue.model import Request
from gpuqueue.store import jobs, steering
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Record
from gpuqueue.units import format_ids

# Which jobs of a range or a batch each action takes. Only by its own id is a success run again.
TAKES = {
    "cancel": ("held", "queued", "running", "cancelled"),
    "retry": ("failed", "cancelled"),
    "hold": ("queued",),
    "release": ("held",),
    "priority": ("held", "queued"),
}
IS_FOR = {
    "cancel": "jobs that have not ended",
    "retry": "jobs that have ended",
    "hold": "queued jobs",
    "release": "held jobs",
    "priority": "waiting jobs",
}


def chosen(store: Store, action: str, selection: Selection) -> list[Record]:
    spans = [span for span in selection.spans if not selection.named.issuperset(span)]
    return jobs.read(store, sorted(selection.named.union(existing(store, spans, TAKES[action]))))


def steer(
    store: Store,
    action: str,
    records: Sequence[Record],
    force: bool,
    change: Callable[[Request], Request] | None = None,
) -> list[int]:
    """The jobs that it was done to. It is an error if there are none."""
    user = config.user_name()
    if not force and os.getuid() != 0 and (others := [record for record in records if record.user != user]):
        raise GpuqueueError(
            f"job {format_ids((record.id for record in others), 5)} belongs to {others[0].user}; nothing was changed.\n"
            f"Pass --force to {'reorder' if action == 'priority' else action} it anyway; that is recorded on the job."
        )
    refused = set(steering.apply(store, action, records, user, change))
    if done := [record.id for record in records if record.id not in refused]:
        return done
    for record in jobs.read(store, sorted(refused)[:1]):
        if record.failure == "dependency" and action == "retry":
            raise GpuqueueError(f"job {record.id} stays cancelled: {record.reason}.\nRetry that job; this one follows.")
        raise GpuqueueError(f"job {record.id} is in the state {record.state}.\n`{action}` is for {IS_FOR[action]}.")
    raise GpuqueueError(f"none of these jobs is {' or '.join(TAKES[action])}.\nSee `gpuqueue ls`.")
