"""Has the runs of a program take turns, and says whether they still need to."""

from collections.abc import Collection, Sequence
from itertools import pairwise

from gpuqueue.files import paths
from gpuqueue.files.history import History, Touch
from gpuqueue.files.rules import caches, databases, listings
from gpuqueue.files.traces import Kind


def chain(ids: Sequence[int], started: Collection[int] = ()) -> dict[int, list[int]]:
    """Return the jobs that each of these must wait for, so that they run in order.

    Each waits for the one before it. Those that have `started` did not wait, so the next waits for all of them.
    """
    waits: dict[int, list[int]] = {}
    passed: list[int] = []
    for before, job_id in pairwise(ids):
        passed.append(before)
        waits[job_id] = [before] if job_id in started else passed
        passed = passed if job_id in started else []
    return waits


def needs_order(history: History, ids: Sequence[int]) -> bool:
    """Return whether these jobs, which have run in order, shared more than a download, a log or a table."""
    chosen = set(ids)
    for job_id in ids:
        for path, use in history.runs[job_id].uses.items():
            reader = Touch(history.runs[job_id], path)
            for entry in history.entries_of(path) if use.listed else history.related(path):
                before = history.last_rewriter(entry, job_id)
                if before in chosen and _shows_order(history, reader, Touch(history.runs[before], entry), ids[0]):
                    return True
    return False


def _shows_order(history: History, reader: Touch, writer: Touch, first_id: int) -> bool:
    if (
        writer.run.id == first_id
        and caches.has_one_version(history, writer.path)
        and caches.is_download(writer, reader)
    ):
        return False
    if reader.use.listed:
        return listings.changes_listing(writer)
    if databases.is_journal(writer):
        return False
    if writer.use.kind is not Kind.FILE or paths.is_log(writer.path) or (reader.use.added and writer.use.missed):
        return False
    return not caches.wrote_the_same(reader.use, writer.use)
