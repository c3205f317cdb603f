"""The runs of a batch's jobs, indexed so that checking one costs about as much however many there are."""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuqueue.files import paths
from gpuqueue.files.records import ABSENT
from gpuqueue.files.traces import OPEN, UNKNOWN, FileUse, Run, Span, Undone

FEW = 16
UNDECIDED = 0  # in place of the content of a write that goes on


class Touch(NamedTuple):
    """One job's use of one path or pattern."""

    run: Run
    path: str

    @property
    def use(self) -> FileUse:
        return self.run.uses[self.path]


class OldVersion(NamedTuple):
    """What an attempt that has been undone had made of a file."""

    job: int
    path: str
    span: Span  # from when it was written until it was set aside or, if it is left, until it was whole
    is_left: bool = False  # it is still in place, since what it had replaced could not be brought back
    is_new: bool = False
    exists: bool = True  # False if the attempt has deleted the file


def old_versions(run: Run, undone: Undone) -> list[OldVersion]:
    kept, spoiled = set(undone.kept), set(undone.spoiled)
    return [
        OldVersion(run.id, path, changed, True, use.is_new, use.exists and use.left != ABSENT)
        if path in spoiled
        else OldVersion(run.id, path, Span(changed.first, undone.at), False, use.is_new)
        for path, use in run.uses.items()
        if (changed := use.changed) and (path in spoiled or path not in kept) and not paths.is_pattern(path)
    ]


@dataclass
class _Users:
    """The ids of the jobs that have used one path."""

    changers: set[int] = field(default_factory=set)
    rewriters: list[int] = field(default_factory=list)  # in order
    observers: set[int] = field(default_factory=set)
    listers: set[int] = field(default_factory=set)
    clearers: set[int] = field(default_factory=set)
    affected_by_additions: set[int] = field(default_factory=set)
    contents: Counter[int] = field(default_factory=Counter)  # how many of the rewriters have each digest
    makers: int = 0  # how many of them found nothing there
    deleters: int = 0


class History:
    def __init__(self, runs: Iterable[Run] = ()) -> None:
        self.runs: dict[int, Run] = {}
        self.awaited: set[int] = set()  # the jobs that were undone or retried, and have not started again
        self.rewritten: set[str] = set()  # the paths with several writers that have changed since this was emptied
        self.old: dict[str, set[OldVersion]] = defaultdict(set)  # by path
        self.cleared_patterns: set[str] = set()  # those of a shell that a job has tried to delete
        self._ids: list[int] = []
        self._ends: list[tuple[float, int]] = []
        self._users: dict[str, _Users] = {}
        self._children: dict[str, set[str]] = defaultdict(set)
        self._has_patterns = False
        self._peers: tuple[Run, set[int]] | None = None
        for run in runs:
            self._add(run)

    def replace(self, job_id: int, run: Run | None, old: Sequence[OldVersion] = ()) -> None:
        """Take a job's run, or that it has none, in place of what was known."""
        self._remove(job_id)
        self.awaited.add(job_id)
        if run:
            self.awaited.remove(job_id)
            self._add(run)
        for version in old:
            self.old[version.path].add(version)
            if version.path not in self._users:
                self._add_path(version.path)
            self.rewritten.update([version.path] if version.is_left else [])

    def _add(self, run: Run) -> None:
        self.runs[run.id] = run
        insort(self._ids, run.id)
        insort(self._ends, (run.ended_at, run.id))
        for path, use in run.uses.items():
            users = self._users.get(path) or self._add_path(path)
            if use.saw or use.reread or use.added:
                users.observers.add(run.id)
                if not use.added or (use.is_updated and run.has_failed):
                    users.affected_by_additions.add(run.id)
            if use.listed:
                users.listers.add(run.id)
            if use.clears:
                users.clearers.add(run.id)
                self.cleared_patterns.update([path] if paths.above_wildcards(path) else [])
            if use.changed:
                users.changers.add(run.id)
            if use.rewrote:
                insort(users.rewriters, run.id)
                users.contents[_content(run, path)] += 1
                users.makers += _found_nothing(use, path)
                users.deleters += use.was_gone
                if len(users.rewriters) > 1:
                    self.rewritten.add(path)

    def _add_path(self, path: str) -> _Users:
        self._has_patterns |= paths.is_pattern(path)
        child = path
        for folder in paths.folders_above(path):
            if child in self._children[folder]:
                break
            self._children[folder].add(child)
            child = folder
        return self._users.setdefault(path, _Users())

    def _remove(self, job_id: int) -> None:
        self._peers = None
        if not (run := self.runs.pop(job_id, None)):
            return
        del self._ids[bisect_left(self._ids, job_id)]
        del self._ends[bisect_left(self._ends, (run.ended_at, job_id))]
        for path, use in run.uses.items():
            users = self._users[path]
            for ids in (users.observers, users.listers, users.clearers, users.affected_by_additions, users.changers):
                ids.discard(job_id)
            if use.rewrote:
                del users.rewriters[bisect_left(users.rewriters, job_id)]
                users.makers -= _found_nothing(use, path)
                users.deleters -= use.was_gone
                users.contents[content := _content(run, path)] -= 1
                if not users.contents[content]:
                    del users.contents[content]

    def related(self, path: str) -> Iterator[str]:
        """Yield the known paths and patterns that may name the same file as this one, itself included."""
        if path in self._users:
            yield path
        if self._has_patterns:
            yield from filter(self._users.__contains__, paths.covering_patterns(path))
        if paths.is_pattern(path):
            yield from (one for one in self.below(paths.top_of(path)) if path in paths.covering_patterns(one))

    def below(self, folder: str) -> Iterator[str]:
        for child in self._children.get(folder, ()):
            if child in self._users:
                yield child
            yield from self.below(child)

    def entries_of(self, folder: str) -> Iterator[str]:
        """Yield the known paths and patterns that a listing of this folder, or pattern of folders, may have shown."""
        if paths.is_pattern(folder):
            below = self.below(paths.top_of(folder))
            yield from (one for one in below if folder in (up := paths.folder_of(one), *paths.covering_patterns(up)))
            return
        for same in self.related(folder):
            yield from filter(self._users.__contains__, self._children.get(same, ()))
        for above in paths.wider_patterns(folder) if self._has_patterns else ():
            if above not in self._users:
                yield from filter(self._users.__contains__, self._children.get(above, ()))

    def users(self, path: str) -> set[int]:
        users = self._users.get(path)
        return users.changers | users.observers if users else set()

    def changers(self, path: str) -> Collection[int]:
        return self._users[path].changers

    def observers(self, path: str) -> Collection[int]:
        return self._users[path].observers

    def listers(self, path: str) -> Collection[int]:
        return self._users[path].listers

    def clearers(self, path: str) -> set[int]:
        return self._users[path].clearers if path in self._users else set()

    def affected_by_additions(self, path: str) -> Collection[int]:
        """Return the observers of a path, without those that have added to it themselves and come to no harm."""
        return self._users[path].affected_by_additions

    def rewriters(self, path: str) -> Sequence[int]:
        """Return the ids of the jobs that have made, replaced or deleted a path, in order."""
        return self._users[path].rewriters if path in self._users else ()

    def last_rewriter(self, path: str, before_id: int) -> int | None:
        ids = self.rewriters(path)
        return ids[place - 1] if (place := bisect_left(ids, before_id)) else None

    def contents(self, path: str) -> Collection[int]:
        """Return one number for each different content that those jobs have written."""
        contents = self._users[path].contents
        return contents.keys() - {UNDECIDED} if len(contents) < FEW else contents  # only whether they are few matters

    def has_first_other_content(self, run: Run, path: str) -> bool:
        """Return whether only this job has written other bytes than the rest."""
        content = _content(run, path)
        return len(self.contents(path)) == 2 and content != UNDECIDED and self._users[path].contents[content] == 1

    def leftover(self, path: str, at: float) -> OldVersion | None:
        """Return the undone version that was still in place at that time, if one was."""
        if not (left := [one for one in self.old.get(path, ()) if one.is_left and one.span.first < at]):
            return None
        last = max(left, key=lambda version: version.span.last)
        rewrites = (self.runs[job_id].uses[path] for job_id in self.rewriters(path))
        is_gone = any(use.rewrote and _rewrote_between(use, last.span.last, at) for use in rewrites)
        return None if is_gone else last

    def was_absent(self, path: str) -> bool:
        """Return whether there was nothing at the path before the first job changed it."""
        users = self._users[path]
        if users.makers in (0, len(users.rewriters)) or not users.deleters:
            return users.makers > 0
        uses = (self.runs[job_id].uses[path] for job_id in users.rewriters)
        return _found_nothing(min(uses, key=lambda use: use.rewrote or ()), path)

    def touches(self, path: str, ids: Iterable[int], beside: Run) -> list[Touch]:
        """Return the uses of a path by those of the jobs that belong to the same run of the script."""
        runs = (self.runs[job_id] for job_id in sorted(ids) if job_id != beside.id)
        return [Touch(run, path) for run in runs if run.is_compared_with(beside)]

    def peers(self, run: Run, among: Collection[int]) -> set[int]:
        """Return those of the jobs that did not run strictly in bash's order with this one."""
        first_later = bisect_left(self._ids, run.id)
        if len(among) <= max(FEW, len(self._ids) - first_later):
            return {job_id for job_id in among if _are_peers(run, self.runs[job_id])}
        if not self._peers or self._peers[0] is not run:
            candidates = {*self._ended_since(run.started_at), *self._ids[first_later:]}
            self._peers = run, {job_id for job_id in candidates if _are_peers(run, self.runs[job_id])}
        peers = self._peers[1]
        if isinstance(among, list):
            return {job_id for job_id in peers if _holds(among, job_id)}
        return peers.intersection(among)

    def concurrent(self, run: Run, ordered: Sequence[int]) -> set[int]:
        """Return those of the jobs that ran at the same time as this one."""
        candidates = ordered if len(ordered) <= FEW else self._ended_since(run.started_at)
        others = (self.runs[job_id] for job_id in candidates if _holds(ordered, job_id))
        return {other.id for other in others if _are_peers(run, other) and _ran_together(run, other)}

    def _ended_since(self, at: float) -> list[int]:
        """Return the jobs that have ended since that time, or still run."""
        return [job_id for _, job_id in self._ends[bisect_left(self._ends, (at, 0)) :]]


def _holds(ordered: Sequence[int], job_id: int) -> bool:
    place = bisect_left(ordered, job_id)
    return place < len(ordered) and ordered[place] == job_id


def _ran_together(one: Run, other: Run) -> bool:
    return Span(one.started_at, one.ended_at).overlaps(Span(other.started_at, other.ended_at))


def _found_nothing(use: FileUse, path: str) -> bool:
    """Return whether a writer made the file, or had missed it. The job that made it may since have been undone."""
    return use.is_new or (bool(use.missed) and not paths.is_pattern(path))


def _rewrote_between(use: FileUse, after: float, before: float) -> bool:
    assert use.rewrote
    return any(after < at < before for at in (use.rewrote.first, use.last_began))


def _are_peers(one: Run, other: Run) -> bool:
    earlier, later = (one, other) if one.id < other.id else (other, one)
    return earlier is not later and later.started_at < earlier.ended_at


def _content(run: Run, path: str) -> int:
    """Return the digest of what the job has written or, if that is not one known content, a number of its own."""
    use = run.uses[path]
    if use.rewrote and use.rewrote.last == OPEN:
        return UNDECIDED
    is_known = use.digest != UNKNOWN and (use.versions <= 1 or paths.is_pattern(path))
    return use.digest if is_known else -run.id
