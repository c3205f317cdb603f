"""Makes the changes of an undo on the disk. Each is safe to make twice, and none deletes a file."""

import errno
import glob
import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gpuqueue.files import paths
from gpuqueue.files.records import A_FOLDER, ABSENT, Stamp
from gpuqueue.files.undoing import Action, Change, Obstacle
from gpuqueue.files.unheard import UNHEARD, Unheard
from gpuqueue.model.environment import from_stored, to_stored
from gpuqueue.worker.files.unheard import find
from gpuqueue.worker.supervision.left_files import size_and_time

OWN_FOLDER = ".gpuqueue"
MAX_NAMES = 5


class Place(NamedTuple):
    """Where a job's files are set aside."""

    cwd: str
    name: str  # ID.ATTEMPT


@dataclass
class Moved:
    """What has been set aside of one job."""

    places: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)  # the first few
    count: int = 0


@dataclass
class Outcome:
    moved: dict[int, Moved] = field(default_factory=dict)  # by job
    done: list[str] = field(default_factory=list)  # the paths of the changes that were made
    obstacles: dict[int, Obstacle] = field(default_factory=dict)  # by job


def carry_out(changes: Sequence[Change], places: Mapping[int, Place], unheard: Sequence[Unheard] = ()) -> Outcome:
    """Make the changes. If a job's files are not as its trace has them, and that matters, make none."""
    outcome = Outcome()
    steps = [
        _Step(change, places[change.job], outcome)
        for change in changes
        if not _is_in_environment(change.path, places[change.job].cwd)
    ]
    try:
        possible = [step for step in steps if step.check()]
        for one in unheard:
            if one.job not in outcome.obstacles and (path := find(one, _undoes(one.job, steps, possible))):
                outcome.obstacles[one.job] = Obstacle(UNHEARD, path)
        # Others may write meanwhile, so each is checked again. Cuts are the likeliest to fail, and come first.
        for step in sorted(possible, key=lambda step: not step.is_cut):
            if not outcome.obstacles and step.check():
                step.make()
    except _Failed as failed:
        outcome.obstacles[failed.change.job] = Obstacle(
            f"{{path}} cannot be set aside ({failed.cause})", failed.change.path
        )
    return outcome


def _undoes(job_id: int, steps: Sequence["_Step"], possible: Sequence["_Step"]) -> Callable[[str], bool | None]:
    """Return a test of whether the undo takes a path away. It gives None where the job's undo has no plan for it."""
    planned = {step.change.path: False for step in steps if step.change.job == job_id}
    planned |= {step.change.path: True for step in possible}
    emptied = {step.change.path: step for step in possible if step.change.with_strays}

    def undoes(path: str) -> bool | None:
        folder = emptied.get(paths.folder_of(path))
        if path not in planned and folder and not os.path.isdir(from_stored(path)):
            return folder.is_its_own(from_stored(path))
        return planned.get(path)

    return undoes


def _is_in_environment(path: str, cwd: str) -> bool:
    """Return whether a path is part of a virtualenv or a conda environment. Half of an install is worse than all."""
    return any(
        _is_environment(folder) for folder in (path, *paths.folders_above(path)) if not paths.is_inside(cwd, folder)
    )


@cache
def _is_environment(folder: str) -> bool:
    return any(os.path.exists(from_stored(f"{folder}/{name}")) for name in ("pyvenv.cfg", "conda-meta"))


class _Failed(Exception):
    def __init__(self, change: Change, error: OSError) -> None:
        self.change, self.cause = change, error.strerror or str(error)


def _stamp(path: str) -> Stamp:
    return Stamp(*size_and_time(path))


class _Step:
    def __init__(self, change: Change, place: Place, outcome: Outcome) -> None:
        self.change, self._outcome = change, outcome
        self._path, self._cwd, self._name = from_stored(change.path), from_stored(place.cwd), place.name
        self.is_cut = change.action is Action.CUT

    def check(self) -> bool:
        """Return whether the change can be made. If not, and the job needs it, note the obstacle."""
        try:
            is_possible = self._is_possible()
        except OSError as error:
            raise _Failed(self.change, error) from None
        if not is_possible and self.change.obstacle:
            self._outcome.obstacles[self.change.job] = Obstacle(self.change.obstacle, self.change.path)
        return is_possible

    def _is_possible(self) -> bool:
        change = self.change
        if change.action in (Action.MOVE_MATCHES, Action.REMOVE_FOLDER) or self._was_made():
            return True
        if change.action is Action.MOVE_BACK:
            return os.path.lexists(self._path)
        if (now := _stamp(self._path)) == ABSENT:
            return change.action is Action.RESTORE and (change.stamp in (None, ABSENT) or self._is_aside())
        is_as_left = now == change.stamp if change.stamp else self.is_its_own(self._path)
        has_only_its_rows = change.added_bytes is None or now.size - change.size in change.added_bytes
        return (
            is_as_left
            and has_only_its_rows
            and now.size != A_FOLDER
            and (change.action is not Action.CUT or now.size >= change.size)
        )

    def _was_made(self) -> bool:
        """Return whether the file is already as the change would leave it."""
        change, size = self.change, _stamp(self._path).size
        if change.action is Action.MOVE_BACK:
            return size == ABSENT.size and os.path.lexists(from_stored(change.old_path))
        if change.action is Action.RESTORE:
            return size == len(change.content) and Path(self._path).read_bytes() == change.content
        return size == (change.size if change.action is Action.CUT else ABSENT.size)

    def _is_aside(self) -> bool:
        return os.path.lexists(self._aside(self._path)[1])

    def is_its_own(self, path: str) -> bool:
        """Return whether a file was last changed while the job ran. A program may set any other of its times."""
        return self.change.ran.first <= os.lstat(path).st_ctime <= self.change.ran.last

    def make(self) -> None:
        try:
            if self._make():
                self._outcome.done.append(self.change.path)
        except OSError as error:
            raise _Failed(self.change, error) from None

    def _make(self) -> bool:
        change = self.change
        if change.action is Action.REMOVE_FOLDER:
            return self._remove_folder()
        if change.action is Action.MOVE_MATCHES:
            self._move_matches()
        elif self._was_made():
            if self._is_aside():
                self._note(self._path)
        elif change.action is Action.MOVE_BACK:
            if os.path.lexists(old_path := from_stored(change.old_path)):
                raise FileExistsError(errno.EEXIST, "its old name is taken")
            os.makedirs(os.path.dirname(old_path), exist_ok=True)
            os.rename(self._path, old_path)
        elif change.action is Action.CUT:
            return self._cut()
        else:
            self._replace()
        return True

    def _cut(self) -> bool:
        target = self._prepared(self._path)
        draft = f"{target}.{secrets.token_hex(4)}"  # another worker may take the undo over, and make the same cut
        with open(self._path, "r+b") as table, open(draft, "xb") as rows:
            table.seek(self.change.size)
            shutil.copyfileobj(table, rows)
            rows.flush()
            os.fsync(rows.fileno())
            if self._was_made() or not self.check():  # a row that came during the copy would be lost
                os.unlink(draft)
                return self._was_made()
            os.rename(draft, target)
            table.truncate(self.change.size)
        self._put_time_back()
        self._note(self._path)
        return True

    def _replace(self) -> None:
        mode = self.change.mode
        if os.path.lexists(self._path):
            mode = stat.S_IMODE(os.lstat(self._path).st_mode) if mode is None else mode
            self._move(self._path)
        if self.change.action is Action.RESTORE:
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            with open(self._path, "xb") as file:
                if mode is not None:
                    os.fchmod(file.fileno(), mode)
                file.write(self.change.content)
            self._put_time_back()

    def _put_time_back(self) -> None:
        """Give the file its old time too. A later undo would otherwise take this one for a stranger's change."""
        if old_ns := self.change.old_ns:
            with suppress(PermissionError):  # only its owner may
                os.utime(self._path, ns=(old_ns, old_ns))

    def _move_matches(self) -> None:
        top = paths.top_of(self._path)
        pattern = self._path.removeprefix(top)
        if self.change.names is None:
            found = sorted(glob.glob(glob.escape(top) + pattern, include_hidden=True), reverse=True)
        else:
            found = sorted(filter(os.path.lexists, map(from_stored, self.change.names)), reverse=True)
        own = [path for path in found if self.change.path in paths.wider_patterns(to_stored(path))]
        own = [path for path in own if not paths.is_programs_own(path, [top]) and self.is_its_own(path)]
        for path in own:
            if not os.path.isdir(path) and not paths.is_log(path):
                self._move(path)
        for path in own:
            with suppress(OSError):
                os.rmdir(path)

    def _remove_folder(self) -> bool:
        with suppress(FileNotFoundError):
            for path in list(self._going_with_folder()):
                self._move(path)
        with suppress(OSError):
            os.rmdir(self._path)
        return not os.path.lexists(self._path)

    def _going_with_folder(self) -> Iterator[str]:
        """Yield the entries that no record names, if they are all that keeps the folder from being gone."""
        entries = [entry for entry in os.scandir(self._path) if entry.name != OWN_FOLDER]
        own = [entry for entry in entries if self.is_its_own(entry.path)]
        hidden = [one.path for one in own if paths.is_programs_own(one.path + "/" * one.is_dir(), [self._path])]
        logs = [entry.path for entry in own if paths.is_log(entry.path)]
        strays = [one.path for one in own if (one.is_file() or one.is_symlink()) and one.path not in (*hidden, *logs)]
        yield from strays if self.change.with_strays else ()
        rest = [*hidden, *(logs if self.change.with_logs else ())]
        if len(rest) + len(strays) * self.change.with_strays == len(entries):
            yield from rest

    def _aside(self, path: str) -> tuple[str, str]:
        """Return the folder in which a file is set aside, and its path there.

        One on another disk than the job's folder stays on that disk, so that nothing large is copied.
        """
        top = self._cwd
        if not paths.is_inside(path, top):
            existing = [folder for folder in paths.folders_above(path) if os.path.isdir(folder)]
            if existing and os.stat(existing[0]).st_dev != os.stat(top).st_dev:
                top = next((one for one in existing if self._stays(one)), existing[0])
        folder = os.path.join(top, OWN_FOLDER, "undone", self._name)
        return folder, os.path.join(folder, paths.shown(path, top).lstrip("/"))

    def _stays(self, folder: str) -> bool:
        return to_stored(folder) not in self.change.made_folders and os.access(folder, os.W_OK)

    def _prepared(self, path: str) -> str:
        folder, target = self._aside(path)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with suppress(FileExistsError), open(Path(folder).parents[1] / ".gitignore", "x") as ignore:
            ignore.write("*\n")
        while os.path.lexists(target):  # ids repeat once Redis has started empty
            target += "~"
        return target

    def _move(self, path: str) -> None:
        shutil.move(path, self._prepared(path))
        self._note(path)

    def _note(self, path: str) -> None:
        moved = self._outcome.moved.setdefault(self.change.job, Moved())
        moved.count += 1
        if len(moved.names) < MAX_NAMES:
            moved.names.append(to_stored(paths.shown(path, self._cwd)))
        if (place := to_stored(self._aside(path)[0])) not in moved.places and len(moved.places) < MAX_NAMES:
            moved.places.append(place)
