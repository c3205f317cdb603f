"""Decides who stops when a job holds memory that was promised to a neighbour. As a rule, the job that grew does."""

from collections.abc import Sequence
from dataclasses import replace

from gpuqueue.attempts.live import Crowding, LiveAttempt
from gpuqueue.attempts.outcomes import MAX_MOVES, MAX_OOMS, may_restart
from gpuqueue.model.gpus import Claim, Gpu
from gpuqueue.model.stops import StopReason

PATIENCE_S = 2  # a shorter trespass may be a spike, or a neighbour's figure that lags


def allowed_mib(gpu: Gpu, key: str) -> int:
    """Return the most that a claim can hold on this GPU without touching what others were promised."""
    own_mib = sum(claim.used_mib for claim in gpu.claims if claim.key == key)
    others = replace(gpu, claims=tuple(claim for claim in gpu.claims if claim.key != key))
    return others.available_mib + own_mib - sum(claim.untaken_mib for claim in _promised(others))


def with_crowding(attempt: LiveAttempt, gpus: Sequence[Gpu], now: float) -> tuple[LiveAttempt, StopReason | None]:
    """Return the attempt after a look at its neighbours, and why it must stop, if it must.

    `gpus` are those on which each job's own use is known. The two sides of a conflict may belong to different workers,
    so each learns of the other from its claim in the ledger.
    """
    restarts = may_restart(attempt.spec, now - attempt.claim.since)
    movable = restarts and attempt.tally.moves < MAX_MOVES
    trespasses = any(_trespasses(attempt.claim, gpu) for gpu in gpus)
    since = (now if attempt.trespass_since is None else attempt.trespass_since) if trespasses else None
    overdue = since is not None and now - since > PATIENCE_S
    pays = overdue and restarts and attempt.tally.ooms < MAX_OOMS
    victims = [claims for claims in map(_victims, gpus) if any(claim.key == attempt.key for claim in claims)]
    attempt = replace(
        attempt,
        trespass_since=since,
        crowding=Crowding.CROWDS if overdue else Crowding.IS_CROWDED if victims else None,
        claim=replace(attempt.claim, movable=movable, trespassing=overdue and not pays),
    )
    if pays:
        return attempt, StopReason.OUTGREW
    moves = movable and any(_youngest_movable(claims) == attempt.key for claims in victims)
    return attempt, StopReason.DISPLACED if moves else None


def _promised(gpu: Gpu) -> list[Claim]:
    """Return the claims that were promised their memory. A probe has only been lent what room there was."""
    return [claim for claim in gpu.claims if not claim.whole]


def _is_overdrawn(gpu: Gpu) -> bool:
    return sum(claim.untaken_mib for claim in _promised(gpu)) > gpu.available_mib


def _trespasses(own: Claim, gpu: Gpu) -> bool:
    used_mib = sum(claim.used_mib for claim in gpu.claims if claim.key == own.key)
    return used_mib > max(own.reserved_mib, allowed_mib(gpu, own.key))


def _victims(gpu: Gpu) -> list[Claim]:
    """Return the claims that cannot have their memory, because of a job that cannot be restarted."""
    if not (_is_overdrawn(gpu) and any(claim.trespassing for claim in gpu.claims)):
        return []
    return [claim for claim in _promised(gpu) if claim.untaken_mib and not claim.trespassing]


def _youngest_movable(claims: Sequence[Claim]) -> str | None:
    return max(((claim.since, claim.key) for claim in claims if claim.movable), default=(0, None))[1]
