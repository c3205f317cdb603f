"""The value of `--begin`: the time before which a job does not start."""

import re
import time
from typing import NamedTuple

from gpuqueue.errors import InputError
from gpuqueue.model.units import NUMBER, format_clock, format_duration, parse_duration, parse_future_time


class Begin(NamedTuple):
    """A Unix time, or a delay. A delay is counted by Redis's clock, from the moment at which the job is stored."""

    at: float | None = None
    delay_s: float = 0

    def counted_from(self, now: float) -> "Begin":
        """Return the same with a time in place of a delay."""
        return Begin(now + self.delay_s) if self.delay_s else self

    def __str__(self) -> str:
        """Return it as it can be typed."""
        if self.at:
            return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(self.at))
        return format_duration(self.delay_s) if self.delay_s else "now"


AT_ONCE = Begin()


def parse_begin(text: str) -> Begin:
    """Read `now`, a delay such as `2h`, the next `18:00`, or a date. Those two are in this machine's time zone."""
    if text.strip().lower() in ("now", "none", "0"):
        return AT_ONCE
    if re.fullmatch(NUMBER, text.strip()):  # people mean 22:00 by `22`, and YAML reads 18:00 as 1080
        raise InputError(f"{text!r} is not a time.\nWrite a delay as 90s or 2h, and a time of day as '18:00'.")
    at = parse_future_time(text, time.time())
    return Begin(at) if ":" in text or "-" in text else Begin(delay_s=parse_duration(text))


def describe_begin(at: float, now: float) -> str:
    """Return, for example, `not before 18:00, in 2h05m`."""
    return f"not before {format_clock(at, now)}, in {format_duration(at - now)}"
