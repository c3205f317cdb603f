"""Infers estimates for a kind that has never run, from the measured kinds of the same program."""

import functools
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuqueue.memory.estimates import PROVISIONAL_MARGIN, Estimate, Inference
from gpuqueue.model.signature import Signature

PROOFS = 3  # this many values of an option, all with similar peaks, make it harmless
MAX_PEAK_RATIO = 1.05  # peaks within this ratio count as similar
MAX_TIME_RATIO = 2  # a harmless option may still set how long a job runs
MAX_RELATIVES = 32
MAX_EXTRAPOLATION = 6  # in multiples of the distance between the two measured batch sizes

# Names are in lower case, with `_` between their words.
BATCH_SIZE = re.compile(r"(?:^|_)(?:batch(?:_?size)?|bsz?)(?:_per_\w+)?$|^b$")
SIZE = re.compile(
    r"batch|size|length|layer|hidden|width|height|depth|resolution|token|context|channel|embed|precision|memory"
    r"|(?:^|_)(?:bsz?|\w*sz|\w*len|seq|\w*dims?|res|ctx|n?heads?|beams?|bits?|rank|experts|envs|frames|points|samples"
    r"|patch|crop|window|blocks|units|filters|features|vocab|buffer|capacity|scale|mult|mem|vram|[mg]i?b"
    r"|nproc|gpus|tp|n|num|max|[bdlr])(?:_|$)"
)


@dataclass(frozen=True)
class Relative:
    """A kind that has been measured, or has run out of memory."""

    signature: Signature
    estimate: Estimate

    @property
    def need_mib(self) -> int:
        return max(self.estimate.peak_mib, self.estimate.floor_mib)


@dataclass(frozen=True)
class Program:
    """The latest kinds of one program that have run."""

    relatives: tuple[Relative, ...] = ()

    @functools.cached_property
    def families(self) -> dict[str, list[Relative]]:
        found = defaultdict(list)
        for relative in self.relatives:
            found[family_of(relative.signature)].append(relative)
        return dict(found)

    @functools.cached_property
    def harmless(self) -> frozenset[str]:
        """Return the options that have changed no peak.

        One job that needed notably more takes an option off this list.
        """
        proven = {name for family in self.families.values() for name in _proven_harmless(family)}
        suspects = [
            differences
            for family in self.families.values()
            for low, high in itertools.permutations(family, 2)
            if high.need_mib > low.need_mib * PROVISIONAL_MARGIN
            and (differences := _differences(low.signature, high.signature)) <= proven
        ]
        # Where one option alone explains why two peaks differ, the other options that differed are not blamed.
        blamed: set[str] = set()
        for differences in sorted(suspects, key=lambda names: (len(names), sorted(names))):
            if not differences & blamed:
                blamed |= differences
        return frozenset(proven - blamed)


@functools.lru_cache(maxsize=4096)
def family_of(signature: Signature) -> str:
    """Return a name that kinds share if they differ only in numbers that may turn out to be harmless."""
    return " ".join([signature.shape, *(str(float(value)) for name, value in signature.numbers if SIZE.search(name))])


def with_relative(program: Program, signature: Signature, estimate: Estimate) -> Program:
    """Return the program with a kind's latest estimate."""
    others = [relative for relative in program.relatives if relative.signature != signature]
    if len(others) >= MAX_RELATIVES:
        # The oldest of the largest group of similar kinds is dropped: it says least, and an exception is not forgotten.
        families = program.families
        others.remove(max(others, key=lambda one: len(_with_similar_peaks(one, families[family_of(one.signature)]))))
    is_known = estimate.mib is not None or estimate.floor_mib
    return Program((*others, Relative(signature, estimate)) if is_known else tuple(others))


def estimate_for(signature: Signature, own: Estimate, program: Program) -> Estimate:
    """Return what to place a kind's jobs by: its own estimate, or else one inferred from its relatives."""
    if own.mib is not None or own.floor_mib:
        return own
    inferred = _from_similar(signature, program) or _from_batch_sizes(signature, program)
    return replace(inferred, no_kernels_for=own.no_kernels_for or inferred.no_kernels_for) if inferred else own


def probes_wanted(signature: Signature, program: Program) -> int:
    """Return how many more probes in a kind's family could make an option harmless, or 0 if there is no such hope."""
    return max(0, PROOFS - len(program.families.get(family_of(signature), ())))


def peak_at(batch_size: float, peaks_mib: dict[float, int]) -> int | None:
    """Return the peak that a line through two measured batch sizes gives for another, or None if they say too little.

    The line goes through the nearest size on each side, or else through the smallest and the largest.
    """
    sizes = sorted(peaks_mib)
    if len(sizes) < 2:
        return None
    low, high = sizes[0], sizes[-1]
    if low < batch_size < high:
        low, high = next(pair for pair in itertools.pairwise(sizes) if pair[1] >= batch_size)
    slope = (peaks_mib[high] - peaks_mib[low]) / (high - low)
    if batch_size > high and (slope <= 0 or batch_size - high > MAX_EXTRAPOLATION * (high - low)):
        return None
    if slope <= 0:
        return peaks_mib[low]
    # Below the smallest size, memory falls no faster than in proportion.
    return math.ceil(max(peaks_mib[low] + slope * (batch_size - low), peaks_mib[low] * min(1, batch_size / low)))


def _differences(one: Signature, other: Signature) -> set[str]:
    """Return the options in which two signatures of one shape differ."""
    return {name for (name, value), (_, theirs) in zip(one.numbers, other.numbers, strict=False) if value != theirs}


def _with_similar_peaks(one: Relative, family: Sequence[Relative]) -> list[Relative]:
    return [other for other in family if one.need_mib <= other.need_mib <= one.need_mib * MAX_PEAK_RATIO]


def _proven_harmless(family: Sequence[Relative]) -> set[str]:
    """Return the options that have had PROOFS different values among kinds with similar peaks."""
    measured = [relative for relative in family if not relative.estimate.floor_mib]
    return {
        column[0][0]
        for one in measured
        for column in zip(*(other.signature.numbers for other in _with_similar_peaks(one, measured)), strict=False)
        if len(set(column)) >= PROOFS
    }


def _from_similar(signature: Signature, program: Program) -> Estimate | None:
    """Return an estimate from the relatives that differ from this kind only in harmless options."""
    family = program.families.get(family_of(signature), ())
    alike = [one for one in family if _differences(signature, one.signature) <= program.harmless]
    if not alike or any(one.estimate.mib is None for one in alike):
        return None
    times = [one.estimate.seconds for one in alike if one.estimate.seconds]
    seconds = sorted(times)[len(times) // 2] if len(times) > 1 and max(times) <= MAX_TIME_RATIO * min(times) else None
    inferred = _inferred(alike, max(one.estimate.peak_mib for one in alike), Inference.SIMILAR)
    return replace(inferred, seconds=seconds)


def _from_batch_sizes(signature: Signature, program: Program) -> Estimate | None:
    """Return an estimate from the relatives that differ from this kind only in their batch size."""
    # Several options may follow one batch size, so each relative's is taken as a multiple of this kind's.
    lines: dict[frozenset[str], dict[float, Relative]] = defaultdict(dict)
    own = dict(signature.numbers)
    for relative in sorted(program.relatives, key=lambda relative: relative.need_mib):
        estimate = relative.estimate
        if relative.signature.shape != signature.shape or not estimate.peak_mib or estimate.floor_mib:
            continue
        names = frozenset(_differences(signature, relative.signature) - program.harmless)
        if all(BATCH_SIZE.search(name) and own[name] > 0 for name in names) and not estimate.card_share:
            multiples = {value / own[name] for name, value in relative.signature.numbers if name in names}
            if len(multiples) == 1 and min(multiples) > 0:
                lines[names][multiples.pop()] = relative
    for line in lines.values():
        if peak_mib := peak_at(1, {multiple: relative.need_mib for multiple, relative in line.items()}):
            return _inferred(list(line.values()), peak_mib, Inference.BATCH_SIZE)
    return None


def _inferred(relatives: Sequence[Relative], peak_mib: int, how: Inference) -> Estimate:
    """Return a provisional estimate with this peak, and otherwise the figures of the largest of these relatives."""
    known = [relative.estimate for relative in relatives]
    return replace(
        max(known, key=lambda estimate: estimate.peak_mib),
        peaks_mib=(),
        by_model=(),
        seen_mib=peak_mib,
        floor_mib=0,
        seconds=None,
        util=max((estimate.util for estimate in known if estimate.util is not None), default=None),
        spikes=any(estimate.spikes for estimate in known),
        inferred=how,
    )
