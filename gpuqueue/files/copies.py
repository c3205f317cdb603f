"""Judges jobs that each have a copy of their project, as with `--sync`.

Such a job sees what the jobs that it waited for have written there, and nothing of any other, whenever that ran.
"""

from collections import ChainMap
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import BinaryIO

from gpuqueue.files import paths
from gpuqueue.files.history import History, Touch
from gpuqueue.files.rules import databases, listings, sights, writers
from gpuqueue.files.rules.conflict import Conflict, What
from gpuqueue.files.traces import SPANS, UNKNOWN, FileUse, Kind, Span

FAR_AHEAD_S = 10**9
WITH_HEADER = (".csv", ".tsv")
MAX_HEADER_BYTES = 1 << 16

IsApart = Callable[[int, int], bool]  # whether an earlier job's outputs were kept from a later one


def is_table(use: FileUse) -> bool:
    """Return whether a job has only appended to a file, so that its bytes can follow those of another copy."""
    return bool(use.added) and not use.rewrote and not use.is_updated


def first_row(rows: BinaryIO, offset: int, table: BinaryIO, name: str) -> int:
    """Return from where a copy's bytes follow another's. Where both have begun a table, its header is not repeated."""
    if offset or not name.endswith(WITH_HEADER):
        return offset
    header = rows.readline(MAX_HEADER_BYTES)
    return len(header) if header == table.readline(MAX_HEADER_BYTES) and rows.read(1) else 0


def conflicts_of(history: History, job_id: int, is_apart: IsApart) -> list[Conflict]:
    """Return the conflicts that a job has a part in: where one lacked a file that an earlier one had written."""
    run, found = history.runs[job_id], set[Conflict]()

    def earlier(path: str) -> list[Touch]:
        return history.touches(path, [n for n in history.changers(path) if n < job_id and is_apart(n, job_id)], run)

    def later(path: str, ids: set[int]) -> list[Touch]:
        return history.touches(path, [n for n in ids if n > job_id and is_apart(job_id, n)], run)

    for path, use in run.uses.items():
        own = Touch(run, path)
        for same in history.related(path):
            for writer in earlier(same) if use.saw or use.changed else ():
                found.update(_of_sight(history, own, writer))
            for reader in later(same, history.users(same)) if use.changed else ():
                found.update(_of_sight(history, reader, own))
        for entry in history.entries_of(path) if use.listed else ():
            for writer in earlier(entry):
                found.update(_of_listing(history, own, writer))
        for folder in history.related(paths.folder_of(path)) if use.changed else ():
            for reader in later(folder, set(history.listers(folder))):
                found.update(_of_listing(history, reader, own))
        for entry in _cleared_by(history, path) if use.clears else ():
            for writer in earlier(entry):
                found.update(_of_clearing(own, writer))
        for cleared in _clearing(history, path) if use.changed else ():
            for clearer in later(cleared, history.clearers(cleared)):
                found.update(_of_clearing(clearer, own))
    return sorted(found)


def _cleared_by(history: History, cleared: str) -> Iterator[str]:
    """Yield the known paths that go with a deleted one. If a shell's pattern matches nothing, `rm` gets it as it is."""
    if not (top := paths.above_wildcards(cleared)):
        return history.below(cleared)
    return (path for path in history.below(top) if paths.is_under_match(path, cleared))


def _clearing(history: History, path: str) -> Iterator[str]:
    """Yield the folders and the shell's patterns whose deletion takes a path with it."""
    yield from paths.folders_above(path)
    yield from (pattern for pattern in history.cleared_patterns if paths.is_under_match(path, pattern))


def _of_sight(history: History, reader: Touch, writer: Touch) -> Iterator[Conflict]:
    seen, done = reader.use, writer.use
    is_decided = writer.run.has_ended and (reader.run.has_ended or not seen.changed)
    if not is_decided or done.is_temporary or (is_table(seen) and not seen.read):
        return
    if reader.path == writer.path and writers.chose_same_name(reader, writer):
        yield Conflict(reader.run.id, writer.run.id, reader.path, What.SAME_NAME)
    elif reader.path == writer.path and _cannot_be_joined(reader, writer):
        yield Conflict(reader.run.id, writer.run.id, reader.path, What.TOO_EARLY)
    elif seen.saw:
        yield from sights.of_pair(history, reader, _unseen(writer))


def _of_listing(history: History, reader: Touch, writer: Touch) -> Iterator[Conflict]:
    if writer.run.has_ended:
        yield from listings.of_pair(history, reader, _unseen(writer))


def _of_clearing(clearer: Touch, writer: Touch) -> Iterator[Conflict]:
    """Yield a conflict if a job has emptied its own copy of a folder, in which an earlier job leaves a file."""
    if not (writer.run.has_ended and clearer.run.has_ended and writer.use.exists):
        return
    own = clearer.run.uses.get(writer.path)
    if not (own and own.rewrote and not paths.is_pattern(writer.path) and (own.exists or not own.is_new)):
        yield Conflict(clearer.run.id, writer.run.id, clearer.path, What.TOO_EARLY)


def _unseen(writer: Touch) -> Touch:
    """Return a change as if it were made after the other job's end. The rules for one disk then apply."""
    use = writer.use
    spans = {
        name: Span(span.first + FAR_AHEAD_S, span.last + FAR_AHEAD_S) for name in SPANS if (span := getattr(use, name))
    }
    late = replace(use, last_began=use.last_began + FAR_AHEAD_S, **spans)  # type: ignore[arg-type]
    return Touch(replace(writer.run, uses=ChainMap({writer.path: late}, writer.run.uses)), writer.path)  # type: ignore[arg-type]


def _cannot_be_joined(later: Touch, earlier: Touch) -> bool:
    """Return whether a job has, or may have, changed a file in place without the other's changes in it."""
    is_result = later.use.exists and earlier.use.exists and not databases.is_journal(later)
    may_lack_rows = later.use.unseen_digest not in (UNKNOWN, earlier.use.unseen_digest)
    return is_result and (may_lack_rows or (later.use.is_updated and later.use.added_bytes != 0))


def clashes(history: History, is_apart: IsApart) -> Iterator[tuple[int, int, str]]:
    """Yield two jobs and a path if the later's file would hide the other's, where on one disk nothing had been lost."""
    for path in sorted({path for run in history.runs.values() for path, use in run.uses.items() if use.changed}):
        *others, last = (Touch(history.runs[job_id], path) for job_id in sorted(history.changers(path)))
        if last.use.kind is not Kind.FILE or paths.is_log(path) or paths.is_pattern(path) or is_table(last.use):
            continue
        for other in others:
            if is_apart(other.run.id, last.run.id) and _clash(last, other):
                yield other.run.id, last.run.id, path


def _clash(last: Touch, other: Touch) -> bool:
    digests = (last.use.digest, other.use.digest)
    differ = last.use.exists and other.use.exists and UNKNOWN not in digests and digests[0] != digests[1]
    would_have_kept = last.use.read or (last.use.missed and last.use.added)
    return writers.chose_same_name(last, other) or _cannot_be_joined(last, other) or bool(differ and would_have_kept)
