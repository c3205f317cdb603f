"""Turns an attempt's records into the uses of a trace, a part at a time and in bounded memory."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpuqueue.files import paths, shrinking
from gpuqueue.files.records import A_FOLDER, A_LINK, ABSENT, Record, Stamp, Use
from gpuqueue.files.traces import OPEN, SEVERAL, UNKNOWN, FileUse, Kind, Span, joined, merged

SHRINK_AT = 3 * (shrinking.MAX_CHANGED + shrinking.MAX_SEEN)
MAX_OPEN = 4096
SMALL_BYTES, SMALL_READ_S = 1024**2, 1.0  # a small file is read at once; a large one may stay open to the end
KINDS: dict[str, Kind] = {Use.MAKE_FOLDER: Kind.FOLDER, Use.MAKE_LINK: Kind.LINK}
KINDS_BY_SIZE = {A_FOLDER: Kind.FOLDER, A_LINK: Kind.LINK}
SIGHTS = (Use.LOOK, Use.READ, Use.LIST, Use.MISS)
ADDITIONS = (Use.APPEND, Use.UPDATE)
OPENINGS = (Use.MAKE, Use.WRITE, *ADDITIONS)
CHANGES = (*OPENINGS, *KINDS, Use.DELETE, Use.MOVE_FROM, Use.MOVE_TO)


class _Source(NamedTuple):
    """The first half of a rename."""

    record: Record
    written: FileUse | None  # its use until then, if the job had changed it


class Tracer:
    def __init__(self, roots: Sequence[str], home: str = "") -> None:
        """`roots` are the watched folders."""
        self._roots, self._home = roots, home
        self._uses: dict[str, FileUse] = {}
        self._has_shrunk = False
        self._open: dict[int, tuple[FileUse, Record]] = {}  # the writes that have not been closed, by their times
        self._kept: dict[tuple[str, Stamp], tuple[bytes, int]] = {}  # old bytes, with their modes
        self._source: _Source | None = None
        self.lacks_changes = False

    def add(self, records: Iterable[Record], clock_offset_s: float = 0) -> None:
        """Take in more records, in order of time. The offset turns the node's time into Redis's."""
        for record in records:
            at = round(record.time_ns / 1e9 + clock_offset_s, 5)
            if record.use == Use.CLOSE:
                self._close(record, at)
            elif record.use == Use.KEPT:
                mode, _, path = record.path.partition(" ")
                self._kept[path, record.stamp] = record.content, int(mode[:4]) if mode.isdecimal() else 0
            elif not record.path.startswith("/") or paths.is_programs_own(record.path, self._roots, self._home):
                continue
            elif record.use in SIGHTS:
                self._see(record, at)
            elif record.use == Use.CLEAR and (use := self._uses.get(record.path)):
                use.clears = True
            elif record.use in CHANGES:
                self._change(record, at)
            elif record.use == Use.RENAMED:
                self._follow_rename(record, at)
            elif record.use == Use.MAYBE_APPENDED and (use := self._uses.get(record.path)):
                use.unseen_digest = UNKNOWN if paths.is_log(record.path) else record.stamp.changed_ns
            elif record.use == Use.LEFT and (use := self._uses.get(record.path)) and use.changed:
                use.left = record.stamp
            if len(self._uses) > SHRINK_AT:
                self.shrink()

    def shrink(self, share: float = 1) -> None:
        count = len(self._uses)
        self.lacks_changes |= shrinking.shrink(self._uses, share)
        self._has_shrunk |= len(self._uses) < count

    def uses(self, code_folders: Collection[str] = ()) -> dict[str, FileUse]:
        """Return a copy of the uses so far. `code_folders` are those that hold frozen Python files."""
        self.shrink()
        uses = {path: _finished(path, use) for path, use in self._uses.items()}
        written_in = {folder for path, use in uses.items() if use.changed for folder in paths.folders_above(path)}
        with_code = {paths.folder_of(path) for path, use in uses.items() if path.endswith(".py") and use.found}
        for path, use in uses.items():
            if use.listed and (path in with_code or path in code_folders):
                use.listed = None  # Python lists these to find modules
            elif use.listed and (path in written_in or use.rewrote):
                use.listed, use.picks = None, True
        return {path: use for path, use in uses.items() if use.saw or use.changed}

    def _use_of(self, path: str, changes: bool) -> FileUse:
        """Return the use of the path, or of the pattern that has come to stand for it."""
        if use := self._uses.get(path):
            return use
        for pattern in paths.wider_patterns(path) if self._has_shrunk else ():
            if (use := self._uses.get(pattern)) and (use.changed or not changes):
                return use
        return self._uses.setdefault(path, FileUse())

    def _see(self, record: Record, at: float) -> None:
        use, now = self._use_of(record.path, changes=False), Span(at, at)
        is_first_of_many = paths.is_pattern(record.path)  # the library notes no other
        if record.use == Use.READ and record.stamp.size != A_FOLDER:
            is_brief = record.stamp.size < SMALL_BYTES and not is_first_of_many
            _read(use, Span(at, at + SMALL_READ_S if is_brief else OPEN), record.stamp)
        elif use.rewrote:
            use.picks |= record.use == Use.LIST
            if (record.use == Use.MISS) == use.exists and use is self._uses.get(record.path):
                use.reread = joined(use.reread, now)  # it is not as the job has left it
        elif record.use == Use.MISS:
            use.missed = joined(use.missed, Span(at, OPEN) if is_first_of_many else now)
        else:
            use.found = joined(use.found, now)
            if record.use == Use.LIST:
                use.listed = joined(use.listed, now)

    def _change(self, record: Record, at: float) -> None:
        source, self._source = self._source, None
        if record.use in ADDITIONS:
            use = self._uses.setdefault(record.path, FileUse())
        else:
            use = self._use_of(record.path, changes=True)
        if not use.changed:
            use.old = ABSENT if record.use in (Use.MAKE, *KINDS) else record.stamp
            use.old_bytes, use.old_mode = self._kept.get(
                (record.path, use.old), (b"" if not use.old.size else None, None)
            )
            use.is_watched = record.is_watched
        if record.use in ADDITIONS:
            use.added, use.exists, use.moved_from = joined(use.added, Span(at, at)), True, ""
            use.is_updated |= record.use == Use.UPDATE
        elif use is self._uses.get(record.path):
            self._rewrite(use, record, at, source)
        else:
            use.rewrote, use.last_began = joined(use.rewrote, Span(at, at)), at
            if use.is_new and record.use in (Use.WRITE, Use.MOVE_TO):
                use.old = record.stamp
        if record.use in OPENINGS:
            use.open_writes += 1
            self._open[record.time_ns] = (use, record)
            if len(self._open) > MAX_OPEN:
                del self._open[next(iter(self._open))]

    def _rewrite(self, use: FileUse, record: Record, at: float, source: _Source | None) -> None:
        """Note that a path was made, replaced, deleted or renamed."""
        if record.use == Use.MOVE_FROM:
            self._source = _Source(record, replace(use) if use.changed else None)
            _read(use, Span(at, at), record.stamp)  # what is there goes on under the new name
        use.rewrote, use.last_began, use.open_writes = joined(use.rewrote, Span(at, at)), at, 0
        use.exists, use.moved_from = record.use not in (Use.DELETE, Use.MOVE_FROM), ""
        if not use.exists:
            use.was_gone = True
            use.kind = KINDS_BY_SIZE.get(record.stamp.size, Kind.FILE)
            use.clears |= use.kind is Kind.FOLDER
        elif record.use == Use.MOVE_TO:
            self._arrive(use, record, source, at)
        else:
            use.kind, use.closed, use.versions = KINDS.get(record.use, Kind.FILE), None, use.versions + 1
        if use.kind is Kind.LINK:  # every path that passes it now leads elsewhere
            self._uses[record.path + paths.BELOW] = replace(use, missed=None, found=None, read=None, reread=None)

    def _arrive(self, use: FileUse, record: Record, source: _Source | None, at: float) -> None:
        """Note the second half of a rename."""
        digest = source.written.digest if source and source.written else UNKNOWN
        use.versions += not (use.versions and digest == use.digest != UNKNOWN)
        use.digest, use.closed = digest, source.record.stamp if source else None
        use.kind = KINDS_BY_SIZE.get(source.record.stamp.size, Kind.FILE) if source else Kind.FILE
        if source:
            use.moved_from = source.written.moved_from if source.written else source.record.path
        if source and use.kind is Kind.FOLDER:
            self._move_contents(source, record, at)

    def _move_contents(self, source: _Source, target: Record, at: float) -> None:
        old_top, now = source.record.path, FileUse(rewrote=Span(at, at), last_began=at, is_watched=target.is_watched)
        for path, old in list(self._uses.items()):
            if path.startswith(f"{old_top}/") and old.changed and old.exists:
                new_path = target.path + path.removeprefix(old_top)
                new = replace(now, kind=old.kind, digest=old.digest, versions=1, closed=old.closed)
                self._uses[new_path] = merged(self._uses[new_path], new) if new_path in self._uses else new
                old.exists = False
        if not (source.written and source.written.is_new):  # it holds files that the job has never named
            seen = Span(at, at)
            self._uses[old_top + paths.BELOW] = replace(
                now, old=Stamp(A_FOLDER), exists=False, was_gone=True, found=seen, read=seen
            )
            self._uses[target.path + paths.BELOW] = now

    def _follow_rename(self, record: Record, at: float) -> None:
        """Note a rename that the library has only seen the result of, unless it saw the call too."""
        source, opening = self._open.get(record.stamp.changed_ns, (None, None))
        if not (source and opening and source.exists):
            return
        before = self._uses.get(record.path, FileUse())
        old = (before.read_stamp or Stamp(1)) if before.found else ABSENT
        self._change(opening._replace(use=Use.MOVE_FROM, stamp=Stamp(0)), at)
        self._change(opening._replace(use=Use.MOVE_TO, stamp=old, path=record.path), at)
        target = self._use_of(record.path, changes=True)
        self._open[record.stamp.changed_ns] = (target, opening._replace(path=record.path))

    def _close(self, record: Record, at: float) -> None:
        """Note a write's end. Its number is the digest of a rewrite, or 0, and otherwise how many bytes it wrote."""
        opened_ns, _, digits = record.path.partition(" ")
        if not (opened_ns.isdecimal() and digits.isdecimal() and len(record.path) < 64):
            return
        if not (opened := self._open.pop(int(opened_ns), None)):
            return
        (use, opening), digest = opened, int(digits) % 2**64
        use.open_writes = max(0, use.open_writes - 1)
        if opening.use in ADDITIONS:
            _close_addition(
                use, opening, record.stamp, digest % 2**48, Span(at - (record.time_ns - opening.time_ns) / 1e9, at)
            )
            return
        use.rewrote = joined(use.rewrote, Span(at, at))
        if use is self._uses.get(opening.path):
            use.versions -= use.versions > 1 and digest == use.digest != UNKNOWN
            use.digest, use.closed = digest, record.stamp
        else:
            shrinking.add_to_digest(use, digest)


def _close_addition(use: FileUse, opening: Record, stamp: Stamp, written_bytes: int, span: Span) -> None:
    use.closed = stamp
    if opening.use == Use.UPDATE and written_bytes and use.added_bytes == 0 and not use.open_writes:
        # A database writes at given offsets. This is a file that was loaded and saved through one handle.
        use.added, use.is_updated = None, False
        if opening.stamp.size > 0:
            _read(use, span, opening.stamp)
        use.rewrote, use.last_began = joined(use.rewrote, span), span.first
        use.digest, use.versions = UNKNOWN, use.versions + 1
        return
    use.added = joined(use.added, span)
    if opening.use == Use.UPDATE and stamp != opening.stamp:
        use.added_bytes = None
    elif use.added_bytes is not None:
        use.added_bytes += written_bytes


def _read(use: FileUse, span: Span, stamp: Stamp) -> None:
    if use.rewrote:
        use.reread = joined(use.reread, span)
        if use.closed and not use.open_writes and stamp.size >= 0:
            use.reread_other_size |= stamp.size != use.closed.size
    else:
        use.found, use.read = joined(use.found, Span(span.first, span.first)), joined(use.read, span)
        use.read_stamp = stamp if use.read_stamp in (None, stamp) else SEVERAL


def _finished(path: str, use: FileUse) -> FileUse:
    """Return a copy in which a write that has not been closed lasts to the attempt's end."""
    copy = replace(use, open_writes=0)
    if use.open_writes and use.added:
        is_untouched = not use.rewrote and use.left == use.old
        copy.added, copy.added_bytes = Span(use.added.first, OPEN), 0 if is_untouched else None
    elif use.open_writes and use.rewrote:
        copy.rewrote, copy.closed = Span(use.rewrote.first, OPEN), None
        copy.digest = use.digest if paths.is_pattern(path) else UNKNOWN
    return copy
