"""Carries the new options of a running job from Redis to its attempt."""

import logging
import math
import time
from collections.abc import Sequence

from gpuqueue.attempts.events import SpecChanged
from gpuqueue.attempts.live import LiveAttempt, Running
from gpuqueue.model.ranks import rank_key
from gpuqueue.security.keyring import NoAnswer
from gpuqueue.security.seal import SealError
from gpuqueue.store import jobs, limits, queues, updating
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Record
from gpuqueue.worker.node.access import Access
from gpuqueue.worker.running.attempts import LiveAttempts

log = logging.getLogger("gpuqueue.worker")


class Updates:
    def __init__(self, store: Store, live: LiveAttempts, access: Access) -> None:
        self._store, self._live, self._access = store, live, access

    def follow(self, job_ids: Sequence[int]) -> None:
        """Apply these jobs' updates. Each heartbeat names a job again until its update has been answered."""
        # The record comes before the envelope, so that no revision is confirmed whose envelope has not been read.
        for record in jobs.read(self._store, job_ids):
            own = (one for one in self._live.under_way() if one.key == rank_key(record.run, one.rank))
            if attempt := next(own, None):
                try:
                    problem = self._follow(record, attempt)
                except NoAnswer:
                    continue
                except (SealError, ValueError, LookupError, TypeError) as error:
                    problem = str(error).partition("\n")[0].rstrip(".")
                outcome = f"has an update that is not followed: {problem}" if problem else "is updated"
                log.log(logging.WARNING if problem else logging.INFO, "job %d %s", record.id, outcome)
                self._live.save_now(attempt.key)
                updating.confirm(self._store, record, attempt.key, problem)

    def _follow(self, record: Record, attempt: LiveAttempt) -> str:
        """Return why the new options may not hold for the attempt, or "" if they do."""
        user = attempt.claim.user
        self._access.read_keys([user])
        text = updating.envelopes(self._store, [record.id])[record.id]
        spec, _ = self._access.envelopes(user, attempt.token).open_job(attempt.job_id, text)
        queue = queues.by_name(self._store, [record.queue_name])[record.queue_name].queue
        if spec != attempt.spec and not self._live.takes_messages(attempt.key):
            return "an older gpuqueue started it"
        self._live.apply(attempt.key, SpecChanged(spec, limits.read(self._store).default_time_s, queue))
        # The supervisor keeps the time limit by itself, and may have begun to stop the job a moment ago.
        is_late = time.time() - attempt.claim.since >= (attempt.limit_s or math.inf)
        return "it is being stopped" if is_late or attempt.warned or attempt.state != Running() else ""
