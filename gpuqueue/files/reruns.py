"""Works out which other jobs must run again with those that saw the wrong files."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpuqueue.files import paths
from gpuqueue.files.history import History, Touch
from gpuqueue.files.rules import caches, databases, listings, writers
from gpuqueue.files.traces import OPEN, Kind, Run, first_change

FOLLOWED = "it used {path} as job {other} had wrongly left it"
IN_THE_WAY = "job {other} had to run again, and both use {path}"


class Companion(NamedTuple):
    """A job that must run again because another does."""

    other: int
    path: str
    what: str

    def describe(self, cwd: str) -> str:
        return self.what.format(path=paths.shown(self.path, cwd), other=self.other)


def companions(history: History, ids: Iterable[int], only_followers: bool = False) -> dict[int, Companion]:
    """Return the jobs that have used these jobs' files, and those whose own files stand in the way of a new run."""
    group = {job_id for job_id in ids if job_id in history.runs}
    found: dict[int, Companion] = {}
    pending = sorted(group, reverse=True)
    while pending:
        run = history.runs[pending.pop()]
        others = [(touch, FOLLOWED) for touch in _followers(history, run, group)]
        others += [] if only_followers else [(touch, IN_THE_WAY) for touch in _in_the_way(history, run, group)]
        for touch, what in others:
            if touch.run.id not in group:
                group.add(touch.run.id)
                pending.append(touch.run.id)
                found[touch.run.id] = Companion(run.id, touch.path, what)
    return found


def _standing(history: History, path: str, ids: Iterable[int], run: Run, group: set[int]) -> list[Touch]:
    return history.touches(path, set(ids) - group, run)


def _followers(history: History, run: Run, group: set[int]) -> Iterator[Touch]:
    for path, use in run.uses.items():
        writer = Touch(run, path)
        if not (changed := use.changed) or use.kind is Kind.FOLDER or _stays_as_cache(history, writer, group):
            continue
        for same in history.related(path):
            for other in _standing(history, same, history.observers(same), run, group):
                if _depends_on(other, writer):
                    yield other
        for folder in history.related(paths.folder_of(path)) if listings.changes_listing(writer) else ():
            listers = _standing(history, folder, history.observers(folder), run, group)
            yield from (one for one in listers if one.use.listed and one.use.listed.last > changed.first)


def _depends_on(reader: Touch, writer: Touch) -> bool:
    """Return whether what a job saw of a path may have been the other job's doing."""
    seen, done, changed = reader.use, writer.use, writer.use.changed
    assert changed
    if databases.is_journal(writer):
        return False
    if (seen.added and not done.rewrote) or (paths.is_log(writer.path) and not seen.read):
        return False
    if seen.kind is done.kind is Kind.LINK and seen.rewrote and not seen.read:
        return False
    is_vague = any(map(paths.is_vague, (reader.path, writer.path)))
    if is_vague and done.is_new and (seen.rewrote or reader.run.id < writer.run.id):
        return False
    if seen.is_disturbed_by(changed):
        return True
    spans = (seen.found, seen.read, seen.added, None if done.is_new else seen.missed)
    return any(span.last > changed.first for span in spans if span) and not (done.is_temporary and not seen.read)


def _stays_as_cache(history: History, writer: Touch, group: set[int]) -> bool:
    """Return whether the file is a cache that jobs which stand would have made just so."""
    if not writer.use.rewrote or writer.use.added or not caches.has_one_version(history, writer.path):
        return False
    users = {*history.rewriters(writer.path), *history.observers(writer.path)} - group
    standing = history.touches(writer.path, users, writer.run)
    if any(one.use.rewrote for one in standing):
        is_shared = all(caches.wrote_the_same(one.use, writer.use) for one in standing if one.use.rewrote)
    else:
        have_done_well = (
            one.run.has_ended and one.use.read_stamp == writer.use.left
            for one in standing
            if one.run.id < writer.run.id
        )
        is_shared = caches.looked_first(writer) and any(have_done_well)
    return history.was_absent(writer.path) and writer.use.exists and is_shared


def _in_the_way(history: History, run: Run, group: set[int]) -> Iterator[Touch]:
    for path, use in run.uses.items():
        own = Touch(run, path)
        if use.kind is Kind.FOLDER or databases.is_journal(own) or (paths.is_log(path) and not use.read):
            continue
        if use.added and not _added_nothing(own):
            # Rows can only be cut off the end of a table.
            others = _standing(history, path, history.changers(path), run, group)
            yield from (one for one in others if one.use.changed and one.use.changed.last > use.added.first)
        if use.listed:
            for entry in history.entries_of(path):
                others = _standing(history, entry, history.changers(entry), run, group)
                yield from others if history.leftover(entry, OPEN) else ()
                later = (one for one in others if one.run.id > run.id and listings.changes_listing(one))
                yield from (one for one in later if not listings.is_whole_download(history, own, one))
        if use.saw:
            yield from _hiding_its_input(history, own, group)
        if use.rewrote and _would_be_left_over(history, own, group):
            yield from _standing(history, path, history.changers(path), run, group)


def _would_be_left_over(history: History, own: Touch, group: set[int]) -> bool:
    """Return whether a job's version of a file, which some job looks at, can be undone only with its other writers."""
    path, use = own.path, own.use
    if paths.is_pattern(path) or use.kind is not Kind.FILE or _stays_as_cache(history, own, group):
        return False
    folders = history.related(paths.folder_of(path))
    is_listed = any(history.runs[job_id].uses[one].listed for one in folders for job_id in history.observers(one))
    undone = [Touch(history.runs[job_id], path) for job_id in history.changers(path) if job_id in group]
    standing = _standing(history, path, history.changers(path), own.run, group)
    return bool(history.observers(path) or is_listed) and bool(standing) and not _can_go_back(undone, standing)


def _added_nothing(touch: Touch) -> bool:
    return touch.use.added_bytes == 0 and not touch.use.rewrote


def _hiding_its_input(history: History, own: Touch, group: set[int]) -> Iterator[Touch]:
    """Yield the standing writers of a file that must be undone, or write again, for a job to find its right version."""
    run = own.run
    for path in history.related(own.path):
        standing = _standing(history, path, history.changers(path), run, group)
        if own.use.added:
            standing = [one for one in standing if one.use.rewrote]
        if any(map(paths.is_vague, (own.path, path))):
            standing = [one for one in standing if not one.use.is_new]
        is_spoiled = history.leftover(path, OPEN)
        is_gone_again = (
            len(history.changers(path)) == 1 and not is_spoiled and all(one.use.is_temporary for one in standing)
        )
        standing = [one for one in standing if one.use.kind is not Kind.FOLDER and not is_gone_again]
        if not standing or (_is_cache_of(history, own, standing) and not is_spoiled):
            continue
        yield from (one for one in standing if one.run.id > run.id)
        undone = [Touch(history.runs[job_id], path) for job_id in history.changers(path) if job_id in group]
        # A job that writes the file without reading it only has to find it there.
        needs_it = own.use.read or not own.use.rewrote or any(one.use.was_gone for one in undone)
        is_lost = undone and needs_it and not _can_go_back(undone, standing)
        if is_lost or is_spoiled:
            yield from standing
    yield from (Touch(history.runs[one.job], one.path) for one in writers.wrong_source(history, own))


def _is_cache_of(history: History, own: Touch, makers: list[Touch]) -> bool:
    """Return whether a job that runs again may find the file that these have made, since it has done well on it."""
    if not history.was_absent(path := makers[0].path) or not caches.has_one_version(history, path):
        return False
    return bool(own.use.found or own.use.rewrote) and all(one.use.exists and not one.use.added for one in makers)


def _can_go_back(undone: list[Touch], standing: list[Touch]) -> bool:
    """Return whether an undo can bring a file back to what the standing jobs have left."""
    first = first_change(one.use for one in undone)
    assert first.changed
    are_before = all(one.use.changed and one.use.changed.last < first.changed.first for one in standing)
    return are_before and (first.is_new or first.old_bytes is not None or not (first.rewrote or first.is_updated))


def spoiled(history: History, run: Run, kept: Iterable[str], group: set[int]) -> list[str]:
    """Return those of the files that an undo has had to leave which no job may take for the right version."""

    def is_result(writer: Touch) -> bool:
        use = writer.use
        if not use.rewrote or use.kind is not Kind.FILE or paths.is_log(writer.path) or not use.is_watched:
            return False
        if databases.is_journal(writer):
            return False
        is_download = (use.is_new or use.missed) and caches.has_one_version(history, writer.path) and use.reread
        return not (is_download and caches.looked_first(writer)) and not _stays_as_cache(history, writer, group)

    return [path for path in kept if not paths.is_pattern(path) and is_result(Touch(run, path))]
