"""Steers and follows the batch of a `gpuqueue run` in its private Redis."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from gpuqueue.client import steering, waiting
from gpuqueue.client.part import Part
from gpuqueue.client.selection import Selection
from gpuqueue.errors import GpuqueueError
from gpuqueue.model.jobs import Batch
from gpuqueue.scheduling.reasons import Reasons
from gpuqueue.store import nodes, queues


class LocalRun(Part):
    """Steers and follows a batch that has one worker of its own, which ends with the command."""

    def steer(self, action: str, batch: Batch) -> None:
        """Apply an action to those of the batch's jobs that allow it, which may be none."""
        chosen = steering.chosen(self._store, action, Selection([batch.ids], frozenset()))
        with suppress(GpuqueueError):
            steering.steer(self._store, action, chosen, force=False)

    def watch(self, batch: Batch) -> Iterator[waiting.Progress]:
        """Yield the batch's progress. No other node will ever come, so a job that no GPU here could hold fails."""
        for progress in waiting.watch(self._store, [batch.ids], None):
            if progress.note:
                snapshot = replace(queues.snapshot(self._store), nodes=nodes.read(self._store).nodes)
                reasons = Reasons(snapshot)
                for stuck in snapshot.waiting:
                    if stuck.queue.batch == batch.id and (why := reasons.never(stuck)):
                        queues.give_up(self._store, stuck, why)
            yield progress

    def forget_worker(self, worker_id: str) -> None:
        """Take the worker off the list of nodes, if Redis still answers."""
        with suppress(GpuqueueError):
            nodes.forget(self._store, worker_id)

    def close(self) -> None:
        """Close the connection, so that the private Redis can see that it is unused."""
        self._store.close()
