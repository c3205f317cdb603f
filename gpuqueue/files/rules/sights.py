"""Judges what one job saw of a path against what another job did to it."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuqueue.files import paths
from gpuqueue.files.history import History, Touch
from gpuqueue.files.rules import caches, databases
from gpuqueue.files.rules.conflict import Conflict, What
from gpuqueue.files.traces import OPEN, UNUSED, Kind, Span


class _Sight(NamedTuple):
    reader: Touch
    writer: Touch
    changed: Span
    is_same_file: bool
    read: Span | None
    is_whole: bool  # it read the file as the writer has left it
    is_new_cache: bool


def of_pair(history: History, reader: Touch, writer: Touch) -> Iterator[Conflict]:
    """Yield the conflicts between one job's use of a path and another's change to it."""
    seen, done = reader.use, writer.use
    if databases.is_journal(reader) or databases.is_journal(writer):
        return
    if databases.lost_setup_race(reader, writer):
        yield Conflict(reader.run.id, writer.run.id, reader.path, What.MIXED, needs_order=False)
    if not _can_judge(reader, writer) or not (done.is_watched or seen.saw):
        return
    if paths.is_log(writer.path) and not (seen.read or seen.reread):
        return
    if seen.added and (conflict := _of_table(reader, writer)):
        yield conflict
    if seen.added and not (done.rewrote and (seen.read or seen.reread)):
        return
    if seen.rewrote and seen.kind is done.kind is Kind.LINK and not (seen.read or seen.reread):
        return  # each run points a link such as `latest` at itself
    is_cache = bool(done.rewrote) and not done.added and caches.has_one_version(history, writer.path)
    if is_cache and _made_it_itself(history, reader, writer):
        return
    if what := _wrong_sight(history, reader, writer, is_cache):
        may_be_cache = is_cache or done.is_temporary or (seen.rewrote and not done.has_own_digest)
        has_looked = caches.looked_first(writer) if seen.read else caches.is_download(writer, reader)
        is_download = may_be_cache and has_looked
        path = writer.path if paths.is_pattern(reader.path) else reader.path
        yield Conflict(reader.run.id, writer.run.id, path, what, needs_order=not is_download)


def _can_judge(reader: Touch, writer: Touch) -> bool:
    """Return False while a job that still runs may yet excuse the case."""
    if reader.run.has_ended:
        return not _is_writing(writer)
    may_fill_it_too = writer.use.saw or writer.use.kind is Kind.FOLDER
    return writer.run.has_ended and not may_fill_it_too and not _is_writing(reader)


def _is_writing(touch: Touch) -> bool:
    changed = touch.use.changed
    return changed is not None and changed.last == OPEN


def _made_it_itself(history: History, reader: Touch, writer: Touch) -> bool:
    """Return whether a job has filled a cache itself, and has come to no harm by the other's writing it too."""
    seen, done = reader.use, writer.use
    if not seen.rewrote or reader.path != writer.path:
        return False
    if seen.read and not history.was_absent(writer.path):
        return False  # both have made the same of the same old version, as a counter does
    assert done.rewrote
    is_disturbed = done.rewrote.overlaps(seen.reread or seen.rewrote)
    is_mixed = done.rewrote.overlaps(seen.rewrote) and not caches.wrote_the_same(seen, done)
    return not is_mixed and not (is_disturbed and (reader.run.has_failed or seen.reread_other_size))


def _wrong_sight(history: History, reader: Touch, writer: Touch, is_cache: bool) -> What | None:
    """Return what was wrong with a job's sight of a path that another has changed, if anything."""
    seen, done, changed = reader.use, writer.use, _true_span(history, writer)
    # New files that only fit the same pattern are more likely other files.
    is_same_file = not done.is_new or not (paths.is_vague(reader.path) or paths.is_vague(writer.path))
    if is_same_file and _was_disturbed(reader, writer, changed):
        return What.MIXED
    read = seen.read if is_same_file else None
    is_whole = bool(read and (read.first > changed.last or seen.read_stamp == done.left != done.old))
    is_new_cache = is_cache and history.was_absent(writer.path) and done.exists
    if is_new_cache and read and read.last < changed.first and len(history.rewriters(writer.path)) > 1:
        # It has read what a third job had made of the same bytes.
        is_whole = bool(seen.read_stamp and done.closed and seen.read_stamp.size == done.closed.size)
    sight = _Sight(reader, writer, changed, is_same_file, read, is_whole, is_new_cache)
    if writer.run.id < reader.run.id:
        return What.TOO_EARLY if _is_too_early(history, sight) else None
    return What.TOO_LATE if _is_too_late(history, sight) else None


def _was_disturbed(reader: Touch, writer: Touch, changed: Span) -> bool:
    """Return whether a job has read its own file back after the other wrote it, or met the other's scratch file."""
    seen, done = reader.use, writer.use
    if seen.is_disturbed_by(changed):
        return True
    parent = reader.run.uses.get(paths.folder_of(reader.path), UNUSED)
    has_asked_by_name = done.kind is not Kind.FOLDER and not (parent.listed or parent.picks)
    return bool(done.is_temporary and has_asked_by_name and seen.found and changed.overlaps(seen.found))


def _is_too_early(history: History, sight: _Sight) -> bool:
    """Return whether a job saw a path before an earlier job had done with it."""
    seen, done, changed = sight.reader.use, sight.writer.use, sight.changed
    if sight.read and not sight.is_whole:
        return True
    if done.exists:
        return _has_missed_it(history, sight) and not _got_it_after_all(sight)
    gone_from = changed.first if done.is_new else changed.last
    return bool(seen.found and seen.found.first < gone_from)


def _has_missed_it(history: History, sight: _Sight) -> bool:
    reader, writer = sight.reader, sight.writer
    if not reader.use.missed:
        return False
    is_same_path = reader.path == writer.path and not paths.is_vague(writer.path)
    is_last_writer = is_same_path and history.last_rewriter(writer.path, reader.run.id) == writer.run.id
    return is_last_writer or reader.use.missed.first < sight.changed.last


def _got_it_after_all(sight: _Sight) -> bool:
    """Return whether a job that has missed a path did without the other's making it: a folder, or a cache."""
    seen, done = sight.reader.use, sight.writer.use
    if seen.rewrote and paths.is_vague(sight.writer.path) and done.is_new:
        return True
    if done.kind is Kind.FOLDER:
        return bool(seen.rewrote or seen.found)
    return sight.is_new_cache and (sight.is_whole or bool(seen.found and not sight.read))


def _is_too_late(history: History, sight: _Sight) -> bool:
    """Return whether a job saw what a later job had done to a path."""
    seen, done, began = sight.reader.use, sight.writer.use, sight.changed.first
    if sight.read and began < sight.read.last and not (sight.is_new_cache and sight.is_whole):
        return True
    has_deleted_it = done.was_gone and seen.missed and began < seen.missed.last
    if has_deleted_it and _should_be_there(history, sight.reader, sight.writer):
        return True
    has_made_it = done.is_new and done.exists and done.kind is not Kind.FOLDER and sight.is_same_file
    return bool(has_made_it and not sight.is_new_cache and seen.found and began < seen.found.last)


def _should_be_there(history: History, reader: Touch, writer: Touch) -> bool:
    before = history.last_rewriter(writer.path, reader.run.id)
    return history.runs[before].uses[writer.path].exists if before else not history.was_absent(writer.path)


def _true_span(history: History, writer: Touch) -> Span:
    """Return when a job changed a file. A child or a memory map may go on writing after the job has closed it."""
    use, changed = writer.use, writer.use.changed
    assert changed
    went_on = use.left and use.closed and use.left != use.closed and len(history.changers(writer.path)) == 1
    return Span(changed.first, writer.run.ended_at) if went_on else changed


def _of_table(adder: Touch, writer: Touch) -> Conflict | None:
    """Return the conflict between a job that adds to a file and one that replaces it, if there is one."""
    added, done = adder.use.added, writer.use
    if not added or not done.rewrote or done.kind is not Kind.FILE or paths.is_vague(writer.path):
        return None
    is_earlier = writer.run.id < adder.run.id
    if is_earlier or done.missed:  # a job that has missed it only starts the table, as with a header
        is_wiped = done.rewrote.last > added.first and not (done.is_new and done.rewrote.last < added.last < OPEN)
        what = What.TOO_EARLY if is_earlier else What.MIXED
        return Conflict(adder.run.id, writer.run.id, adder.path, what) if is_wiped else None
    if added.last > done.last_began:
        return Conflict(writer.run.id, adder.run.id, adder.path, What.OVERWRITTEN)
    return None
