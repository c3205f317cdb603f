"""Says when an attempt on a GPU for short jobs has had its time there, and whether it may then be stopped."""

import math

from gpuqueue.attempts.live import Listing, LiveAttempt, Running
from gpuqueue.attempts.outcomes import AUTO_RESTART_S
from gpuqueue.model.stops import StopReason, StopRequest
from gpuqueue.model.units import format_duration
from gpuqueue.scheduling.snapshot import Waiting

MAX_LATENESS = 2  # times the short time; a job that a worker's absence has let run for longer would lose too much


def ends_at(attempt: LiveAttempt) -> float:
    """Return when the attempt must become an ordinary one or stop, or infinity if it need not."""
    claim = attempt.claim
    return claim.since + (claim.short_s or 0) if claim.is_on_trial and attempt.state == Running() else math.inf


def may_stop(attempt: LiveAttempt, now: float) -> bool:
    """Return whether the attempt may be stopped at the end of its trial, going by all but its files."""
    if attempt.listing is not Listing.ADOPTED:
        return False  # Redis has lost its job, so nothing would start that again
    spec, claim = attempt.spec, attempt.claim
    is_late = now - claim.since > max(MAX_LATENESS * (claim.short_s or 0), AUTO_RESTART_S)
    return spec.restarts_cleanly and (spec.resumable or not is_late)


def as_waiting(attempt: LiveAttempt) -> Waiting:
    """Return the attempt's job as the scheduler would see it after a stop."""
    return Waiting(attempt.queue, head=attempt.job_id, estimate=attempt.known, time_limit_s=attempt.limit_s)


def stop_request(attempt: LiveAttempt) -> StopRequest:
    """Return the request that ends the attempt's trial."""
    short_time = format_duration(attempt.claim.short_s or 0)
    detail = f"ran for over {short_time} on a GPU for short jobs, and starts again on an ordinary one"
    return StopRequest(StopReason.OUTLASTED, detail)
