"""Carries out pre-emptions. Each is made by the workers that will start the waiting job, which know that they can."""

import logging
import math
import time

from gpuqueue.model.units import format_ids
from gpuqueue.scheduling.preemption import preempt
from gpuqueue.scheduling.snapshot import Snapshot
from gpuqueue.store import messages, preemptions
from gpuqueue.store.connection import Store

EVERY_S = 1  # the least time between two searches, since each reads every node's advert

log = logging.getLogger("gpuqueue.worker")


class Preempter:
    """Stops jobs for those that this node can start. The first node of each snapshot must be this worker's."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._acted_at, self.due_at = -math.inf, math.inf

    def plan(self, snapshot: Snapshot) -> None:
        """Become due as soon as a job in this snapshot is old enough to be stopped for one that waits."""
        starts = [job.started_at for node in snapshot.nodes for job in node.resumable]
        if starts and snapshot.waiting and snapshot.limits.preempt_after_s is not None:
            self._due_in(min(starts) + snapshot.limits.preempt_after_s - snapshot.now)

    def act(self, cluster: Snapshot) -> None:
        self._acted_at, self.due_at = time.monotonic(), math.inf
        if not (found := preempt(cluster)):
            return
        own = cluster.nodes[0].id
        if own not in (found.room.node, *found.room.peers):
            messages.tell(self._store, found.room.node, "dispatch")
            return
        if preemptions.record(self._store, found, own):
            log.info("job %s gives way to job %d", format_ids(stop.job for stop in found.stops), found.waiting.head)
        self._due_in(0)  # another job may be owed room too

    def _due_in(self, seconds: float) -> None:
        self.due_at = min(self.due_at, max(time.monotonic() + seconds, self._acted_at + EVERY_S))
