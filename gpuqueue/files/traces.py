"""What an attempt has done with each path. Times are Unix seconds by Redis's clock."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple

from gpuqueue.files.records import ABSENT, NO_FILE, Stamp

OPEN = math.inf  # the end of a span that may last until its attempt ends
SPANS = ("missed", "found", "read", "listed", "rewrote", "added", "reread")  # the fields of a use that are spans
RACE_S = 1
UNKNOWN = 0  # in place of a digest
SEVERAL = Stamp(NO_FILE, 1)  # in place of the stamp of a file that was read in more than one version


class Span(NamedTuple):
    first: float
    last: float

    def overlaps(self, other: "Span") -> bool:
        return self.first <= other.last and other.first <= self.last


def joined(*spans: Span | None) -> Span | None:
    """Return the span from the first of these to the last."""
    given = [span for span in spans if span]
    return Span(min(span.first for span in given), max(span.last for span in given)) if given else None


class Kind(StrEnum):
    FILE = "file"
    FOLDER = "folder"
    LINK = "link"


@dataclass(slots=True)
class FileUse:
    """How a job has used one path, or the paths of a pattern. Only a `Tracer` changes one."""

    # What it saw of others' work. That ends when it has rewritten the file itself.
    missed: Span | None = None
    found: Span | None = None  # it saw that the path is there, also by reading it
    read: Span | None = None
    read_stamp: Stamp | None = None
    listed: Span | None = None
    picks: bool = False  # in place of that, if it writes in the folder too: it may have picked a run's number
    clears: bool = False  # it has deleted a folder here, or tried to delete what was not there
    # What it did.
    rewrote: Span | None = None  # from the first to the last time that it made, replaced, deleted or renamed it
    last_began: float = 0  # when the last of those began
    added: Span | None = None  # it appended, or updated in place
    added_bytes: int | None = 0  # None if that is not known
    is_updated: bool = False  # in place, so what it added cannot be cut off
    reread: Span | None = None  # it read what should be its own version
    reread_other_size: bool = False  # and that was shorter or longer than it had written it
    # The file before and after.
    kind: Kind = Kind.FILE
    old: Stamp = ABSENT
    old_bytes: bytes | None = None  # if they were kept
    old_mode: int | None = None
    moved_from: str = ""  # the name that it had before the job, if the job has only renamed it
    exists: bool = True
    was_gone: bool = False  # the job has deleted it at some time
    digest: int = UNKNOWN  # of what it wrote last
    versions: int = 0  # how often it wrote other bytes than the time before
    unseen_digest: int = UNKNOWN  # of a table that it has begun unseen, and so perhaps by appending
    closed: Stamp | None = None  # when it last closed the file
    left: Stamp | None = None  # when its attempt ended
    is_watched: bool = True  # False where reads are not recorded
    open_writes: int = 0  # only while it is a tracer's

    @property
    def changed(self) -> Span | None:
        return joined(self.rewrote, self.added) if self.added else self.rewrote

    @property
    def saw(self) -> Span | None:
        return joined(self.missed, self.found)

    @property
    def is_new(self) -> bool:
        """Return whether there was nothing at the path before the job changed it."""
        return self.old.size == NO_FILE

    @property
    def has_own_digest(self) -> bool:
        """Return whether the digest is of the bytes as the job wrote them, and not as the file held them afterwards."""
        return self.digest % 2 == 1

    @property
    def is_temporary(self) -> bool:
        return self.is_new and not self.exists

    def is_disturbed_by(self, change: Span) -> bool:
        """Return whether another job's change came between this job's writing the file and its reading it back."""
        return bool(self.reread and self.rewrote and change.overlaps(Span(self.rewrote.first, self.reread.last)))


UNUSED = FileUse()


def first_change(uses: Iterable[FileUse]) -> FileUse:
    """Return the first of several jobs' changes to one path, with the version that was there before them all.

    Jobs that change it at the same moment may have come upon each other's work, so the oldest version counts.
    """
    ordered = sorted(uses, key=lambda use: use.changed or ())
    first = ordered[0]
    rivals = [
        use for use in ordered if use.changed and first.changed and use.changed.first <= first.changed.first + RACE_S
    ]
    rivals = [first] if any(use.was_gone for use in rivals) else rivals
    oldest = _with_oldest_version(rivals)
    return replace(first, old=oldest.old, old_bytes=oldest.old_bytes, old_mode=oldest.old_mode)


def _with_oldest_version(uses: Sequence[FileUse]) -> FileUse:
    """Return the use that has the file's oldest version, and its bytes if any job kept them. They come in time order.

    A file that is being truncated is empty before it gets its new time, so the time alone does not name a version.
    """
    oldest = min(uses, key=lambda use: use.old.changed_ns)
    of_that_time = [use for use in uses if use.old.changed_ns == oldest.old.changed_ns]
    if oldest.old.size == 0 and (full := next((use for use in of_that_time if use.rewrote and use.old.size), None)):
        return replace(full, old_bytes=None)  # either may be true, so neither is put back
    return min((use for use in of_that_time if use.old == oldest.old), key=lambda use: use.old_bytes is None)


def merged(one: FileUse, other: FileUse) -> FileUse:
    """Return two uses of one path by one job as one. They may be of different ranks or attempts."""
    first, second = sorted((one, other), key=lambda use: use.changed.first if use.changed else OPEN)
    last = max(first, second, key=lambda use: use.changed.last if use.changed else -OPEN)
    if first.rewrote and second.saw and second.saw.first > first.rewrote.first:
        own = joined(second.read, second.reread)
        second = replace(second, missed=None, found=None, read=None, read_stamp=None, reread=own)
    stamps = {first.read_stamp, second.read_stamp} - {None}
    rewriter = max(first, second, key=lambda use: use.last_began)
    is_same = first.rewrote and second.rewrote and first.digest == second.digest != UNKNOWN
    sizes = (first.added_bytes, second.added_bytes)
    return replace(
        last,
        missed=joined(first.missed, second.missed),
        found=joined(first.found, second.found),
        read=joined(first.read, second.read),
        read_stamp=SEVERAL if len(stamps) > 1 else next(iter(stamps), None),
        listed=joined(first.listed, second.listed),
        picks=first.picks or second.picks,
        clears=first.clears or second.clears,
        rewrote=joined(first.rewrote, second.rewrote),
        last_began=rewriter.last_began,
        added=joined(first.added, second.added),
        added_bytes=None if None in sizes else sum(filter(None, sizes)),
        is_updated=first.is_updated or second.is_updated,
        reread=joined(first.reread, second.reread),
        reread_other_size=first.reread_other_size or second.reread_other_size,
        was_gone=first.was_gone or second.was_gone,
        old=first.old,
        old_bytes=first.old_bytes,
        old_mode=first.old_mode,
        digest=rewriter.digest,
        unseen_digest=rewriter.unseen_digest,
        versions=first.versions + second.versions - bool(is_same),
    )


@dataclass(frozen=True)
class Trace:
    """What one rank of one attempt has done with files, so far or in all."""

    uses: Mapping[str, FileUse] = field(default_factory=dict)  # by absolute path or pattern
    ended_at: float | None = None
    has_failed: bool = False
    was_stopped: bool = False
    lacks_changes: bool = False  # there were too many to record
    has_gaps: bool = False  # it was lost, or ran a program that is not watched, so it may have made more files


@dataclass(frozen=True)
class Run:
    """All that a job has done with files in the attempts that count."""

    id: int
    uses: Mapping[str, FileUse]
    started_at: float
    ended_at: float = OPEN
    attempt: int = 1  # the latest
    retried_at: float = 0  # when a person last had it run again
    has_failed: bool = False
    lacks_changes: bool = False
    has_gaps: bool = False

    @property
    def has_ended(self) -> bool:
        return self.ended_at < OPEN

    def is_compared_with(self, other: "Run") -> bool:
        """Return whether both belong to one run of their script. A retry begins another."""
        return self.ended_at >= other.retried_at and other.ended_at >= self.retried_at


def merged_uses(parts: Iterable[Mapping[str, FileUse]]) -> dict[str, FileUse]:
    uses: dict[str, FileUse] = {}
    for part in parts:
        for path, use in part.items():
            uses[path] = merged(uses[path], use) if path in uses else use
    return uses


def ended(uses: Mapping[str, FileUse], at: float, is_cut_off: bool = False) -> dict[str, FileUse]:
    """Return the uses of an attempt that has ended at this time, with no span left open.

    If it was stopped or lost, what it was still writing is no whole version.
    """

    def closed(use: FileUse) -> FileUse:
        ends = {
            name: Span(span.first, max(span.first, at))
            for name in SPANS
            if (span := getattr(use, name)) and span.last == OPEN
        }
        versions = use.versions + (is_cut_off and "rewrote" in ends)
        return replace(use, versions=versions, **ends) if ends else use  # type: ignore[arg-type]

    return {path: closed(use) for path, use in uses.items()}


@dataclass(frozen=True)
class Undone:
    """How an attempt was undone."""

    at: float
    kept: Sequence[str] = ()  # the paths that it changed, and that were left as they were
    spoiled: Sequence[str] = ()  # those of them that no job may take for the right version
    why: str = ""  # what it had seen, if it was undone for order
    places: Sequence[str] = ()  # the folders that hold what was set aside
    names: Sequence[str] = ()  # the first few of those files
    count: int = 0
    unwatched: Sequence[str] = ()  # the first few files that it wrote outside the watched folders, which stay
