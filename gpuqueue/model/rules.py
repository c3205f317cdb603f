"""A lab's rules as plain values: its limits, and the orders that drain nodes and GPUs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gpuqueue.errors import InputError
from gpuqueue.model.resources import NO_RESOURCES, Resources
from gpuqueue.model.units import format_clock, format_duration

PREEMPT_AFTER_S = 1800
SHORT_TIME_S = 900


@dataclass(frozen=True)
class Limits:
    max_gpus: int | None = None  # per user
    time_limit_s: float | None = None  # the time limit of jobs that have none of their own
    preempt_after_s: float | None = PREEMPT_AFTER_S  # None: no job is stopped for another
    max_time_s: float | None = None  # the longest time limit that a job may ask for
    user_gpus: Mapping[str, int] = field(default_factory=dict)  # for these users, in place of `max_gpus`
    admins: tuple[str, ...] = ()
    max_resources: Resources = NO_RESOURCES  # what one user's jobs may reserve; one that is left out has no limit
    user_resources: Mapping[str, Resources] = field(default_factory=dict)  # for these users, in place of those
    short_gpus: int = 0  # how many GPUs are kept for short jobs
    short_time_s: float = SHORT_TIME_S  # the longest that a short job runs

    def gpus_for(self, user: str) -> int | None:
        """Return how many GPUs the user may use at once, or None if there is no limit."""
        return self.user_gpus.get(user, self.max_gpus)

    def resources_for(self, user: str) -> Resources:
        """Return the most that the user's jobs may reserve. A resource that is left out has no limit."""
        return self.user_resources.get(user, NO_RESOURCES).or_else(self.max_resources)

    def without_users_limits(self) -> "Limits":
        """Return these limits with none on what a user may have."""
        return replace(self, max_gpus=None, user_gpus={}, max_resources=NO_RESOURCES, user_resources={})

    @property
    def default_time_s(self) -> float | None:
        """Return the time limit that a job gets if it asks for none."""
        return min(filter(None, (self.time_limit_s, self.max_time_s)), default=None)

    def check_time(self, time_limit_s: float | None) -> None:
        """Raise if a job may not ask for this time limit."""
        if time_limit_s and self.max_time_s and time_limit_s > self.max_time_s:
            raise InputError(
                f"a time limit of {format_duration(time_limit_s)} is too long: the lab's longest time limit is "
                f"{format_duration(self.max_time_s)}.\nAsk for less. With --resumable, a job goes on after each limit."
            )


@dataclass(frozen=True)
class DrainOrder:
    """An order that a node, or one GPU, is to be free of jobs from some time on."""

    reason: str = ""
    at: float | None = None  # None: at once
    left_s: float = 0  # the seconds until then, worked out when the order is read

    def admits(self, time_limit_s: float | None) -> bool:
        """Return whether a job with this time limit may still start."""
        return time_limit_s is not None and time_limit_s <= self.left_s

    def describe(self, now_word: str) -> str:
        """Return, for example, `drains in 2h00m (18:00): new driver`, or `now_word` once the time has come."""
        when = now_word
        if self.at and self.left_s:
            when = f"drains in {format_duration(self.left_s)} ({format_clock(self.at, self.at - self.left_s)})"
        return f"{when}: {self.reason}" if self.reason else when
