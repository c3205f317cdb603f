"""The limits that an attempt's supervisor keeps, so that they hold while no worker runs."""

from dataclasses import dataclass

from gpuqueue.attempts.live import LiveAttempt
from gpuqueue.model.signals import split_signal


@dataclass(frozen=True)
class SupervisorLimits:
    """An attempt's limits, under the field names of the supervisor's order."""

    limit_s: float | None
    kill_after_s: float
    warning_signal: str
    warning_s: float

    @property
    def longest_stop_s(self) -> float:
        return self.warning_s + self.kill_after_s


def supervisor_limits(attempt: LiveAttempt, usual_grace_s: float) -> SupervisorLimits:
    spec, limit_s = attempt.spec, attempt.limit_s
    name, lead_s = split_signal(spec.signal) if spec.signal else ("", 0)
    if limit_s and lead_s >= limit_s:  # the lab's default limit, which `submit` could not check
        lead_s = limit_s / 2
    return SupervisorLimits(limit_s, usual_grace_s if spec.grace_s is None else spec.grace_s, name, lead_s)
