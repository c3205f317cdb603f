"""What is known about a kind of job, and what each run adds to it."""

import math
from dataclasses import dataclass, replace

PROVISIONAL_MARGIN = 1.25  # validation may come much later than the probe
CONFIRMED_MARGIN = 1.05
RECENT_RUNS = 3


@dataclass(frozen=True)
class Estimate:
    peaks_mib: tuple[int, ...] = ()  # of the latest successes
    seen_mib: int = 0  # the most that a run has held and no success has borne out
    floor_mib: int = 0  # since a run was out of memory
    util: int | None = None
    seconds: float | None = None
    ram_mib: int = 0
    batch: int = 0  # the one that probed it

    @property
    def peak_mib(self) -> int:
        return max((self.seen_mib, *self.peaks_mib))

    @property
    def provisional(self) -> bool:
        return not self.peaks_mib

    @property
    def mib(self) -> int | None:
        """What to reserve; None until a run has been measured."""
        if not self.peak_mib:
            return None
        confirmed = max(self.peaks_mib, default=0) * CONFIRMED_MARGIN
        return math.ceil(max(confirmed, self.seen_mib * PROVISIONAL_MARGIN, self.floor_mib))


@dataclass(frozen=True)
class Measurement:
    batch: int
    peak_mib: int
    given_mib: int  # the reservation that the run started with
    util: int | None = None
    ram_mib: int = 0


def _with_load(known: Estimate, run: Measurement) -> Estimate:
    return replace(
        known,
        util=known.util if run.util is None else run.util,
        ram_mib=run.ram_mib or known.ram_mib,
        batch=known.batch if known.peak_mib else run.batch,
    )


def after_sighting(known: Estimate, run: Measurement) -> Estimate:
    """A probe has settled, or a running job has grown."""
    if run.peak_mib <= known.peak_mib:
        return known
    # The floor only said how much room the next probe should have.
    floor_mib = known.floor_mib if known.peak_mib else 0
    return replace(_with_load(known, run), seen_mib=run.peak_mib, floor_mib=floor_mib)


def after_success(known: Estimate, run: Measurement, seconds: float, had_whole_gpu: bool) -> Estimate:
    """A run that started under a raised estimate settles it. One that started before knows less than the raise."""
    tested_mib = math.inf if had_whole_gpu else max(run.given_mib, run.peak_mib)
    return replace(
        _with_load(known, run),
        peaks_mib=(*known.peaks_mib, run.peak_mib)[-RECENT_RUNS:],
        seen_mib=0 if tested_mib >= known.seen_mib else known.seen_mib,
        floor_mib=0 if tested_mib >= known.floor_mib else known.floor_mib,
        seconds=round(seconds if known.seconds is None else (known.seconds + seconds) / 2, 1),
    )


def after_oom(known: Estimate, floor_mib: int) -> Estimate:
    return replace(known, floor_mib=max(known.floor_mib, floor_mib))
