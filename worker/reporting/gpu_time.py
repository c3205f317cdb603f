"""Follows what each GPU of this node does, for the usage report: jobs' idle time, and use outside the queue."""

import math
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from gpuqueue.attempts.live import Listing, LiveAttempt
from gpuqueue.model.gpus import Claim, Gpu
from gpuqueue.model.text import printable
from gpuqueue.model.usage import UNKNOWN, Figure, GpuState
from gpuqueue.store.usage import Span

LONGEST_GAP_S = 15  # the time between two looks that are further apart was not watched
OUTSIDE_AFTER_S = 3  # the driver lists a job's process for a moment after its claim has ended
MAX_UNSENT = 10_000  # while Redis is away, older spans than these are dropped
PICK = "pick-"  # how the key of a pick's claim begins


class _Fact(NamedTuple):
    """Something that is true of a GPU at one look."""

    uuid: str
    what: GpuState | Figure
    user: str = ""
    attempt_key: str = ""  # two jobs of one user may idle on one GPU


class GpuTime:
    """Turns looks at the GPUs into spans of time. What one look shows is taken to hold until the next."""

    def __init__(self) -> None:
        self.models: dict[str, str] = {}  # by UUID
        self._looked_at = -math.inf
        self._since: dict[_Fact, float] = {}  # what the last look showed, and when its unsent time begins
        self._ended: deque[Span] = deque(maxlen=MAX_UNSENT)
        self._outside_since: dict[_Fact, float] = {}

    def look(self, gpus: Collection[Gpu], attempts: Sequence[LiveAttempt], now: float) -> None:
        """Take in the GPUs as they are now. `attempts` are this worker's own that are under way."""
        if now - self._looked_at > LONGEST_GAP_S:
            self._go_on_with({}, self._looked_at)
            self._outside_since.clear()
        gpus = [gpu for gpu in gpus if not gpu.problem]
        self.models |= {gpu.uuid: printable(gpu.name) for gpu in gpus if gpu.name}
        own_keys = {attempt.key for attempt in attempts}
        seen = [_Fact(gpu.uuid, Figure.OUTSIDE, user) for gpu in gpus for user in _outside_users(gpu, own_keys)]
        self._outside_since = {fact: self._outside_since.get(fact, now) for fact in seen}
        facts = {fact: since for fact, since in self._outside_since.items() if now - since >= OUTSIDE_AFTER_S}
        used_outside = {fact.uuid for fact in facts}
        for gpu in gpus:
            facts[_Fact(gpu.uuid, _state(gpu, gpu.uuid in used_outside))] = now
            facts |= dict.fromkeys(_idle_jobs(gpu, attempts), now)
        self._go_on_with(facts, now)
        self._looked_at = now

    def unsent(self, clock_offset_s: float) -> list[Span]:
        """Return the spans up to the last look, with this offset added to their times."""
        going_on = (_span(fact, since, self._looked_at) for fact, since in self._since.items())
        spans = (*self._ended, *going_on)
        return [span._replace(start=span.start + clock_offset_s, end=span.end + clock_offset_s) for span in spans]

    def note_sent(self) -> None:
        self._ended.clear()
        self._since = dict.fromkeys(self._since, self._looked_at)

    def _go_on_with(self, facts: dict[_Fact, float], now: float) -> None:
        """End the spans of all other facts. Each new one begins at the time that it comes with."""
        self._ended.extend(_span(fact, since, now) for fact, since in self._since.items() if fact not in facts)
        self._since = {fact: self._since.get(fact, since) for fact, since in facts.items()}


def _span(fact: _Fact, start: float, end: float) -> Span:
    return Span(fact.uuid, fact.what, fact.user, start, end)


def _state(gpu: Gpu, is_used_outside: bool) -> GpuState:
    jobs = [claim for claim in gpu.claims if claim.job is not None]
    if not all(_is_idle(claim, gpu) for claim in jobs):
        return GpuState.COMPUTING
    if is_used_outside:
        return GpuState.OUTSIDE
    return GpuState.HELD if jobs else GpuState.FREE


def _idle_jobs(gpu: Gpu, attempts: Sequence[LiveAttempt]) -> Iterator[_Fact]:
    # Only an attempt that Redis lists, and whose command has begun, has GPU-hours of which this can be a part.
    counted = {one.key: one.queue.request.user for one in attempts if one.pid and one.listing is Listing.ADOPTED}
    for claim in gpu.claims:
        if claim.key in counted and _is_idle(claim, gpu):
            yield _Fact(gpu.uuid, Figure.IDLE, counted[claim.key], claim.key)


def _is_idle(claim: Claim, gpu: Gpu) -> bool:
    """Return whether the claim's job is known not to compute on this GPU. Doubt counts as work."""
    utils = [process.util for process in gpu.processes if process.claim == claim.key]
    if utils and None not in utils:
        return not any(utils)
    # A job with no process here cannot compute, but that is sure only if each process here is known to be another's.
    is_absent = not utils and not claim.used_mib and bool(gpu.processes) and all(p.user for p in gpu.processes)
    return gpu.util == 0 or is_absent


def _outside_users(gpu: Gpu, own_keys: Collection[str]) -> set[str]:
    """Return who holds the GPU through `pick`, or computes on it under no claim."""
    users = {claim.user for claim in gpu.claims if claim.key.startswith(PICK)}
    if gpu.outsiders:
        unclaimed = [process.user for process in gpu.processes if not process.claim and not process.graphics]
        users |= {user for user in unclaimed if user}
        # A process that this worker may not look at can be that of a pick, or of another worker's job.
        may_be_claimed = any(claim.key not in own_keys and not claim.used_mib for claim in gpu.claims)
        if gpu.unlisted_mib or (None in unclaimed and not may_be_claimed):
            users.add(UNKNOWN)
    return set(map(printable, users))
