"""Judges a job's listing of a folder against the entries that other jobs made or took away."""

from collections.abc import Iterator

from gpuqueue.files import paths
from gpuqueue.files.history import History, Touch
from gpuqueue.files.rules import caches, databases
from gpuqueue.files.rules.conflict import Conflict, What


def of_pair(history: History, reader: Touch, writer: Touch) -> Iterator[Conflict]:
    listed, done, changed = reader.use.listed, writer.use, writer.use.changed
    if not (listed and changed and reader.run.has_ended) or not changes_listing(writer):
        return
    if writer.run.id < reader.run.id:
        is_wrong, what = listed.first < _last_entry_at(writer), What.TOO_EARLY
    else:
        is_wrong, what = changed.first < listed.last and not is_whole_download(history, reader, writer), What.TOO_LATE
    if is_wrong:
        is_download = done.is_new and caches.looked_first(writer) and _lists_too(writer, reader.path)
        yield Conflict(reader.run.id, writer.run.id, writer.path, what, needs_order=not is_download)


def changes_listing(writer: Touch) -> bool:
    """Return whether a job has added the path to its folder, or taken it out, if only for a time."""
    is_entry = not (paths.is_log(writer.path) or databases.is_journal(writer) or writer.path.endswith(paths.BELOW))
    use = writer.use
    return is_entry and bool(use.changed) and (use.exists if use.is_new else use.was_gone)


def _last_entry_at(writer: Touch) -> float:
    use, changed = writer.use, writer.use.changed
    assert changed
    return use.last_began if paths.is_pattern(writer.path) or use.was_gone else changed.first


def _lists_too(writer: Touch, folder: str) -> bool:
    """Return whether the job has made the folder, or listed it as the other did."""
    use = writer.run.uses.get(folder)
    return paths.is_pattern(folder) or bool(use and (use.picks or use.rewrote) and writer.use.reread)


def is_whole_download(history: History, reader: Touch, writer: Touch) -> bool:
    """Return whether a listed entry is a cache's: whole by then, in a folder that has only what this writer makes."""
    listed = reader.use.listed
    assert listed
    if _last_entry_at(writer) > listed.first or not writer.use.exists or not caches.looked_first(writer):
        return False
    entries = (path for path in history.entries_of(reader.path) if history.changers(path))
    return all(path in writer.run.uses for path in entries)
