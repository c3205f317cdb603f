"""Closes a card that fails launches. NVML may call it healthy, and it would fail a whole queue in minutes.

Jobs that die of a CUDA error at start-up go to other cards, and are this card's witnesses. After three in a row it is
suspect, and takes no ordinary job until they show whose fault it was.
"""

import logging
import time
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpuqueue.attempts.outcomes import LAUNCH_S
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.states import ENDED_STATES
from gpuqueue.store import batches, jobs
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Record

WITNESSES = 3
CLOSED_S = 3600

log = logging.getLogger("gpuqueue.worker")


class _Witness(NamedTuple):
    job_id: int
    attempt: int  # the number of the attempt that failed here


@dataclass
class _FailingCard:
    index: int
    error: str = ""
    failed_at: float = 0
    witnesses: list[_Witness] = field(default_factory=list)
    closed: bool = False

    @property
    def suspect(self) -> bool:
        return not self.closed and len(self.witnesses) >= WITNESSES


class CardHealth:
    def __init__(self, node_name: str) -> None:
        self._node_name = node_name
        self._cards: dict[str, _FailingCard] = {}  # those that have failed their last launch, by UUID

    def failed(self, uuid: str, index: int, job_id: int, attempt: int, error: str) -> None:
        card = self._cards.setdefault(uuid, _FailingCard(index))
        card.witnesses.append(_Witness(job_id, attempt))
        card.error, card.failed_at = error, time.time()

    def started_up(self, uuid: str, since: float) -> None:
        """Clear a card on which an attempt has started up, unless that attempt began before the card's last error."""
        if uuid in self._cards and since > self._cards[uuid].failed_at:
            del self._cards[uuid]

    def reopen(self, index: int) -> None:
        self._cards = {uuid: card for uuid, card in self._cards.items() if card.index != index}

    def hear_witnesses(self, store: Store) -> None:
        """Close a suspect card if a job that failed on it has started up elsewhere.

        One that failed there too is dropped.
        """
        self._cards = {uuid: card for uuid, card in self._cards.items() if time.time() - card.failed_at < CLOSED_S}
        for card in [card for card in self._cards.values() if card.suspect]:
            now = batches.redis_time(store)
            found = {job.id: job for job in jobs.read(store, [witness.job_id for witness in card.witnesses])}
            known = [(witness, found[witness.job_id]) for witness in card.witnesses if witness.job_id in found]
            card.closed = any(job.attempt > witness.attempt and _has_started_up(job, now) for witness, job in known)
            card.witnesses = [witness for witness, job in known if job.state not in ENDED_STATES]
            if card.closed:
                log.warning("GPU %d is closed for an hour, since it fails launches: %s", card.index, card.error)

    def judged(self, gpu: Gpu) -> Gpu:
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
    until = now if job.state == "running" else job.finished_at
    return job.state == "succeeded" or bool(until and job.started_at and until - job.started_at > LAUNCH_S)
