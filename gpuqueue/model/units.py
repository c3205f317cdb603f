"""Reads and writes sizes, durations and id ranges as people type them."""

import math
import re
from collections.abc import Collection, Iterable
from contextvars import ContextVar
from datetime import datetime, time, timedelta, tzinfo

from gpuqueue.errors import InputError

MIB_PER = {"m": 1, "g": 1024, "t": 1024**2}
SECONDS_PER = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
NUMBER = r"(\d{1,12}(?:\.\d*)?|\.\d+)"
MAX_SECONDS = 3650 * SECONDS_PER["d"]
MAX_MIB = 1024**3
# The reader's time zone, where that is not this machine's, as for a viewer of the dashboard.
CLOCK_ZONE: ContextVar[tzinfo | None] = ContextVar("CLOCK_ZONE", default=None)


def parse_size(text: str) -> int:
    """Return the MiB in `8G`, `8GB`, `8GiB`, `8192M` or `1.5g`."""
    match = re.fullmatch(rf"{NUMBER} ?([mgt])(?:i?b)?", text.strip().lower(), re.ASCII)
    if not match or not 0 < (mib := math.ceil(float(match[1]) * MIB_PER[match[2]])) <= MAX_MIB:
        raise InputError(f"{text!r} is not a size. Give a number above 0 with a unit, such as 8G or 8192M.")
    return mib


def parse_duration(text: str) -> float:
    """Return the seconds in `90`, `90s`, `15m`, `1h30m`, `2d` or `01:30:00`."""
    plain = text.strip().lower()
    plain = re.sub(r"^(\d+):(\d\d):(\d\d)$", r"\1h\2m\3s", plain)
    plain = re.sub(rf"^{NUMBER}$", r"\1s", plain)
    if re.fullmatch(rf"(?:{NUMBER}[wdhms])+", plain, re.ASCII):
        seconds = sum(float(n) * SECONDS_PER[unit] for n, unit in re.findall(rf"{NUMBER}([wdhms])", plain))
        if seconds <= MAX_SECONDS:
            return seconds
    raise InputError(f"{text!r} is not a duration of up to ten years. Write it as 90s, 15m, 1h30m or 2d.")


def parse_age(text: str) -> float:
    """Return the seconds in the age past which things are deleted. People mean days by `7`, so it needs a unit."""
    if re.fullmatch(NUMBER, number := text.strip()):
        raise InputError(
            f"{number} needs a unit. Write {number}d for days, {number}h for hours or {number}s for seconds."
        )
    return parse_duration(text)


def parse_future_time(text: str, now: float) -> float:
    """Return the Unix time of `2h` from now, of the next `18:00`, or of `2031-05-17 18:00`, in the local time zone."""
    today = datetime.fromtimestamp(now)
    try:
        if clock := re.fullmatch(r"(\d\d?):(\d\d)(?::(\d\d))?", text.strip()):
            moment = datetime.combine(today, time(*(int(part or 0) for part in clock.groups()[:3])))  # type: ignore[arg-type]
            at = (moment + timedelta(days=moment <= today)).timestamp()
        else:
            at = datetime.fromisoformat(text.strip()).timestamp() if "-" in text else now + parse_duration(text)
    except (ValueError, OverflowError):
        raise InputError(f"{text!r} is not a time.\nWrite it as 2h, 18:00, 2031-05-17 or '2031-05-17 18:00'.") from None
    return check_future(text, at, now)


def check_future(text: str, at: float, now: float) -> float:
    """Return `at`, the time that the text means, unless it has passed or is absurdly far off."""
    if at <= now:
        raise InputError(f"{text!r} is in the past.\nGive a time that is still to come.")
    if at > now + MAX_SECONDS:
        raise InputError(f"{text!r} is not in the next ten years.\nGive an earlier time.")
    return at


def parse_ranges(words: Iterable[str | int]) -> list[range]:
    """Return the numbers in words such as `7`, `12-40` and `1,3`, sorted and merged but not spelled out."""
    spans = []
    for word in (part for text in words for part in str(text).replace(",", " ").split() or [""]):
        match = re.fullmatch(r"(\d{1,15})(?:-(\d{1,15}))?", word, re.ASCII)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise InputError(f"{word!r} is not a number or a range. Write it as 7, 1,3 or 12-40.")
        spans.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    return merge_ranges(spans)


def merge_ranges(spans: Iterable[range]) -> list[range]:
    merged: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        if merged and span.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(span.stop, merged[-1].stop))
        else:
            merged.append(span)
    return merged


def spans_of(ids: Iterable[int]) -> list[range]:
    """Return the fewest ranges that hold exactly these ids, in order."""
    return merge_ranges(range(n, n + 1) for n in ids)


def format_ids(ids: Iterable[int], most: int | None = None) -> str:
    """Return ids as `1-3,7`, cut after `most` ranges."""
    spans = spans_of(ids)
    words = [str(span.start) if len(span) == 1 else f"{span.start}-{span[-1]}" for span in spans[:most]]
    return ",".join(words) + (",…" if len(words) < len(spans) else "")


def format_jobs(ids: Collection[int], most: int | None = None) -> str:
    """Return `job 7` or `jobs 7-9`."""
    return f"job{'s' * (len(ids) > 1)} {format_ids(ids, most)}"


def format_size(mib: float, unit: str = " GiB") -> str:
    return f"{mib / 1024:.1f}{unit}"


def format_duration(seconds: float) -> str:
    """Return a duration in its two largest units, such as `9s`, `14m`, `2h05m` or `3d04h`."""
    whole = max(0, round(seconds))
    if whole < 120:
        return f"{whole}s"
    if whole < 3600:
        return f"{whole // 60}m"
    if whole < 86400:
        return f"{whole // 3600}h{whole % 3600 // 60:02}m"
    return f"{whole // 86400}d{whole % 86400 // 3600:02}h".removesuffix("00h")


def format_clock(at: float, now: float) -> str:
    """Return a time that is to come, in the reader's zone: `18:00`, `Fri 18:00` or, if far off, with its date."""
    left_s = at - now
    form = "%H:%M" if left_s < 20 * 3600 else "%a %H:%M" if left_s < 6 * SECONDS_PER["d"] else "%Y-%m-%d %H:%M"
    return datetime.fromtimestamp(at, CLOCK_ZONE.get()).strftime(form)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith(('ch', 's')) else 's'}"
