"""Reads the period of the usage report as people type it. It is made of whole days in UTC."""

import calendar
import math
from contextlib import suppress
from datetime import date, datetime
from typing import NamedTuple

from gpuqueue.errors import InputError
from gpuqueue.model.since import DAYS_AGO
from gpuqueue.model.units import parse_duration
from gpuqueue.model.usage import DAY_S, EPOCH, KEEP_DAYS, date_of

DEFAULT_DAYS = 30


class _Ends(NamedTuple):
    """The day that a text means as the first of a period, and as the last."""

    first: int
    last: int


def parse_period(month: str | None, since: str | None, until: str | None, today: int) -> range:
    """Return the days that `--month`, or `--since` and `--until`, stand for. Both ends count, and none is to come."""
    oldest = today + 1 - KEEP_DAYS
    if month is None:
        last = today if until is None else _parse_ends("--until", until, today).last
        usual = max(oldest, min(last, today) + 1 - DEFAULT_DAYS)
        first = min(usual, last) if since is None else _parse_ends("--since", since, today).first
    elif since is None and until is None:
        first, last = _parse_month(month, today)
    else:
        raise InputError("--month is a period of its own.\nGive either --month, or --since and --until.")
    if first > today:
        raise InputError(f"{date_of(first)} is in the future: in UTC it is {date_of(today)}.\nGive an earlier time.")
    if first > last:
        raise InputError(f"--until ({date_of(last)}) is before --since ({date_of(first)}).\nSwap them.")
    if first < oldest:
        raise InputError(
            f"use is kept for {KEEP_DAYS} days, so that of {date_of(first)} is gone.\n"
            f"Begin with --since {date_of(oldest)}, or later."
        )
    return range(first, min(last, today) + 1)


def _parse_month(text: str, today: int) -> _Ends:
    words, current = text.strip().lower(), date_of(today)
    if words == "this":
        return _month_of(current)
    if words == "last":
        return _month_of(date_of(today - current.day))
    try:
        return _month_of(datetime.strptime(words, "%Y-%m").date())
    except ValueError:
        raise InputError(f"--month: {text!r} is not a month.\nWrite it as {current:%Y-%m}, this or last.") from None


def _parse_ends(flag: str, text: str, today: int) -> _Ends:
    words = text.strip().lower()
    if words in DAYS_AGO:
        return _Ends(today - DAYS_AGO[words], today - DAYS_AGO[words])
    with suppress(ValueError):
        day = (datetime.strptime(words, "%Y-%m-%d").date() - EPOCH).days
        return _Ends(day, day)
    with suppress(ValueError):
        return _month_of(datetime.strptime(words, "%Y-%m").date())
    if not words.isdigit():  # whoever types 2026 or 7 does not mean seconds
        with suppress(InputError):
            days = parse_duration(words) / DAY_S
            # `--since 7d` is seven days with today, and `--until 7d` ends on the day before those.
            return _Ends(today + 1 - max(1, math.ceil(days)), today - math.floor(days))
    raise InputError(
        f"{flag}: {text!r} is not a day.\n"
        f"Use is counted in whole days (UTC). Write it as {date_of(today)}, {date_of(today):%Y-%m}, yesterday or 7d."
    )


def _month_of(day: date) -> _Ends:
    first = (day.replace(day=1) - EPOCH).days
    return _Ends(first, first + calendar.monthrange(day.year, day.month)[1] - 1)
