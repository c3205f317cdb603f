"""Finds the project that a folder belongs to, and reads its snapshot."""

import os
import stat
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from gpuqueue.local.file_types import ENVIRONMENT_MARKS, INSTALL_FOLDERS
from gpuqueue.local.git import Git
from gpuqueue.local.watch_table import OwnSnapshot
from gpuqueue.model.environment import from_stored, to_stored
from gpuqueue.model.text import printable, some_names
from gpuqueue.snapshots.choosing import Chooser, Chosen, TooLarge, check_size
from gpuqueue.snapshots.packs import MAX_FILE_MIB, SourceFile

SYSTEM_FOLDERS = ("/bin/", "/etc/", "/lib/", "/usr/bin/", "/usr/lib/", "/usr/local/", "/usr/share/")
KEEP_MARKS_S = 90 * 86400


class Root(NamedTuple):
    """The top folder of a snapshot."""

    spelled: str  # as the shell spells it, which is more often right on every node
    real: str
    is_checkout: bool

    def relative(self, real_path: str) -> str | None:
        """Return a path from this root, or None if it is not under it."""
        prefix = self.real.rstrip("/") + "/"
        return f"{real_path}/"[len(prefix) : -1] if f"{real_path}/".startswith(prefix) else None


def root_of(folder: str) -> Root:
    """Return the git checkout that holds a folder, or else the folder itself. That need not exist yet."""
    real, spelled = os.path.realpath(folder), folder
    alone = Root(folder, real, False)
    while not os.path.lexists(f"{real}/.git"):
        if real == "/":
            return alone
        real, spelled = os.path.dirname(real), os.path.dirname(spelled)
    return Root(spelled if os.path.realpath(spelled) == real else real, real, True)


def is_installed(real_path: str) -> bool:
    """Return whether a file belongs to the system or to an environment, and so may differ from node to node."""
    parts = real_path.split("/")
    if real_path.startswith(SYSTEM_FOLDERS) or not set(parts).isdisjoint(INSTALL_FOLDERS):
        return True
    folders = ("/".join(parts[:count]) for count in range(2, len(parts)))
    return any(os.path.exists(f"{folder}/{mark}") for folder in folders for mark in ENVIRONMENT_MARKS)


class Contents(NamedTuple):
    """A snapshot as it was read."""

    files: list[SourceFile]
    live: list[str]  # the Python files that lie beside those, and are left out
    code: str | None
    notes: list[str]
    extra: Sequence[str] = ()  # what `--sync` sends although git may ignore it


def read(root: Root, named: Collection[str], job_folders: Collection[str], past_limit: str = "") -> Contents:
    """Read a project's code and configs, with the files that its jobs name. Those are paths from the root.

    Past a limit, or in a plain folder that no job runs in, it reads only the named files and the code beside them.
    """
    chooser, notes = Chooser(root.real), []
    try:
        if past_limit:
            raise TooLarge(past_limit)
        is_project = root.is_checkout or (job_folders and root.real != "/")
        chosen = chooser.whole(job_folders) if is_project else chooser.beside(named)
        chosen = check_size(chosen | chooser.exactly(named))
    except TooLarge as error:
        chosen, kept = _within_limit(chooser, named)
        notes.append(f"the snapshot of {root.spelled} has {kept}: {error}. Jobs read all else as it is then")
    # A large script that no command names is most often the very list of jobs that is being submitted.
    used = {path for path in chooser.too_big if path in named or path.endswith(".py")}
    if too_big := sorted({*used, *chooser.unread} - chosen.keys()):
        notes.append(f"too big for the snapshot, and so read when a job starts: {some_names(too_big)}")
    code = Git.at_root(root.real).code() if root.is_checkout else None
    return _contents(root, chosen, code, list(map(printable, notes)))


def read_as_served(root: Root, own: OwnSnapshot, named: Collection[str]) -> Contents:
    """Read the snapshot that this process runs on. The library serves it under the live paths, with this job's work."""
    paths = [*map(from_stored, own.paths), *named]
    return _contents(root, Chooser(root.real).exactly(paths), own.code, [])


def read_again(root: Root, old: Contents, paths: Collection[str]) -> Contents:
    """Return a snapshot with these files as they are now."""
    new = _contents(root, Chooser(root.real).exactly(paths), old.code, [])
    replaced = set(map(to_stored, paths))
    return old._replace(files=[file for file in old.files if file.path not in replaced] + new.files)


def _within_limit(chooser: Chooser, named: Collection[str]) -> tuple[Chosen, str]:
    """Return as much as fits of the named files and the code beside them, and say what that is."""
    with suppress(TooLarge):
        chosen = check_size(chooser.beside(named) | chooser.exactly(named))
        return chosen, "only the files that commands name, and the code beside them"
    with suppress(TooLarge):
        return check_size(chooser.exactly(named)), "only the files that commands name"
    return {}, "no files"


def _contents(root: Root, chosen: Chosen, code: str | None, notes: list[str]) -> Contents:
    links = [path for path, info in chosen.items() if stat.S_ISLNK(info.st_mode)]
    files = {path: file for path in chosen.keys() - links if (file := _read_file(root, path, chosen[path]))}
    # A link to a frozen file keeps what it led to, even if it is later turned to another.
    targets = {path: root.relative(os.path.realpath(f"{root.real}/{path}")) for path in links}
    files |= {path: files[target]._replace(path=to_stored(path)) for path, target in targets.items() if target in files}
    live = []
    for folder in {path[: path.rfind("/") + 1] for path in files if path.endswith(".py")}:
        with suppress(OSError):
            beside = (folder + name for name in os.listdir(f"{root.real}/{folder}") if name.endswith(".py"))
            live += [to_stored(path) for path in beside if path not in files]
    return Contents(list(files.values()), live, code, notes)


def _read_file(root: Root, path: str, info: os.stat_result) -> SourceFile | None:
    """Return a file, or None if it cannot be read. A job could not read it either, or it has just been deleted."""
    with suppress(OSError), open(f"{root.real}/{path}", "rb", buffering=0) as file:
        data = file.read(info.st_size + 1)
        if len(data) != info.st_size:  # it is being written
            data += file.read(MAX_FILE_MIB * 1024**2 - len(data) + 1)
        if len(data) <= MAX_FILE_MIB * 1024**2:
            return SourceFile(to_stored(path), info.st_mode & 0o777, info.st_mtime_ns, data)
    return None


def drop_old_marks(root: Root) -> None:
    """Delete the marks that jobs have left on files long ago. docs/internals/storage.md says what they are for."""
    with suppress(OSError), os.scandir(f"{root.real}/.gpuqueue/written") as marks:
        for mark in marks:
            if time.time() - mark.stat().st_mtime > KEEP_MARKS_S:
                os.unlink(mark)
