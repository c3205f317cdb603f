"""Closes a card that fails launches. NVML may call it healthy, and it would fail a whole queue in minutes.

Jobs that die of a CUDA error at start-up are tried on other cards. After three in a row this card is suspect, and takes
no ordinary job until those tries show whether the card or the jobs were at fault.
"""

import logging
import time
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpuqueue.attempts.outcomes import LAUNCH_S
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.states import ENDED_STATES, JobState
from gpuqueue.store import batches, jobs
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Record

FAILURES_TO_SUSPECT = 3
CLOSED_S = 3600

log = logging.getLogger("gpuqueue.worker")


class _FailedLaunch(NamedTuple):
    job_id: int
    attempt: int  # the number of the attempt that failed here


@dataclass
class _FailingCard:
    index: int
    error: str = ""
    failed_at: float = 0
    failures: list[_FailedLaunch] = field(default_factory=list)
    closed: bool = False

    @property
    def suspect(self) -> bool:
        return not self.closed and len(self.failures) >= FAILURES_TO_SUSPECT


class CardHealth:
    def __init__(self, node_name: str) -> None:
        self._node_name = node_name
        self._cards: dict[str, _FailingCard] = {}  # those that have failed their last launch, by UUID

    def failed(self, uuid: str, index: int, job_id: int, attempt: int, error: str) -> None:
        card = self._cards.setdefault(uuid, _FailingCard(index))
        card.failures.append(_FailedLaunch(job_id, attempt))
        card.error, card.failed_at = error, time.time()

    def started_up(self, uuid: str, since: float) -> None:
        """Clear a card on which an attempt has started up, unless that attempt began before the card's last error."""
        if uuid in self._cards and since > self._cards[uuid].failed_at:
            del self._cards[uuid]

    def reopen(self, index: int) -> None:
        self._cards = {uuid: card for uuid, card in self._cards.items() if card.index != index}

    def close_if_jobs_ran_elsewhere(self, store: Store) -> None:
        """Close a suspect card if a job that failed on it has started up elsewhere.

        A job that has failed elsewhere too no longer counts against the card.
        """
        self._cards = {uuid: card for uuid, card in self._cards.items() if time.time() - card.failed_at < CLOSED_S}
        for card in [card for card in self._cards.values() if card.suspect]:
            now = batches.redis_time(store)
            found = {job.id: job for job in jobs.read(store, [failure.job_id for failure in card.failures])}
            known = [(failure, found[failure.job_id]) for failure in card.failures if failure.job_id in found]
            card.closed = any(job.attempt > failure.attempt and _has_started_up(job, now) for failure, job in known)
            card.failures = [failure for failure, job in known if job.state not in ENDED_STATES]
            if card.closed:
                log.warning("GPU %d is closed for an hour, since it fails launches: %s", card.index, card.error)

    def with_health(self, gpu: Gpu) -> Gpu:
        """Return the GPU as the cluster should see it."""
        if gpu.problem or not (card := self._cards.get(gpu.uuid)):
            return gpu
        if card.closed:
            cure = f"it is tried again in an hour, or after `gpuqueue resume {self._node_name}:{gpu.index}`"
            return replace(gpu, problem=f"it fails launches ({card.error}); {cure}")
        if card.suspect:
            problem = f"its last launches failed ({card.error}), and are being tried elsewhere"
            return replace(gpu, problem=problem, suspect=True)
        return gpu


def _has_started_up(job: Record, now: float) -> bool:
    until = now if job.state == JobState.RUNNING else job.finished_at
    return job.state == JobState.SUCCEEDED or bool(until and job.started_at and until - job.started_at > LAUNCH_S)
