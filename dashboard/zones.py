"""Has the times inside a reply's sentences, such as why a job waits, written in the viewer's time zone."""

from contextlib import suppress
from datetime import timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from flask import Flask, request

from gpuqueue.model.units import CLOCK_ZONE


def viewers_zone() -> tzinfo | None:
    """Return the zone that the page has sent, such as `Asia/Tokyo 540`, or None if it has sent none that is valid.

    The minutes east of UTC serve where this machine does not know the name.
    """
    name, _, minutes = request.headers.get("Time-Zone", "").partition(" ")
    with suppress(ZoneInfoNotFoundError, ValueError, OSError):
        return ZoneInfo(name)
    with suppress(ValueError, OverflowError):
        return timezone(timedelta(minutes=int(minutes)))
    return None


def follow_viewer(app: Flask) -> None:
    @app.before_request
    def enter() -> None:
        CLOCK_ZONE.set(viewers_zone())

    @app.teardown_request
    def leave(_: BaseException | None) -> None:
        CLOCK_ZONE.set(None)
