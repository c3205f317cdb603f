"""Reads the report of who has used what."""

from gpuqueue.model.period import parse_period
from gpuqueue.model.usage import Grouping, Report, day_of
from gpuqueue.store import batches, usage
from gpuqueue.store.connection import Store


def report(
    store: Store, by: Grouping, month: str | None = None, since: str | None = None, until: str | None = None
) -> Report:
    """Return the use over a period as the user typed it, running jobs included. By default it is the last 30 days."""
    today = day_of(batches.redis_time(store))
    return usage.read(store, by, parse_period(month, since, until, today))
