"""Judges several jobs' writes to one path: whose bytes came last, and whether the name was meant to be shared."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import chain

from gpuqueue.files import paths
from gpuqueue.files.history import History, Touch
from gpuqueue.files.rules import caches, databases
from gpuqueue.files.rules.conflict import Conflict, What
from gpuqueue.files.traces import OPEN, UNUSED, Kind, Run

CLOCK_IN_NAME = re.compile(r"\d{6}|\d\d[-_:.h]\d\d[-_:.m]\d\d")


def wrong_source(history: History, reader: Touch) -> Iterator[Conflict]:
    """Yield the conflict of the job whose version a reader should find, if an earlier job has written over that."""
    if not reader.use.saw or databases.is_journal(reader):
        return
    for last, other in _overwritten(history, reader.path, reader.run.id):
        if reader.run.is_compared_with(last.run) and (reader.use.read or last.use.exists != other.use.exists):
            yield Conflict(last.run.id, other.run.id, reader.path, What.OVERWRITTEN)


def left_last(history: History, path: str) -> Iterator[Conflict]:
    """Yield the conflict of the job whose version should be there in the end, if an earlier job's is."""
    for last, other in _overwritten(history, path, OPEN):
        if last.use.is_watched and _is_result(last):
            yield Conflict(last.run.id, other.run.id, path, What.OVERWRITTEN, needs_order=False)


def _overwritten(history: History, path: str, before_id: float) -> Iterator[tuple[Touch, Touch]]:
    """Yield the last writer that comes before a job, with each earlier one that has written other bytes after it."""
    rewriters = history.rewriters(path)
    if (place := bisect_left(rewriters, before_id)) < 2:
        return
    last = Touch(history.runs[rewriters[place - 1]], path)
    for other in history.touches(path, history.peers(last.run, rewriters), last.run) if last.run.has_ended else ():
        rewrote = other.use.rewrote
        if other.run.id > last.run.id or not rewrote or not last.use.last_began < rewrote.last < OPEN:
            continue
        is_other_file = paths.is_vague(path) and other.use.is_new
        if (last.use.exists or other.use.exists) and not is_other_file and not _is_equal(last, other):
            yield last, other


def _is_equal(one: Touch, other: Touch) -> bool:
    return caches.wrote_the_same(one.use, other.use) and one.use.exists == other.use.exists


def _is_result(touch: Touch) -> bool:
    is_side_file = paths.is_log(touch.path) or databases.is_journal(touch)
    return touch.use.kind is Kind.FILE and not is_side_file and not touch.use.added


def chose_same_name(one: Touch, other: Touch) -> bool:
    """Return whether two jobs that ran together have written different files under a name that they picked.

    They pick by the clock, or the first that is free. One after the other, each would have had a name of its own.
    """
    runs, uses = (one.run, other.run), (one.use, other.use)
    is_decided = any(run.has_ended for run in runs) and all(use.rewrote and use.rewrote.last < OPEN for use in uses)
    if not is_decided or not one.use.is_watched or not _is_result(one) or paths.is_vague(one.path):
        return False
    if not (one.use.exists and other.use.exists) or caches.wrote_the_same(*uses):
        return False
    return any(_is_picked(path, runs) for path in chain([one.path], paths.folders_above(one.path)))


def _is_picked(path: str, runs: tuple[Run, Run]) -> bool:
    uses = [run.uses.get(path, UNUSED) for run in runs]
    if not any(use.rewrote and use.is_new for use in uses):
        return False
    folder, _, name = path.rpartition("/")
    is_numbered = any(map(str.isdigit, name)) and all(run.uses.get(folder, UNUSED).picks for run in runs)
    is_folder = any(use.kind is Kind.FOLDER for use in uses)
    return bool(CLOCK_IN_NAME.search(name)) or is_numbered or (is_folder and all(use.missed for use in uses))
