"""What the next job of a queue needs."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpuqueue.model import Request
from gpuqueue.scheduling.snapshot import Waiting

PROBE_PATIENCE_S = 600  # then a probe takes the most there is
PATIENCE_S = 1800  # then a job shares full compute, and the front job has a GPU drained


class Manner(NamedTuple):
    """On what terms a job shares a GPU, its MiB aside. Many queues have one manner, so each GPU is judged once."""

    whole: bool
    jobs_per_gpu: int | None
    unproven_for: str | None  # its user, while its estimate is provisional
    probed_elsewhere: bool
    minds_busy: bool
    wants_half: bool


@dataclass(frozen=True, eq=False)
class Need:
    """A queue's request and its kind's estimate, put together."""

    waiting: Waiting
    mib: int | None  # to reserve; None takes all the room
    least_mib: int  # an empty card of this size will do
    source: str | None
    provisional: bool
    choices: int  # GPUs in the cluster that could hold it
    choosy: bool  # others would do, but are too small

    @property
    def request(self) -> Request:
        return self.waiting.queue.request

    @property
    def whole(self) -> bool:
        return self.request.whole or self.request.alone

    @property
    def probes(self) -> bool:
        return self.mib is None and bool(self.waiting.queue.kind)

    @property
    def overdue(self) -> bool:
        return self.waiting.waited_s >= PATIENCE_S

    @property
    def wants_half(self) -> bool:
        return self.mib is None and self.waiting.waited_s < PROBE_PATIENCE_S

    def manner(self, probing: Collection[str]) -> Manner:
        request = self.request
        return Manner(
            self.whole,
            request.jobs_per_gpu,
            request.user if self.provisional else None,
            self.probes and self.waiting.queue.kind in probing,
            request.jobs_per_gpu is None and not self.overdue,
            self.wants_half,
        )


def need_of(waiting: Waiting, largest_mib: int, sizes: Sequence[int]) -> Need:
    """No margin or doubling may ask for more than the largest card. `sizes` are all the cards', smallest first."""
    request, estimate = waiting.queue.request, waiting.estimate
    source: str | None
    if request.mem_mib is not None:
        mib: int | None = request.mem_mib
        least_mib = min(request.mem_mib, largest_mib) if request.raised else request.mem_mib
        source, provisional = "oom" if request.raised else "declared", False
    elif (mib := estimate.mib) is None:
        least_mib, source, provisional = min(estimate.floor_mib, largest_mib), None, True
    else:
        provisional = estimate.provisional
        source = "oom" if mib == estimate.floor_mib else "probe" if estimate.batch == waiting.queue.batch else "history"
        least_mib = max(estimate.peak_mib, min(mib if provisional else estimate.floor_mib, largest_mib))
    too_small = bisect_left(sizes, max(least_mib, request.larger_than_mib + 1))
    return Need(waiting, mib, least_mib, source, provisional, len(sizes) - too_small, too_small > 0)
