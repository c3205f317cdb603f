"""Closes a card that fails launches. NVML may call it healthy, and it would fail a whole queue in minutes.

After three CUDA errors at start-up in a row a card is suspect, until it is known whether the card or the jobs were at
fault. Jobs that are tried on other cards show that themselves, and it takes no ordinary job meanwhile. Where they are
not, it pauses only for jobs like them, so that another program can clear it, and for all once several have failed.
"""

import itertools
import logging
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpuqueue.attempts.live import LiveAttempt
from gpuqueue.attempts.outcomes import LAUNCH_S
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.states import ENDED_STATES, JobState
from gpuqueue.model.units import format_duration
from gpuqueue.scheduling.fit import likeness_keys
from gpuqueue.store import batches, jobs
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Record

FAILURES_TO_SUSPECT = 3
FIRST_PAUSE_S, LONGEST_PAUSE_S = 30, 600
MAX_PAUSES = 5  # for one user's jobs that have no other card; each is twice the last, which comes to a quarter hour
BLAMED_S = 600  # how long such jobs pause no card, once another program has started up where they failed
CLOSED_S = 3600
MAX_KEPT = 200  # the failures that are kept of a card, since each heartbeat goes through them
ALL_JOBS = ""  # in place of a key of `likeness_keys`

log = logging.getLogger("gpuqueue.worker")


class _FailedLaunch(NamedTuple):
    job_id: int
    attempt: int  # the number of the attempt that failed here
    user: str
    kind: str
    keys: frozenset[str]  # jobs that share one of these are alike
    began_at: float
    failed_at: float
    had_one_card: bool  # of several cards, there is no telling which it was
    has_other_card: bool  # one that could take jobs like it, and has not paused for them


def _pause_s(failures: Sequence[_FailedLaunch]) -> float:
    """Return the pause after the last of these failures, of which the first has made the card suspect.

    Each failed try doubles it. Jobs that started together are one try.
    """
    tries = sum(later.began_at >= earlier.failed_at for earlier, later in itertools.pairwise(failures))
    if tries >= MAX_PAUSES and not failures[-1].has_other_card and len({one.user for one in failures}) == 1:
        return 0  # nothing else will settle it, and a program with a bug must be allowed to fail
    return min(LONGEST_PAUSE_S, FIRST_PAUSE_S << tries)


@dataclass
class _FailingCard:
    index: int
    error: str = ""
    failed_at: float = 0
    moved: list[_FailedLaunch] = field(default_factory=list)  # those whose jobs are tried on other cards
    unmoved: list[_FailedLaunch] = field(default_factory=list)
    closed: bool = False

    @property
    def pauses_s(self) -> dict[str, float]:
        """Return the length of each pause that holds now, by the key of the jobs that it holds for."""
        by_key: dict[str, list[_FailedLaunch]] = {}
        programs = 0  # the failures that were like no earlier one
        for failure in self.unmoved:
            programs += failure.keys.isdisjoint(by_key)
            for key in failure.keys:
                by_key.setdefault(key, []).append(failure)
            if programs >= FAILURES_TO_SUSPECT:
                by_key.setdefault(ALL_JOBS, []).append(failure)
        found = {}
        for key, failures in by_key.items():
            counted = failures if key == ALL_JOBS else failures[FAILURES_TO_SUSPECT - 1 :]
            if counted and time.time() < counted[-1].failed_at + (pause_s := _pause_s(counted)):
                found[key] = pause_s
        return found

    @property
    def awaits_moved_jobs(self) -> bool:
        return len(self.moved) >= FAILURES_TO_SUSPECT

    @property
    def suspect(self) -> bool:
        return not self.closed and (self.awaits_moved_jobs or bool(self.pauses_s))

    def has_failed_kind(self, kind: str) -> bool:
        """Return whether a job of this kind has failed on this card alone, and was not moved."""
        return bool(kind) and any(one.had_one_card and one.kind == kind for one in self.unmoved)

    def close(self) -> None:
        self.closed = True
        log.warning("GPU %d is closed for an hour, since it fails launches: %s", self.index, self.error)


class CardHealth:
    def __init__(self, node_name: str) -> None:
        self._node_name = node_name
        self._cards: dict[str, _FailingCard] = {}  # those that have failed their last launch, by UUID
        self._blamed_at: dict[str, float] = {}  # by key, the last failure of jobs that failed on a sound card

    def failed(self, attempt: LiveAttempt, error: str, is_moved: bool, has_other_card: bool) -> None:
        """Count a CUDA error at start-up against the attempt's cards. `is_moved` says that its job goes to others."""
        place, now = attempt.placement, time.time()
        failure = _FailedLaunch(
            job_id=attempt.job_id,
            attempt=attempt.attempt,
            user=attempt.claim.user,
            kind=attempt.spec.kind,
            keys=_keys(attempt),
            began_at=attempt.claim.since,
            failed_at=now,
            had_one_card=len(place.uuids) == 1,
            has_other_card=has_other_card,
        )
        if not (failure.had_one_card if is_moved else attempt.tally.card_errors == 0):
            return  # the job itself finds good cards, or has failed on other cards too
        self._blamed_at = {key: at for key, at in self._blamed_at.items() if now - at < BLAMED_S}
        if not (is_moved or has_other_card or failure.keys.isdisjoint(self._blamed_at)):
            self._blamed_at |= dict.fromkeys(failure.keys, now)
            return
        for uuid, index in zip(place.uuids, place.devices, strict=True):
            card = self._cards.setdefault(uuid, _FailingCard(index))
            (card.moved if is_moved else card.unmoved).append(failure)
            card.error, card.failed_at = error, now
            del card.unmoved[:-MAX_KEPT]

    def started_up(self, attempt: LiveAttempt) -> None:
        """Clear the cards on which an attempt has started up, and close suspect ones that failed jobs of its kind."""
        for uuid, card in list(self._cards.items()):
            if uuid in attempt.placement.uuids:
                if attempt.claim.since > card.failed_at:
                    self._blamed_at |= dict.fromkeys(card.pauses_s.keys() - {ALL_JOBS, *_keys(attempt)}, time.time())
                    del self._cards[uuid]
            elif card.has_failed_kind(attempt.spec.kind) and card.suspect:
                card.close()

    def reopen(self, index: int) -> None:
        self._cards = {uuid: card for uuid, card in self._cards.items() if card.index != index}

    def reopen_all(self) -> None:
        self._cards.clear()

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
        if not (pauses_s := card.pauses_s):
            return gpu
        if ALL_JOBS in pauses_s:
            paused_for, again = [], f"it is tried again after {format_duration(pauses_s[ALL_JOBS])}"
        else:
            paused_for = sorted(pauses_s)
            again = f"it takes other jobs, and ones like those again after {format_duration(max(pauses_s.values()))}"
        problem = f"its last launches failed ({card.error}); {again}, {resume}"
        return replace(gpu, problem=problem, suspect=True, paused_for=tuple(paused_for))


def _keys(attempt: LiveAttempt) -> frozenset[str]:
    return likeness_keys(attempt.queue.batch, attempt.spec.kind)


def _has_started_up(job: Record, now: float) -> bool:
    until = now if job.state == JobState.RUNNING else job.finished_at
    ran_s = until - job.started_at if until and job.started_at and job.has_started else 0
    return job.state == JobState.SUCCEEDED or ran_s > LAUNCH_S
