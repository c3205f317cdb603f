"""Recognises a cache: a file that is written once, or with the same bytes by every job that writes it."""

from gpuqueue.files import paths
from gpuqueue.files.history import History, Touch
from gpuqueue.files.traces import UNKNOWN, FileUse, Span


def has_one_version(history: History, path: str) -> bool:
    """Return whether the batch has written the path with one content only."""
    ids = history.rewriters(path)
    if len(ids) == 1:
        use = history.runs[ids[0]].uses[path]
        return use.versions <= 1 or paths.is_pattern(path)
    return bool(ids) and len(history.contents(path)) <= 1


def wrote_the_same(one: FileUse, other: FileUse) -> bool:
    """Return whether two jobs that have rewritten a path are known to have written the same bytes."""
    if not (one.rewrote and other.rewrote and one.digest == other.digest != UNKNOWN):
        return False
    overlap = Span(one.last_began, one.rewrote.last).overlaps(Span(other.last_began, other.rewrote.last))
    return one.has_own_digest or not overlap


def looked_first(writer: Touch) -> bool:
    """Return whether the job had found the path missing, or a folder above it, as one does before it fills a cache."""
    uses = (writer.run.uses.get(path) for path in (writer.path, *paths.folders_above(writer.path)))
    return any(use.missed for use in uses if use)


def is_download(writer: Touch, reader: Touch) -> bool:
    """Return whether a job has made a file only because it lacked it, and then used it as the other job does."""
    return looked_first(writer) and bool(writer.use.reread or reader.use.rewrote)
