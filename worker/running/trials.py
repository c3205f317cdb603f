"""Ends the trials on this node: at the short time a job goes on as an ordinary one, or is stopped to wait for a GPU."""

import logging
import math
import time
from collections.abc import Callable

from gpuqueue.attempts import trials
from gpuqueue.attempts.events import Promoted
from gpuqueue.attempts.live import LiveAttempt
from gpuqueue.errors import GpuqueueError
from gpuqueue.model.environment import WATCH_LIBRARY
from gpuqueue.model.text import printable
from gpuqueue.scheduling.placement import room_to_go_on
from gpuqueue.scheduling.short_gpus import NO_WITNESSES
from gpuqueue.scheduling.snapshot import Snapshot
from gpuqueue.security.seal import SealError
from gpuqueue.store import jobs, short_gpus
from gpuqueue.store.connection import Store
from gpuqueue.worker.files.clean_start import CleanStart
from gpuqueue.worker.folder import WorkerFolder
from gpuqueue.worker.node.access import Access
from gpuqueue.worker.running.attempts import LiveAttempts

log = logging.getLogger("gpuqueue.worker")


class Trials:
    def __init__(
        self,
        store: Store,
        folder: WorkerFolder,
        live: LiveAttempts,
        access: Access,
        cluster: Callable[[], Snapshot],
        send_traces: Callable[[], None],
    ) -> None:
        self._store, self._folder, self._live, self._access = store, folder, live, access
        self._cluster, self._send_traces = cluster, send_traces

    @property
    def due_at(self) -> float:
        """Return when the next trial ends, on the monotonic clock."""
        return min(map(trials.ends_at, self._live.under_way()), default=math.inf) - time.time() + time.monotonic()

    def end_due(self) -> bool:
        """End the trials whose time is up, and return whether there were any."""
        due = [attempt for attempt in self._live.under_way() if trials.ends_at(attempt) <= time.time()]
        for attempt in due:
            if why := self._keep_gpus(attempt):
                log.info("job %d goes on after the short time: %s", attempt.job_id, printable(why))
            self._live.apply(attempt.key, Promoted() if why else trials.stop_request(attempt))
            self._live.save_now(attempt.key)
        return bool(due)

    def _keep_gpus(self, attempt: LiveAttempt) -> str:
        """Take the attempt's GPUs as ordinary ones, and return why it goes on. Return "" if it has to stop."""
        uuids = attempt.placement.uuids
        witnesses = room_to_go_on(self._cluster(), trials.as_waiting(attempt), uuids)
        if witnesses and short_gpus.take_ordinary(self._store, uuids, witnesses):
            return "an ordinary GPU is free" if witnesses.wanted else "no GPU is kept from it any more"
        if why := self._why_not_stop(attempt):
            short_gpus.take_ordinary(self._store, uuids, NO_WITNESSES)
        return why

    def _why_not_stop(self, attempt: LiveAttempt) -> str:
        """Return why a stop would cost the job its work or its clean start, or "" if it would not."""
        if not trials.may_stop(attempt, time.time()):
            return "it may not be restarted"
        if attempt.spec.goes_on_from_checkpoint:
            return ""
        if not (self._folder.watch_dir(attempt.key) / WATCH_LIBRARY).exists():
            return "its files were not watched"
        try:
            return self._undo_obstacle(attempt)
        except SealError:
            return "its user's key cannot be read, which an undo needs"
        except GpuqueueError:
            raise
        except Exception:  # any member can write a trace, and none may stop this node's worker
            log.exception("the undo of job %d could not be planned", attempt.job_id)
            return "its files could not be set aside"

    def _undo_obstacle(self, attempt: LiveAttempt) -> str:
        user = attempt.claim.user
        self._access.read_keys([user])
        key = self._access.envelopes(user, attempt.token).key
        self._send_traces()
        members = {record.id: record for record in jobs.read(self._store, [attempt.job_id])}
        planned = CleanStart(self._store, self._folder, user, key).plan(members, misordered=())
        return planned.obstacles.get(attempt.job_id, "")
