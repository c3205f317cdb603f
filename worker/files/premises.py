"""Fails the jobs that were planned on a file which a job above them has since changed."""

import logging
from functools import lru_cache

from gpuqueue.attempts.live import LiveAttempt
from gpuqueue.files import paths
from gpuqueue.files.premises import Broken, Premises
from gpuqueue.model import codec
from gpuqueue.model.states import JobState
from gpuqueue.model.text import printable
from gpuqueue.store import batches, jobs, reruns, traces
from gpuqueue.store.connection import Store

MAX_BATCHES = 8
ADVICE = "submit the lines from there on again, or put them inside bash -c '...'"

log = logging.getLogger("gpuqueue.worker")


class PremiseCheck:
    def __init__(self, store: Store, worker_id: str) -> None:
        self._store, self._worker_id = store, worker_id
        self._of_batch = lru_cache(MAX_BATCHES)(self._fetch)

    def check(self, attempt: LiveAttempt) -> None:
        """Act on a job's last attempt. Call it before that end is reported, so that no job below starts first."""
        premises, first_id = self._of_batch(attempt.queue.batch, attempt.token)
        run = traces.read(self._store, [attempt.job_id])[0].run() if premises else None
        if run and (broken := premises.broken_by(attempt.job_id - first_id, run.uses)):
            self._fail(attempt, broken, [first_id + number for number in broken.jobs])

    def _fetch(self, batch: int, _token: str) -> tuple[Premises, int]:
        """Return a batch's premises and its first id. The token tells it from a lost batch with the same number."""
        try:
            premises, first_id = batches.premises(self._store, batch)
        except codec.ERRORS:
            log.exception("the premises of batch %d are damaged", batch)
            premises, first_id = [], 0
        return Premises(premises), first_id

    def _fail(self, attempt: LiveAttempt, broken: Broken, ids: list[int]) -> None:
        """Fail these jobs or, if there are none, the job itself: the script may have left steps out."""
        path = paths.shown(broken.path, attempt.spec.cwd)
        why = f"job {attempt.job_id} changed {path}, but {broken.place} had looked there at submit ({ADVICE})"
        records = jobs.read(self._store, ids or [attempt.job_id])
        rows = [reruns.Rerun(one.id, one.attempt, why) for one in records if one.state != JobState.CANCELLED]
        if reruns.run_again(self._store, rows, attempt.queue.batch, self._worker_id, reruns.WRONG_PLAN):
            log.info("batch %d was planned wrongly: %s", attempt.queue.batch, printable(why))
