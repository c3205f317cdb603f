"""Works out what the next job of a queue needs."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from gpuqueue.memory.estimates import Estimate
from gpuqueue.model.gpus import Gpu, box_mib
from gpuqueue.model.jobs import Request
from gpuqueue.scheduling.snapshot import Waiting

PROBE_PATIENCE_S = 600  # after this wait, a probe takes the most room there is
PATIENCE_S = 1800  # after this wait, a job shares full compute, and the front job has a GPU kept for it


class Manner(NamedTuple):
    """The terms on which a job shares a GPU, its size aside. Queues with equal terms share one check of each GPU."""

    whole: bool
    jobs_per_gpu: int | None
    unproven_for: str | None  # its user, if its estimate is provisional on some model of card
    proven_on: frozenset[str]  # the models on which it is not
    probed_elsewhere: bool
    minds_busy: bool
    wants_half: bool


@dataclass(frozen=True, eq=False)
class Need:
    """What the next job of a queue needs, worked out from its request and its kind's estimate."""

    waiting: Waiting
    mib: int | None  # the MiB to reserve; None takes all the room
    least_mib: int  # an empty card of this size will do
    source: str | None
    provisional: bool
    choices: int  # how many GPUs in the cluster could hold it
    choosy: bool  # other GPUs would do, but are too small
    peak_mib: int = 0  # what its kind has been seen to hold
    barred: frozenset[str] = frozenset()  # models of card for which its program has no kernels
    card_mib: int = 0  # the mean size of the cards that it may use
    _by_card: dict[tuple[str, int | None], "Need"] = field(default_factory=dict, init=False)

    def on(self, gpu: Gpu) -> "Need":
        """Return the need with its figures for this model and size of card."""
        if (card := (gpu.name, gpu.total_mib)) not in self._by_card:
            self._by_card[card] = self._for_card(gpu.name, gpu.total_mib or 0)
        return self._by_card[card]

    def _for_card(self, model: str, total_mib: int) -> "Need":
        if self.request.mem_mib is not None:
            return replace(self, least_mib=total_mib) if total_mib < self.least_mib <= box_mib(total_mib) else self
        if self.takes_share:
            mib = int(self.waiting.estimate.card_share * total_mib)
            return replace(self, mib=mib, peak_mib=mib)
        if not self.waiting.estimate.by_model:
            return self
        there = self.waiting.estimate.on(model)
        least_mib = there.peak_mib if self.least_mib == self.peak_mib else max(there.peak_mib, self.least_mib)
        return replace(self, mib=there.mib, least_mib=least_mib, provisional=there.provisional, peak_mib=there.peak_mib)

    @cached_property
    def smallest_mib(self) -> int:
        """Return the least that it reserves on any card that it shares."""
        estimate = self.waiting.estimate
        figures = [estimate.on(found.model).mib for found in estimate.by_model if self.request.mem_mib is None]
        return min(filter(None, (self.mib, *figures)), default=1)

    @property
    def gpu_fraction(self) -> float:
        """Return how much of a typical GPU it takes: of its memory or of its compute, whichever is more."""
        if self.whole or self.mib is None or not self.card_mib:
            return 1
        return max(self.mib / self.card_mib, (self.waiting.estimate.util or 0) / 100)

    @property
    def takes_share(self) -> bool:
        """Return whether it seems to take a share of whatever card it is on."""
        return _takes_share(self.waiting)

    @property
    def request(self) -> Request:
        return self.waiting.queue.request

    @property
    def whole(self) -> bool:
        return self.request.whole or self.request.alone or self.takes_share

    @property
    def probes(self) -> bool:
        return self.mib is None and bool(self.waiting.queue.kind)

    @property
    def family(self) -> str:
        """Return the name of the kinds that may learn from it, if it is a probe."""
        return self.waiting.family if self.probes else ""

    @property
    def overdue(self) -> bool:
        return self.waiting.waited_s >= PATIENCE_S

    @property
    def wants_half(self) -> bool:
        return self.mib is None and self.waiting.waited_s < PROBE_PATIENCE_S

    def manner(self, probing: Collection[str]) -> Manner:
        request = self.request
        by_model = self.waiting.estimate.by_model if request.mem_mib is None else ()
        return Manner(
            self.whole,
            request.jobs_per_gpu,
            request.user if self.provisional or by_model else None,
            frozenset(found.model for found in by_model),
            self.probes and self.waiting.queue.kind in probing,
            request.jobs_per_gpu is None and not self.overdue and not self.waiting.estimate.no_gpu,
            self.wants_half,
        )


def _takes_share(waiting: Waiting) -> bool:
    """Return whether the job is placed as one that takes a share of any card.

    A peak can match a share by chance, so a job that may not be restarted is not tried on a smaller card.
    """
    return bool(waiting.estimate.card_share) and waiting.queue.request.mem_mib is None and not waiting.queue.once


def need_of(waiting: Waiting, largest_mib: int, sizes: Sequence[int], barred: frozenset[str] = frozenset()) -> Need:
    """Work out a queue's need, which no margin or doubling may take past the largest card.

    `sizes` are those of all the cards that it may use, smallest first.
    """
    request, estimate = waiting.queue.request, waiting.estimate
    # A job is measured rather than shut out by a guess, or failed by one.
    if estimate.inference and (waiting.queue.once or (estimate.mib or 0) > largest_mib > 0):
        estimate = Estimate(no_kernels_for=estimate.no_kernels_for)
        waiting = replace(waiting, estimate=estimate)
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
        source = estimate.inference or source
        least_mib = max(estimate.peak_mib, min(mib if provisional else estimate.floor_mib, largest_mib))
        if _takes_share(waiting):
            least_mib = min(estimate.too_small_mib + 1, largest_mib)
    as_seen = box_mib if request.mem_mib is not None else None
    too_small = max(bisect_left(sizes, least_mib, key=as_seen), bisect_right(sizes, request.larger_than_mib))
    choices, card_mib = len(sizes) - too_small, sum(sizes) // max(1, len(sizes))
    return Need(
        waiting, mib, least_mib, source, provisional, choices, too_small > 0, estimate.peak_mib, barred, card_mib
    )
