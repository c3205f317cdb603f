"""Works out how much GPU memory the next job of a queue needs, and on what conditions it shares a GPU."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from gpuqueue.memory.estimates import Estimate
from gpuqueue.model.gpus import Gpu, box_mib
from gpuqueue.model.jobs import Request
from gpuqueue.scheduling.snapshot import Waiting

HALF_FREE_WAIT_S = 600  # a probe waits this long for half a card, and then takes the most room there is
STARVATION_S = 1800  # after this wait, a job may join a busy GPU, and a user's front job gets a reservation
IDLE_SERVICE_STARVATION_S = 10  # the same for a job whose service holds a GPU for nothing meanwhile


class SharingRules(NamedTuple):
    """The conditions, apart from memory, under which a job may share a GPU.

    Many queues have equal rules, so the board checks each GPU once for all of them.
    """

    whole: bool  # it shares with nothing
    jobs_per_gpu: int | None
    provisional_user: str | None  # its user, if its estimate is provisional on some GPU model
    measured_models: frozenset[str]  # the GPU models on which its estimate is not provisional
    waits_for_probe: bool  # a running probe is measuring its kind, so it takes only an idle GPU
    avoids_busy_gpus: bool
    needs_half_free: bool


@dataclass(frozen=True, eq=False)
class Need:
    """The GPU memory that the next job of a queue needs, worked out from its request and its kind's estimate."""

    waiting: Waiting
    mib: int | None  # the memory to reserve on each GPU; None if that is unknown, and it takes all the room
    min_card_mib: int  # the smallest card that could hold it when empty
    source: str | None  # where `mib` comes from: "declared", "probe", "history", "oom" or an inference
    provisional: bool  # the job may yet grow beyond `mib`
    eligible_gpus: int  # how many GPUs in the cluster could hold it
    needs_large_gpu: bool  # some GPUs that it could otherwise use are too small
    peak_mib: int = 0  # the most that its kind has been seen to use
    excluded_models: frozenset[str] = frozenset()  # GPU models for which its program has no kernels
    mean_card_mib: int = 0  # the mean size of the cards that it may use
    largest_mib: int = 0  # the size of the largest of them
    _by_card: dict[tuple[str, int | None], "Need"] = field(default_factory=dict, init=False)

    def on(self, gpu: Gpu) -> "Need":
        """Return this need, adjusted to the model and size of the GPU."""
        if (card := (gpu.name, gpu.total_mib)) not in self._by_card:
            self._by_card[card] = self._for_card(gpu.name, gpu.total_mib or 0)
        return self._by_card[card]

    def _for_card(self, model: str, total_mib: int) -> "Need":
        if self.request.mem_mib is not None:
            fits_nominal_size = total_mib < self.min_card_mib <= box_mib(total_mib)
            return replace(self, min_card_mib=total_mib) if fits_nominal_size else self
        if self.scales_with_card:
            mib = int(self.waiting.estimate.card_share * total_mib)
            return replace(self, mib=mib, peak_mib=mib)
        if fraction := _taken_fraction(self.waiting):
            on_card = self.waiting.estimate.on_card(model, total_mib, fraction)
            mib = min(on_card.mib or 0, total_mib)
            return replace(self, mib=mib, provisional=on_card.provisional, peak_mib=on_card.peak_mib)
        if not self.waiting.estimate.by_model:
            return self
        on_model = self.waiting.estimate.on(model)
        min_card_mib = on_model.peak_mib
        if self.min_card_mib != self.peak_mib:  # something other than the peak has set it, and that still holds
            min_card_mib = max(min_card_mib, self.min_card_mib)
        return replace(
            self,
            mib=on_model.mib,
            min_card_mib=min_card_mib,
            provisional=on_model.provisional,
            peak_mib=on_model.peak_mib,
        )

    @property
    def shown_mib(self) -> int | None:
        """Return the memory that the job is shown to wait for. A margin or a raise ends at the size of a card."""
        if self.mib is None or not self.min_card_mib <= self.largest_mib < self.mib or self.source == "declared":
            return self.mib
        return self.largest_mib or self.mib

    @cached_property
    def smallest_mib(self) -> int:
        """Return a lower bound on the memory that the job reserves on any shared GPU."""
        if _taken_fraction(self.waiting):
            return 1  # it depends on the card
        estimate = self.waiting.estimate
        per_model_mib = [estimate.on(found.model).mib for found in estimate.by_model if self.request.mem_mib is None]
        return min(filter(None, (self.mib, *per_model_mib)), default=1)

    @property
    def gpu_fraction(self) -> float:
        """Return the fraction of an average GPU that the job uses: of memory or of compute, whichever is more."""
        if self.whole or self.mib is None or not self.mean_card_mib:
            return 1
        of_memory = _taken_fraction(self.waiting) or self.mib / self.mean_card_mib
        return max(of_memory, (self.waiting.estimate.util or 0) / 100)

    @property
    def scales_with_card(self) -> bool:
        """Return whether the job seems to allocate a fixed fraction of any card, as JAX and vLLM do."""
        return _scales_with_card(self.waiting)

    @property
    def request(self) -> Request:
        return self.waiting.queue.request

    @property
    def width(self) -> int:
        """Return the number of its GPUs, on all its nodes."""
        return self.request.gpus * self.request.ranks

    @property
    def whole(self) -> bool:
        """Return whether the job needs each of its GPUs to itself."""
        return self.request.whole or self.request.alone or self.scales_with_card

    @property
    def is_probe(self) -> bool:
        """Return whether the job runs to measure the memory of its kind, which has no estimate yet."""
        return self.mib is None and bool(self.waiting.queue.kind)

    @property
    def family(self) -> str:
        """Return the family of kinds that may get an estimate from this job, or "" if it is not a probe."""
        return self.waiting.family if self.is_probe else ""

    @property
    def is_starving(self) -> bool:
        return self.waiting.waited_s >= (IDLE_SERVICE_STARVATION_S if self.waiting.keeps_service_idle else STARVATION_S)

    @property
    def needs_half_free(self) -> bool:
        """Return whether the job's memory is unknown, and it still waits for a GPU that is half free."""
        return self.mib is None and self.waiting.waited_s < HALF_FREE_WAIT_S and not self.is_starving

    def sharing_rules(self, kinds_in_probe: Collection[str]) -> SharingRules:
        """Return the conditions under which the job shares a GPU, given the kinds that are being measured."""
        request = self.request
        by_model = self.waiting.estimate.by_model if request.mem_mib is None else ()
        return SharingRules(
            whole=self.whole,
            jobs_per_gpu=request.jobs_per_gpu,
            provisional_user=request.user if self.provisional or by_model else None,
            measured_models=frozenset(found.model for found in by_model),
            waits_for_probe=self.is_probe and self.waiting.queue.kind in kinds_in_probe,
            avoids_busy_gpus=request.jobs_per_gpu is None and not self.is_starving and not self.waiting.estimate.no_gpu,
            needs_half_free=self.needs_half_free,
        )


def _scales_with_card(waiting: Waiting) -> bool:
    """Return whether to place the job as one that allocates a fixed fraction of any card.

    A peak can match such a fraction by chance, so a job that may not be retried is not risked on a smaller card.
    """
    return bool(waiting.estimate.card_share) and waiting.queue.request.mem_mib is None and not waiting.queue.once


def _taken_fraction(waiting: Waiting) -> float:
    """Return the fraction of any card that the job's settings name, if its kind was seen to take it, or else 0."""
    fraction = waiting.queue.card_fraction
    return fraction if waiting.estimate.takes(fraction) else 0


def _estimate_source(estimate: Estimate, batch: int) -> str:
    if estimate.inference:
        return estimate.inference
    if estimate.mib == estimate.floor_mib:
        return "oom"
    return "probe" if estimate.batch == batch else "history"


def need_of(
    waiting: Waiting, largest_mib: int, sizes: Sequence[int], excluded_models: frozenset[str] = frozenset()
) -> Need:
    """Return the need of a queue's next job.

    `sizes` are those of all the cards that it may use, smallest first. A safety margin or a raise after running out of
    memory never makes it need a card larger than `largest_mib`.
    """
    request, estimate = waiting.queue.request, waiting.estimate
    # An inferred estimate is dropped for a probe if it fits no card, or if the job could not be retried were it wrong.
    if estimate.inference and (waiting.queue.once or (estimate.mib or 0) > largest_mib > 0):
        estimate = Estimate(no_kernels_for=estimate.no_kernels_for)
        waiting = replace(waiting, estimate=estimate)
    source: str | None
    if request.mem_mib is not None:
        mib: int | None = request.mem_mib
        min_card_mib = min(request.mem_mib, largest_mib) if request.raised else request.mem_mib
        source, provisional = "oom" if request.raised else "declared", False
    elif (mib := estimate.mib) is None:
        min_card_mib, source, provisional = min(estimate.floor_mib, largest_mib), None, True
    else:
        provisional = estimate.provisional
        source = _estimate_source(estimate, waiting.queue.batch)
        min_card_mib = max(estimate.peak_mib, min(mib if provisional else estimate.floor_mib, largest_mib))
        if _scales_with_card(waiting):
            min_card_mib = min(estimate.too_small_mib + 1, largest_mib)
        elif estimate.fullest and _taken_fraction(waiting):
            # What it took of a large card does not rule out a small one that it has run on.
            has_run_on_mib = max(estimate.fullest.card_mib, estimate.floor_mib)
            min_card_mib = min(max(min(min_card_mib, has_run_on_mib), estimate.too_small_mib + 1), largest_mib)
    # Users declare memory by a card's nominal size, which is a little more than the driver reports.
    nominal_mib = box_mib if request.mem_mib is not None else None
    too_small = max(bisect_left(sizes, min_card_mib, key=nominal_mib), bisect_right(sizes, request.larger_than_mib))
    return Need(
        waiting=waiting,
        mib=mib,
        min_card_mib=min_card_mib,
        source=source,
        provisional=provisional,
        eligible_gpus=len(sizes) - too_small,
        needs_large_gpu=too_small > 0,
        peak_mib=estimate.peak_mib,
        excluded_models=excluded_models,
        mean_card_mib=sum(sizes) // max(1, len(sizes)),
        largest_mib=largest_mib,
    )
