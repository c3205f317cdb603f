"""Reads a moment as Slurm's commands take it, such as `now+1hour`, `teatime` or `2031-05-17T18:00`."""

import re
import time
from datetime import date, datetime, timedelta

from gpuqueue.errors import InputError
from gpuqueue.model.begin import AT_ONCE, Begin
from gpuqueue.model.units import SECONDS_PER, check_future

FROM_NOW = re.compile(r"now\s*(?:([+-])\s*(\d{1,9})\s*(?:(s|m|h|d|w)(?:econd|inute|our|ay|eek|ec|in|r)?s?)?)?")
DAYS_AHEAD = {"yesterday": -1, "today": 0, "tomorrow": 1}
NAMED_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
CLOCK = re.compile(
    rf"(?P<named>{'|'.join(NAMED_HOURS)})"
    r"|(?<![\d:])(?P<hour>\d\d?)(?=:|\s*[ap]m)(?::(?P<minute>\d\d))?(?::(?P<second>\d\d))?\s*(?P<half>[ap]m)?"
)
DATE = re.compile(r"(?P<month>\d\d?)[/.]?(?P<day>\d\d)(?:[/.]?(?P<year>\d\d))?")


def parse_moment(text: str, now: float, looks_ahead: bool = False) -> float:
    """Return the Unix time that is meant.

    A time without a day is today's, and a date without a year this year's. If it `looks_ahead`, each is the next one.
    """
    words = text.strip().lower()
    if match := FROM_NOW.fullmatch(words):
        return now + _offset_s(match)
    try:
        if re.match(r"\d{4}-[\d-]+(?:t[\d:.+z-]+)?$", words):
            return datetime.fromisoformat(words.upper()).timestamp()
        return _day_and_time(words, datetime.fromtimestamp(now), looks_ahead).timestamp()
    except (ValueError, OverflowError):
        raise InputError(
            f"{text!r} is not a time. Write it as now{'+' if looks_ahead else '-'}2hours, 18:00 or 2031-05-17T18:00."
        ) from None


def parse_begin(text: str) -> Begin:
    """Read the value of `--begin` or `StartTime`. A time that has passed is an error."""
    now = time.time()
    at = parse_moment(text, now, looks_ahead=True)
    if now - 60 < at <= now:  # programs that work out a time give the present minute for "at once"
        return AT_ONCE
    check_future(text, at, now)
    match = FROM_NOW.fullmatch(text.strip().lower())
    return Begin(delay_s=_offset_s(match)) if match else Begin(at)


def _offset_s(match: re.Match[str]) -> int:
    sign, count, unit = match.groups()
    return int(sign + count) * SECONDS_PER[unit or "s"] if count else 0


def _day_and_time(words: str, now: datetime, looks_ahead: bool) -> datetime:
    """Return the moment for a day, a time of day, or both in either order. Raise ValueError for anything else."""
    clock = CLOCK.search(words)
    day = re.sub(r"^[\s-]+|[\s-]+$|t$", "", CLOCK.sub("", words, count=1))
    today = _today_at(clock, now)
    if day in DAYS_AHEAD:
        return today + timedelta(DAYS_AHEAD[day])
    if clock and not day:
        return today + timedelta(looks_ahead and today <= now)
    if not (match := DATE.fullmatch(day)):
        return datetime.combine(date.fromisoformat(day), today.time())
    month, day_of_month = int(match["month"]), int(match["day"])
    has_passed = (month, day_of_month, today) <= (now.month, now.day, now)
    year = 2000 + int(match["year"]) if match["year"] else now.year + (looks_ahead and has_passed)
    return today.replace(year=year, month=month, day=day_of_month)


def _today_at(clock: re.Match[str] | None, now: datetime) -> datetime:
    midnight = datetime(now.year, now.month, now.day)
    if not clock:
        return midnight
    hour = NAMED_HOURS[clock["named"]] if clock["named"] else int(clock["hour"])
    if clock["half"]:
        if hour > 12:
            raise ValueError
        hour = hour % 12 + 12 * (clock["half"] == "pm")
    return midnight.replace(hour=hour, minute=int(clock["minute"] or 0), second=int(clock["second"] or 0))
