"""Plans an undo: what is set aside or put back, so that some jobs can start afresh. Nothing is ever deleted."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from gpuqueue.files import paths
from gpuqueue.files.history import History, Touch
from gpuqueue.files.records import ABSENT, Stamp
from gpuqueue.files.rules import caches
from gpuqueue.files.traces import UNUSED, FileUse, Kind, Run, Span, first_change

CLOCK_SLACK_S = 2  # file servers keep their own time
LOST_SLACK_S = 60  # a lost attempt may have gone on for a while after its last sign of life
# Why a job gets no clean start.
SHARED_TABLE = "others have also written to {path}, which would get its rows twice"
USED_TABLE = "another job has used {path}, which would get its rows twice"
REPLACED_INPUT = "it has replaced {path}, which it reads"
UPDATED = "it has changed {path} in place"
MOVED_INPUT = "{path} cannot be moved back"
SHARED_FOLDER = "its files cannot be told from others' in {path}"
UNRECORDED = "it has changed more files than could be recorded"


class Action(StrEnum):
    MOVE = "move"  # set a file aside
    CUT = "cut"  # set aside what was appended to it
    RESTORE = "restore"  # set it aside, and put back the bytes that it replaced
    MOVE_MATCHES = "move matches"  # set aside the job's files that fit a pattern
    REMOVE_FOLDER = "remove folder"  # once it is empty
    MOVE_BACK = "move back"  # give a file or folder its old name


@dataclass(frozen=True)
class Change:
    """One step of an undo. It is left out if someone has changed the file since, and then an `obstacle` counts."""

    action: Action
    job: int
    path: str
    ran: Span  # a file that was last changed at another time is someone else's
    stamp: Stamp | None = None  # in place of that, if it is known how the job has left it
    obstacle: str = ""
    made_folders: Collection[str] = ()  # those above it that are undone too
    size: int = 0  # what a cut leaves
    added_bytes: range | None = None  # how much it may take, if that is known
    content: bytes = b""
    mode: int | None = None  # of the file that had that content
    old_ns: int = 0  # when the version that is put back was written, if that is known
    names: Sequence[str] | None = None  # the files of a pattern, if they are known
    old_path: str = ""
    with_logs: bool = False  # a folder's logs go with it
    with_strays: bool = False  # so do files that no record names


class Obstacle(NamedTuple):
    why: str
    path: str = ""

    def describe(self, cwd: str) -> str:
        return self.why.replace("{path}", paths.shown(paths.top_of(self.path), cwd))


@dataclass
class UndoPlan:
    changes: list[Change] = field(default_factory=list)
    obstacles: dict[int, Obstacle] = field(default_factory=dict)  # by job


def plan(
    runs: Sequence[Run],
    standing: Sequence[Run],
    logs: Collection[str] = (),
    new_files: Mapping[int, Collection[str]] | None = None,
) -> UndoPlan:
    """Return the undo of some runs together.

    `standing` are the other jobs' runs, and `logs` any `--output` files. `new_files` has every file that a job has
    made, if its own records are at hand.
    """
    scene = _Scene(History(runs), History(standing), logs, new_files or {})
    scene.plan.obstacles = {run.id: Obstacle(UNRECORDED) for run in runs if run.lacks_changes}
    # The deepest come first, so that a folder is empty when its turn comes.
    for path in sorted({path for run in runs for path, use in run.uses.items() if use.changed}, reverse=True):
        _Path(scene, path).plan()
    scene.plan.changes.sort(key=lambda change: change.action is Action.MOVE_BACK)  # their old places are free by then
    return scene.plan


@dataclass
class _Scene:
    """What concerns all the paths of one undo."""

    undone: History
    others: History
    logs: Collection[str]
    new_files: Mapping[int, Collection[str]]
    plan: UndoPlan = field(default_factory=UndoPlan)

    def uses_by_others(self, path: str) -> list[FileUse]:
        return [self.others.runs[job_id].uses[path] for job_id in self.others.users(path)]

    @cached_property
    def moved_back(self) -> dict[str, str]:
        """Return the old name of each file or folder that has only been renamed, by its new one."""
        touches = (Touch(run, path) for run in self.undone.runs.values() for path in run.uses)
        return {one.path: one.use.moved_from for one in touches if one.use.moved_from and self._can_move_back(one)}

    def _can_move_back(self, target: Touch) -> bool:
        """Return whether the file is still the one that was there before all these jobs, and its old name is free."""
        old_path, moved_at = target.use.moved_from, target.use.last_began
        if not (target.use.is_new and len(self.undone.changers(target.path)) == 1):
            return False
        others = (self.undone.runs[n].uses[old_path] for n in self.undone.users(old_path) - {target.run.id})
        is_first = all(use.changed.first > moved_at for use in others if use.changed)
        is_free = not any(use.changed and use.changed.last > moved_at for use in self.uses_by_others(old_path))
        return is_first and is_free

    @cached_property
    def shared_downloads(self) -> set[str]:
        """Return the folders that a job has filled since it lacked them, and that another job now counts on."""
        made = ((run, path) for run in self.undone.runs.values() for path, use in run.uses.items() if use.missed)
        return {
            path for run, path in made if run.uses[path].kind is Kind.FOLDER and self._is_shared_download(run, path)
        }

    def _is_shared_download(self, maker: Run, folder: str) -> bool:
        inside = [use for path in self.others.below(folder) for use in self.uses_by_others(path)]
        if not any(use.found for use in (*inside, *self.uses_by_others(folder))) or any(use.changed for use in inside):
            return False
        for path in self.undone.below(folder):
            own = maker.uses.get(path, UNUSED)
            is_read_whole = own.left and any(use.read_stamp == own.left for use in self.uses_by_others(path))
            if own.rewrote and (own.reread or is_read_whole):
                return True
        return False


class _Path:
    """Plans the undo of one path or pattern."""

    def __init__(self, scene: _Scene, path: str) -> None:
        self.scene, self.path = scene, path
        self.writers = [Touch(scene.undone.runs[job_id], path) for job_id in sorted(scene.undone.changers(path))]
        self.last = max(self.writers, key=lambda writer: writer.run.ended_at)
        if all(writer.use.left for writer in self.writers):
            # An attempt's end is known only roughly, but the last to write has surely seen the file as it was left.
            self.last = max(self.writers, key=lambda writer: (writer.use.changed or Span(0, 0)).last)
        self.first = first_change(writer.use for writer in self.writers)
        if path in scene.moved_back.values():  # its old version is safe under another name
            self.first = replace(self.first, old=ABSENT, kind=self.last.use.kind)
        elif self._has_replaced_only_undone_work():
            self.first = replace(self.first, old=ABSENT)
        self.since = (self.first.changed or Span(0, 0)).first

    def plan(self) -> None:
        uses = [writer.use for writer in self.writers]
        if self._is_left():
            return
        if old_path := self.scene.moved_back.get(self.path):
            self._move_back(old_path)
        elif paths.is_pattern(self.path):
            self._pattern()
        elif self.first.kind is Kind.FOLDER:
            self._folder()
        elif any(use.rewrote for use in uses):
            self._rewritten()
        elif any(map(_has_effect, uses)) or self.first.is_new:
            self._added_to()

    def _has_replaced_only_undone_work(self) -> bool:
        """Return whether the first writer had missed the file, and no job that stands has made it since."""
        had_missed = self.first.missed and self.first.rewrote and not paths.is_pattern(self.path)
        return bool(had_missed) and not any(use.changed for use in self._exact)

    def _is_left(self) -> bool:
        """Return whether the path is one that no undo touches."""
        scene, first = self.scene, self.first
        if self.path in scene.moved_back:
            return False
        if paths.is_log(self.path) or self.path in scene.logs:
            return True
        if self.path.endswith(paths.BELOW):  # it only says that a link or a folder has changed
            top = paths.top_of(self.path)
            return first.kind is Kind.LINK or top in scene.moved_back or top in scene.moved_back.values()
        if not first.is_watched:  # there is no telling who reads it, but all who append to it are known
            return bool(first.rewrote or first.is_updated) or self.path.startswith(paths.TEMPORARY)
        if first.kind is Kind.FOLDER and paths.is_programs_own(f"{self.path}/", [paths.folder_of(self.path)]):
            return True
        return not first.added and not scene.shared_downloads.isdisjoint(paths.folders_above(self.path))

    # What other jobs have done with it since it was first changed

    @cached_property
    def _exact(self) -> list[FileUse]:
        return self.scene.uses_by_others(self.path)

    @cached_property
    def _related(self) -> list[FileUse]:
        """Return their uses of the patterns that it fits, of the paths that fit it, or of those in this folder."""
        others = self.scene.others
        related = [*others.related(self.path), *(others.below(self.path) if self.first.kind is Kind.FOLDER else ())]
        return [use for path in related if path != self.path for use in self.scene.uses_by_others(path)]

    def _is_since(self, span: Span | None) -> bool:
        return span is not None and span.last >= self.since

    @property
    def _is_changed_by_others(self) -> bool:
        # New files of another job that only fit the same pattern are its own.
        related = [use for use in self._related if paths.is_pattern(self.path) or not use.is_new]
        return any(self._is_since(use.changed) and _has_effect(use) for use in (*self._exact, *related))

    @property
    def _is_used_by_others(self) -> bool:
        if any(self._is_since(use.read) for use in (*self._exact, *(one for one in self._related if not one.rewrote))):
            return True
        uses = [*self._exact, *(self._related if self.first.kind is Kind.FOLDER else ())]
        return self.first.is_new and any(self._is_since(use.found) or self._is_since(use.changed) for use in uses)

    @cached_property
    def _readers(self) -> list[Touch]:
        """Return the jobs that would act otherwise if the file's old version were not put back."""
        return [] if self.first.is_new else list(_needing_old_version(self.scene.undone, self.path))

    # The changes

    def _add(self, action: Action, obstacle: str = "", **details: Any) -> None:
        run, use = self.last.run, self.last.use
        ran = Span(self.since - CLOCK_SLACK_S, run.ended_at + (LOST_SLACK_S if run.has_gaps else CLOCK_SLACK_S))
        is_edited = len(self.writers) == 1 and use.left and use.closed and use.left.size != use.closed.size
        is_edited = is_edited and (use.exists or use.left != ABSENT)  # the job may have deleted it itself
        made = [folder for folder in paths.folders_above(self.path) if run.uses.get(folder, UNUSED).rewrote]
        stamp = use.closed if is_edited and not use.added else use.left
        change = Change(action, run.id, self.path, ran, stamp, obstacle, made, **details)
        self.scene.plan.changes.append(replace(change, old_ns=self.first.old.changed_ns))

    def _block(self, touches: Sequence[Touch], why: str) -> None:
        for touch in touches:
            self.scene.plan.obstacles.setdefault(touch.run.id, Obstacle(why, self.path))

    def _move_back(self, old_path: str) -> None:
        if self._is_changed_by_others or self._is_used_by_others:
            self._block(self.writers, MOVED_INPUT)
        else:
            self._add(Action.MOVE_BACK, MOVED_INPUT, old_path=old_path)

    def _pattern(self) -> None:
        known = [self.scene.new_files.get(writer.run.id) for writer in self.writers]
        above = (self.last.run.uses.get(folder, UNUSED) for folder in paths.folders_above(self.path))
        is_in_own_folder = any(use.rewrote and use.is_new for use in above) and not self._is_changed_by_others
        if self._readers:
            self._block(self._readers, REPLACED_INPUT)
        elif self._is_used_by_others or self.path.endswith(paths.BELOW):
            return
        elif None not in known:
            fitting = (name for some in known for name in some or () if self.path in paths.wider_patterns(name))
            self._add(Action.MOVE_MATCHES, names=[name for name in fitting if not self.scene.others.users(name)])
        elif is_in_own_folder:
            self._add(Action.MOVE_MATCHES)
        else:
            self._block([writer for writer in self.writers if writer.use.missed], SHARED_FOLDER)

    def _folder(self) -> None:
        if self.first.is_new and not self._is_used_by_others:
            # A program that has looked for a folder may skip its work if a log keeps that folder there.
            has_looked = any(map(caches.looked_first, self.writers))
            has_gaps = any(writer.run.has_gaps for writer in self.writers)
            self._add(Action.REMOVE_FOLDER, with_logs=has_looked, with_strays=has_gaps)

    def _rewritten(self) -> None:
        first = self.first
        adders = [writer for writer in self.writers if writer.use.added and _has_effect(writer.use)]
        if self._is_shared_cache():
            return
        if self._is_changed_by_others or self._is_used_by_others:
            self._block([one for one in adders if one.use.missed or not one.use.rewrote], USED_TABLE)
            self._block(self._readers, REPLACED_INPUT)
        elif first.is_new:
            self._add(Action.MOVE, SHARED_TABLE if adders else "")
        elif first.old_bytes is not None and first.kind is Kind.FILE:
            obstacle = REPLACED_INPUT if self._readers else ""
            self._add(Action.RESTORE, obstacle, content=first.old_bytes, mode=first.old_mode)
        else:
            self._block(self._readers or [one for one in adders if not one.use.rewrote], REPLACED_INPUT)

    def _is_shared_cache(self) -> bool:
        """Return whether other jobs have made the file too, with the same bytes."""
        others = [use for use in self._exact if use.rewrote]
        uses = [*others, *(writer.use for writer in self.writers)]
        is_same = (
            all(caches.wrote_the_same(others[0], use) and not use.added for use in uses if use is not others[0])
            if others
            else False
        )
        return is_same and any(use.is_new or use.missed for use in uses)

    def _added_to(self) -> None:
        first, added_bytes = self.first, _added_together([writer.use for writer in self.writers])
        writers = [writer for writer in self.writers if _has_effect(writer.use)]
        if self._is_changed_by_others:
            self._block(writers, SHARED_TABLE)
        elif self._is_used_by_others:
            self._block(writers, USED_TABLE)
        elif first.is_new:
            self._add(Action.MOVE, SHARED_TABLE if writers else "", added_bytes=added_bytes)
        elif not any(writer.use.is_updated for writer in writers):
            self._add(Action.CUT, SHARED_TABLE, size=first.old.size, added_bytes=added_bytes)
        elif first.old_bytes is not None:
            self._add(Action.RESTORE, SHARED_TABLE, content=first.old_bytes, mode=first.old_mode)
        else:
            self._block(writers, UPDATED)


def _added_together(uses: Sequence[FileUse]) -> range | None:
    """Return how many bytes some jobs may have appended to one file, if that is known.

    Each job counts how the file has grown while it had it open, so those that had it open together count a row twice.
    """
    sizes = [use.added_bytes for use in uses if use.added_bytes is not None]
    return range(max(sizes), sum(sizes) + 1) if len(sizes) == len(uses) else None


def _has_effect(use: FileUse) -> bool:
    """Return False for a job that has only opened the file in order to add to it."""
    return bool(use.rewrote) or use.added_bytes != 0


def _needing_old_version(undone: History, path: str) -> Iterator[Touch]:
    is_deleted = any(not undone.runs[writer].uses[path].exists for writer in undone.changers(path))
    for same in undone.related(path):
        for run in map(undone.runs.__getitem__, undone.observers(same)):
            if same == path and not (is_deleted or paths.is_pattern(path)) and undone.last_rewriter(path, run.id):
                continue  # a job above it will write the file again. If that does not, `leftovers` finds out.
            use = run.uses[same]
            reads_its_own = same != path and use.rewrote and paths.is_pattern(same)
            if (use.read and not reads_its_own) or (is_deleted and (use.missed or (use.found and not use.changed))):
                yield Touch(run, path)
