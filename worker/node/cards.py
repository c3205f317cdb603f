"""Closes a card that fails launches. NVML may call it healthy, and it would fail a whole queue in minutes.

After three CUDA errors at start-up in a row a card is suspect, and takes no ordinary job until it is known whether the
card or the jobs were at fault. Jobs that are tried on other cards show that themselves. For those that are not, jobs
like them do, and the card is tried again after a pause.
"""

import logging
import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpuqueue.attempts.live import LiveAttempt
from gpuqueue.attempts.outcomes import LAUNCH_S
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.states import ENDED_STATES, JobState
from gpuqueue.model.units import format_duration
from gpuqueue.store import batches, jobs
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Record

FAILURES_TO_SUSPECT = 3
FIRST_PAUSE_S, LONGEST_PAUSE_S = 30, 600
CLOSED_S = 3600

log = logging.getLogger("gpuqueue.worker")


class _FailedLaunch(NamedTuple):
    job_id: int
    attempt: int  # the number of the attempt that failed here
    batch: int
    kind: str
    had_one_card: bool  # of several cards, there is no telling which it was

    def is_like(self, attempt: LiveAttempt) -> bool:
        return attempt.queue.batch == self.batch or bool(self.kind and attempt.spec.kind == self.kind)


@dataclass
class _FailingCard:
    index: int
    error: str = ""
    failed_at: float = 0
    moved: list[_FailedLaunch] = field(default_factory=list)  # those whose jobs are tried on other cards
    unmoved: list[_FailedLaunch] = field(default_factory=list)
    closed: bool = False

    @property
    def pause_s(self) -> float:
        """Return how long it is suspect after its last failure. Each further job that it costs doubles that."""
        if not self.unmoved or len(self.moved) + len(self.unmoved) < FAILURES_TO_SUSPECT:
            return 0
        return min(LONGEST_PAUSE_S, FIRST_PAUSE_S << max(0, len(self.unmoved) - FAILURES_TO_SUSPECT))

    @property
    def awaits_moved_jobs(self) -> bool:
        return len(self.moved) >= FAILURES_TO_SUSPECT

    @property
    def suspect(self) -> bool:
        return not self.closed and (self.awaits_moved_jobs or time.time() < self.failed_at + self.pause_s)

    def close(self) -> None:
        self.closed = True
        log.warning("GPU %d is closed for an hour, since it fails launches: %s", self.index, self.error)


class CardHealth:
    def __init__(self, node_name: str) -> None:
        self._node_name = node_name
        self._cards: dict[str, _FailingCard] = {}  # those that have failed their last launch, by UUID

    def failed(self, attempt: LiveAttempt, error: str, is_moved: bool) -> None:
        """Count a CUDA error at start-up against the attempt's cards. `is_moved` says that its job goes to others."""
        place = attempt.placement
        failure = _FailedLaunch(
            attempt.job_id, attempt.attempt, attempt.queue.batch, attempt.spec.kind, len(place.uuids) == 1
        )
        if not (failure.had_one_card if is_moved else attempt.tally.card_errors == 0):
            return  # the job itself finds good cards, or has failed on other cards too
        for uuid, index in zip(place.uuids, place.devices, strict=True):
            card = self._cards.setdefault(uuid, _FailingCard(index))
            (card.moved if is_moved else card.unmoved).append(failure)
            card.error, card.failed_at = error, time.time()

    def started_up(self, attempt: LiveAttempt) -> None:
        """Clear the cards on which an attempt has started up, and close suspect ones that failed jobs like it."""
        for uuid, card in list(self._cards.items()):
            if uuid in attempt.placement.uuids:
                if attempt.claim.since > card.failed_at:
                    del self._cards[uuid]
            elif card.suspect and any(one.had_one_card and one.is_like(attempt) for one in card.unmoved):
                card.close()

    def reopen(self, index: int) -> None:
        self._cards = {uuid: card for uuid, card in self._cards.items() if card.index != index}

    def excuse_all(self) -> None:
        """Forget the failures of the cards that are not closed, since the driver has turned out to be at fault."""
        self._cards = {uuid: card for uuid, card in self._cards.items() if card.closed}

    def excuse_if_all_fail(self, gpus: Collection[Gpu]) -> None:
        """End the pauses if all of a node's several cards fail, since the jobs are then the likelier cause."""
        uuids = [gpu.uuid for gpu in gpus if not gpu.problem]
        if len(uuids) > 1 and all(uuid in self._cards for uuid in uuids):
            for card in self._cards.values():
                card.unmoved.clear()

    def close_if_jobs_ran_elsewhere(self, store: Store) -> None:
        """Close a suspect card if a job that failed on it has started up elsewhere.

        A job that has failed elsewhere too no longer counts against the card.
        """
        self._cards = {uuid: card for uuid, card in self._cards.items() if time.time() - card.failed_at < CLOSED_S}
        for card in [card for card in self._cards.values() if card.suspect and card.moved]:
            now = batches.redis_time(store)
            found = {job.id: job for job in jobs.read(store, [failure.job_id for failure in card.moved])}
            known = [(failure, found[failure.job_id]) for failure in card.moved if failure.job_id in found]
            card.moved = [failure for failure, job in known if job.state not in ENDED_STATES]
            if any(job.attempt > failure.attempt and _has_started_up(job, now) for failure, job in known):
                card.close()

    def with_health(self, gpu: Gpu) -> Gpu:
        """Return the GPU as the cluster should see it."""
        if gpu.problem or not (card := self._cards.get(gpu.uuid)):
            return gpu
        resume = f"or after `gpuqueue resume {self._node_name}:{gpu.index}`"
        if card.closed:
            return replace(gpu, problem=f"it fails launches ({card.error}); it is tried again in an hour, {resume}")
        if card.awaits_moved_jobs:
            problem = f"its last launches failed ({card.error}), and are being tried elsewhere"
            return replace(gpu, problem=problem, suspect=True)
        if card.suspect:
            again = f"it is tried again after {format_duration(card.pause_s)}, {resume}"
            return replace(gpu, problem=f"its last launches failed ({card.error}); {again}", suspect=True)
        return gpu


def _has_started_up(job: Record, now: float) -> bool:
    until = now if job.state == JobState.RUNNING else job.finished_at
    return job.state == JobState.SUCCEEDED or bool(until and job.started_at and until - job.started_at > LAUNCH_S)
