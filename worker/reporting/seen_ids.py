"""Remembers the highest ids that Redis has given out, since a Redis that is restored from a backup forgets them.

Files such as slurm-3.out are named by id, so a second job 3 would overwrite the first one's.
"""

import logging
from collections.abc import Iterable

from gpuqueue.attempts.live import LiveAttempt
from gpuqueue.model.units import format_ids
from gpuqueue.store import actions, batches, jobs
from gpuqueue.store.connection import Store
from gpuqueue.store.nodes import HeartbeatReply, LastIds
from gpuqueue.worker.folder import WorkerFolder

REUSED = "its id was in use before Redis was restored, so it may overwrite that job's files"

log = logging.getLogger("gpuqueue.worker")


class SeenIds:
    def __init__(self, store: Store, folder: WorkerFolder) -> None:
        self._store, self._folder = store, folder

    def highest(self, attempts: Iterable[LiveAttempt] = ()) -> LastIds:
        """Return the highest ids that this worker knows of. Its attempts may be newer than its last heartbeat."""
        job, batch = (int(self._folder.facts.get(name, 0)) for name in ("last_job", "last_batch"))
        for attempt in attempts:
            job, batch = max(job, attempt.job_id), max(batch, attempt.queue.batch)
        return LastIds(job, batch)

    def follow(self, reply: HeartbeatReply, restarted: bool) -> None:
        """Act on Redis's answer to a heartbeat. `restarted` means that this run of Redis is new to the worker."""
        if restarted and reply.was_known:  # otherwise this is another lab, or one that has begun anew
            self._hold_reused()
        if restarted or reply.last_ids != self.highest():
            job, batch = reply.last_ids
            self._folder.note(last_job=str(job), last_batch=str(batch), last_ids_at=str(reply.now))

    def _hold_reused(self) -> None:
        """Hold the waiting jobs that a restored Redis has given an old id while this worker was away."""
        last_job, seen_at = self.highest().job, float(self._folder.facts.get("last_ids_at", "inf"))
        for batch in batches.reserved_after(self._store, seen_at):
            reused = range(batch.ids.start, min(batch.ids.stop, last_job + 1))
            if reused and (ids := list(jobs.find(self._store, "queued", reused))):
                actions.apply(self._store, "hold", jobs.read(self._store, ids), batch.user, reason=REUSED)
                log.warning("job %s is held: %s", format_ids(ids), REUSED)
