"""Holds what is known about a kind of job, and updates that with what each attempt shows."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum

PROVISIONAL_MARGIN = 1.25  # validation may come much later than the probe
CONFIRMED_MARGIN = 1.05
RECENT_PEAKS = 3
NO_GPU_MIB = 64  # what a kind reserves that has never touched its GPU
# Shares of a card that programs take whatever its size: JAX's, and the usual settings of vLLM and SGLang.
CARD_SHARES = (0.75, 0.8, 0.85, 0.9, 0.92, 0.95)
SHARE_BELOW_MIB, SHARE_ABOVE_MIB = 480, 400  # a share may be of what the driver leaves, and a context may come on top
FILLED_SHARE = 0.8  # a job that holds less of the fraction that it was told to take treats that as a limit


class Inference(StrEnum):
    """How an estimate was inferred for a kind that has not been measured. The words are values of `mem_source`."""

    SIMILAR = "similar"
    BATCH_SIZE = "batch_size"
    NO_GPU = "no_gpu"


@dataclass(frozen=True)
class ModelPeaks:
    """The peaks of a kind's latest successes on one model of card."""

    model: str
    peaks_mib: tuple[int, ...]
    card_mib: int = 0  # the size of the latest one's card


@dataclass(frozen=True)
class CardPeak:
    """A peak, and the size of the card that it was on."""

    peak_mib: int
    card_mib: int

    @property
    def share(self) -> float:
        return self.peak_mib / self.card_mib


@dataclass(frozen=True)
class Estimate:
    peaks_mib: tuple[int, ...] = ()  # the peaks of the latest successes, on any card
    seen_mib: int = 0  # the most that an attempt has held and no success has borne out
    floor_mib: int = 0  # the least to reserve, because an attempt ran out of memory
    util: int | None = None
    seconds: float | None = None
    ram_mib: int = 0
    batch: int = 0  # the batch that probed it
    by_model: tuple[ModelPeaks, ...] = ()  # empty if it is not known on which models they were
    card_share: float = 0  # the share that it seems to take of whatever card it is on
    fullest: CardPeak | None = None  # the peak that was the largest share of its card
    too_small_mib: int = 0  # the largest card on which it was out of memory alone
    needs_spikes: bool = False  # it was out of memory in its first steps, so a short peak there is need
    no_kernels_for: tuple[str, ...] = ()  # the models of card for which its program has no kernels
    cores: float = 0
    spikes: bool = False  # it has taken much more than it needs, for a moment in its first steps
    no_gpu: bool = False  # it has succeeded without touching its GPU, and has never been seen to touch one
    inferred: Inference | None = None  # never stored: such an estimate is worked out each time from other kinds'

    @property
    def inference(self) -> Inference | None:
        return Inference.NO_GPU if self.no_gpu else self.inferred

    @property
    def peak_mib(self) -> int:
        return max((self.seen_mib, *self.peaks_mib))

    @property
    def provisional(self) -> bool:
        return not self.peaks_mib

    @property
    def mib(self) -> int | None:
        """Return the MiB to reserve, or None until an attempt has been measured."""
        if not self.peak_mib:
            return NO_GPU_MIB if self.no_gpu else None
        confirmed = max(self.peaks_mib, default=0) * CONFIRMED_MARGIN
        return math.ceil(max(confirmed, self.seen_mib * PROVISIONAL_MARGIN, self.floor_mib))

    def on(self, model: str) -> "Estimate":
        """Return the estimate for one model of card. Another model's peaks count only as provisional there."""
        if not self.by_model:
            return self
        if peaks_mib := self._peaks_on(model):
            return replace(self, peaks_mib=peaks_mib, by_model=())
        return replace(self, peaks_mib=(), seen_mib=self.peak_mib, by_model=())

    def takes(self, fraction: float) -> bool:
        """Return whether the kind has been seen to take this fraction of its card, which its settings name.

        A small card may be that full by chance, so successes that stay well below it on any model prove it a limit.
        """
        least_share = FILLED_SHARE * fraction
        if self.fullest is None or not self.fullest.share >= least_share > 0:
            return False
        return all(max(found.peaks_mib) >= least_share * found.card_mib for found in self.by_model)

    def on_card(self, model: str, card_mib: int, fraction: float) -> "Estimate":
        """Return the estimate for one card.

        Until it has succeeded on such a card, a kind that takes its `fraction` needs that, and what it held besides.
        """
        on_model = self.on(model)
        if not (self.fullest and self.takes(fraction)):
            return on_model
        besides_mib = max(0, self.fullest.peak_mib - fraction * self.fullest.card_mib)
        peak_mib = min(round(fraction * card_mib + besides_mib), card_mib)
        if on_model.provisional:
            return replace(on_model, seen_mib=peak_mib)
        if any((found.model, found.card_mib) == (model, card_mib) for found in self.by_model):
            # What was seen above that peak was on a larger card.
            return on_model if on_model.seen_mib <= peak_mib else replace(on_model, seen_mib=0)
        return replace(on_model, peaks_mib=(peak_mib,), seen_mib=0)

    def _peaks_on(self, model: str) -> tuple[int, ...]:
        return next((found.peaks_mib for found in self.by_model if found.model == model), ())

    def with_peak(self, model: str, peak_mib: int, card_mib: int = 0) -> "Estimate":
        """Return the estimate with one more success on that model."""
        own = ModelPeaks(model, (*self._peaks_on(model), peak_mib)[-RECENT_PEAKS:], card_mib)
        by_model = (*(found for found in self.by_model if found.model != model), own) if model else self.by_model
        return replace(self, peaks_mib=(*self.peaks_mib, peak_mib)[-RECENT_PEAKS:], by_model=by_model)


@dataclass(frozen=True)
class Measurement:
    """What one attempt has shown."""

    batch: int
    peak_mib: int
    given_mib: int  # the reservation that it started with
    util: int | None = None
    ram_mib: int = 0
    model: str = ""
    card_mib: int = 0
    cores: float = 0
    spiked: bool = False

    @property
    def card_share(self) -> float:
        """Return the usual share of its card that the peak matches, or 0."""
        excess = {share: self.peak_mib - share * self.card_mib for share in CARD_SHARES if self.card_mib}
        return max((share for share, mib in excess.items() if -SHARE_BELOW_MIB <= mib <= SHARE_ABOVE_MIB), default=0)


def _with_load(known: Estimate, found: Measurement) -> Estimate:
    """Return the estimate with a measurement's compute, cores and host memory.

    One peak that is no usual share of its card proves that the kind takes no such share.
    """
    peaks = [known.fullest, CardPeak(found.peak_mib, found.card_mib) if found.card_mib else None]
    return replace(
        known,
        fullest=max(filter(None, peaks), key=lambda peak: peak.share, default=None),
        util=known.util if found.util is None else found.util,
        cores=found.cores or known.cores,
        spikes=known.spikes or found.spiked,
        ram_mib=found.ram_mib or known.ram_mib,
        batch=known.batch if known.peak_mib else found.batch,
        card_share=found.card_share if known.card_share or not known.peak_mib else 0,
    )


def _using_gpu(known: Estimate) -> Estimate:
    """Return the estimate without what it learnt from jobs that never used a GPU, which may have had nothing to do."""
    return Estimate(no_kernels_for=known.no_kernels_for) if known.no_gpu else known


def _mean_s(known: Estimate, seconds: float) -> float:
    return round(seconds if known.seconds is None else (known.seconds + seconds) / 2, 1)


def after_sighting(known: Estimate, found: Measurement) -> Estimate:
    """Return the estimate once a probe has settled, a running job has grown, or one has first touched a GPU."""
    known = _using_gpu(known)
    if found.peak_mib <= known.on(found.model).peak_mib:
        return known
    # The floor only said how much room the next probe should have.
    floor_mib = known.floor_mib if known.peak_mib else 0
    return replace(_with_load(known, found), seen_mib=found.peak_mib, floor_mib=floor_mib)


def after_success(known: Estimate, found: Measurement, seconds: float, had_whole_gpu: bool) -> Estimate:
    """Return the estimate after a job of the kind has succeeded.

    A raised figure is dropped only if the attempt started with at least that much, since only then has it been tested.
    """
    known = _using_gpu(known)
    tested_mib = math.inf if had_whole_gpu else max(found.given_mib, found.peak_mib)
    return replace(
        _with_load(known, found).with_peak(found.model, found.peak_mib, found.card_mib),
        seen_mib=0 if tested_mib >= known.seen_mib else known.seen_mib,
        floor_mib=0 if tested_mib >= known.floor_mib else known.floor_mib,
        seconds=_mean_s(known, seconds),
    )


def after_success_without_gpu(known: Estimate, found: Measurement, seconds: float) -> Estimate:
    """Return the estimate after a job has succeeded without its GPU. A kind that has used one keeps its figure."""
    if known.peak_mib or known.floor_mib:
        return known
    return replace(known, no_gpu=True, util=0, cores=found.cores, seconds=_mean_s(known, seconds))


def after_oom(known: Estimate, floor_mib: int, too_small_mib: int = 0, in_first_steps: bool = False) -> Estimate:
    return replace(
        _using_gpu(known),
        floor_mib=max(known.floor_mib, floor_mib),
        too_small_mib=max(known.too_small_mib, too_small_mib),
        needs_spikes=known.needs_spikes or (in_first_steps and bool(known.peak_mib)),
    )


def after_missing_kernels(known: Estimate, model: str) -> Estimate:
    return replace(known, no_kernels_for=tuple(sorted({*known.no_kernels_for, model})))
