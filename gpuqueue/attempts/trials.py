"""Says when an attempt on a GPU for short jobs has had its time there, and whether it may then be stopped."""

import math

from gpuqueue.attempts.live import LiveAttempt, Running
from gpuqueue.attempts.outcomes import AUTO_RESTART_S

MAX_LATENESS = 2  # times the short time; a job that a worker's absence has let run for longer would lose too much


def ends_at(attempt: LiveAttempt) -> float:
    """Return when the attempt must become an ordinary one or stop, or infinity if it need not."""
    claim = attempt.claim
    return claim.since + (claim.short_s or 0) if claim.is_on_trial and attempt.state == Running() else math.inf


def may_stop(attempt: LiveAttempt, now: float) -> bool:
    """Return whether the attempt's options and age let it be stopped at the end of its trial."""
    spec, claim = attempt.spec, attempt.claim
    is_late = now - claim.since > max(MAX_LATENESS * (claim.short_s or 0), AUTO_RESTART_S)
    return spec.restarts_cleanly and (spec.resumable or not is_late)
