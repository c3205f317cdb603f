"""Reads the value of `--since`: a moment in the past, as people type it."""

from contextlib import suppress
from datetime import date, datetime, time, timedelta

from gpuqueue.errors import InputError
from gpuqueue.model.units import parse_duration

DAYS_AGO = {"today": 0, "yesterday": 1}


def parse_since(text: str, now: float) -> float:
    """Return the Unix time meant by `12h`, `18:00` (the last time that it was), `yesterday` or an ISO date.

    Times of day and dates are in this machine's time zone, unless they name one.
    """
    words, today = text.strip().lower(), date.fromtimestamp(now)
    if words in DAYS_AGO:
        return datetime.combine(today - timedelta(DAYS_AGO[words]), time()).timestamp()
    for form in ("%H:%M", "%H:%M:%S"):
        with suppress(ValueError):
            moment = datetime.combine(today, datetime.strptime(words, form).time())
            return (moment - timedelta(moment.timestamp() > now)).timestamp()
    try:
        found = datetime.fromisoformat(words.upper()).timestamp()
    except (ValueError, OverflowError):
        try:
            return now - parse_duration(words)
        except InputError:
            raise InputError(
                f"--since: {text!r} is not a time.\nWrite it as 12h, 18:00, yesterday, {today} or '{today} 08:00'."
            ) from None
    if found > now:
        raise InputError(f"--since: {text!r} is in the future.\nGive a time that has passed.")
    return found
