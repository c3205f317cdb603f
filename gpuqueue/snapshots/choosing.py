"""Chooses the files of a project that go into its snapshot. It looks at names and sizes, and reads no file whole."""

import os
import re
import stat
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice

from gpuqueue.local.file_types import (
    CODE_SUFFIXES,
    CONFIG_SUFFIXES,
    CONFIG_WORD,
    DATA_WORD,
    ENVIRONMENT_MARKS,
    INSTALL_FOLDERS,
    OUTPUT_FOLDERS,
    RESULT_WORD,
)
from gpuqueue.local.git import Git, GitError
from gpuqueue.local.watch_table import folders_of
from gpuqueue.snapshots.packs import MAX_FILE_MIB, MAX_FILES, MAX_MIB

MAX_UNTRACKED_BYTES = 1024**2
MAX_WALKED = 100_000  # the most files and folders that are looked at outside git
MAX_SAMPLED = 1000  # the most names of a folder that are looked at, to tell whether it holds data
NOTE_SUFFIXES = (".md", ".rst", ".txt", ".bak", ".orig", "~")  # these do not make a folder one of data
CONFIG_FOLDER = re.compile(r"(?:^|/)(?:conf|cfg|\w*config|\w*setting)[a-z]*(?:/|$)", re.IGNORECASE)

Chosen = dict[str, os.stat_result]  # by path from the root


class TooLarge(Exception):
    """A project is past the limits of a snapshot. The text says how."""


class Chooser:
    """Chooses among the files under one root."""

    def __init__(self, root: str) -> None:
        self._root = root.rstrip("/")
        self.too_big: list[str] = []  # code that is left out for its size
        self.unread: list[str] = []  # folders that git ignores, and that are too full to look through
        self._lfs: set[str] = set()
        self._holds_data = cache(self._look_for_data)

    def whole(self, job_folders: Collection[str]) -> Chosen:
        """Return the project's files. `job_folders` are those in which jobs run, from the root."""
        try:
            listed = dict(self._in_git("", True))
        except GitError:
            return self._among(dict.fromkeys(self._walk(""), False))
        # Git knows nothing of a project that lies in an ignored folder, such as under a home that is a checkout.
        known = {folder for path in listed for folder in folders_of(path)} if any(job_folders) else set()
        for folder in set(job_folders) - known - {""}:
            try:
                listed |= dict.fromkeys(self._walk(f"{folder}/"), False)
            except TooLarge:
                self.unread.append(folder)
        return self._among(listed)

    def beside(self, programs: Iterable[str]) -> Chosen:
        """Return the code in the folders of these programs, and in the Python packages there."""
        listed: dict[str, bool] = {}
        for folder in {os.path.dirname(path) for path in programs if path.endswith(CODE_SUFFIXES)}:
            listed |= dict.fromkeys(self._walk(folder and f"{folder}/", only_packages=True), False)
        return self._among(listed)

    def exactly(self, paths: Iterable[str]) -> Chosen:
        """Return these files, whatever git thinks of them, unless they are too big or of git LFS."""
        return {path: info for path in paths if (info := self._fitting(path, MAX_FILE_MIB * 1024**2))}

    def _in_git(self, prefix: str, is_tracked: bool) -> Iterator[tuple[str, bool]]:
        """Yield the paths of one work tree and of those inside it, each with whether it is tracked."""
        if not os.path.lexists(f"{self._root}/{prefix}.git"):
            raise GitError("this is no checkout")
        git = Git.at_root(f"{self._root}/{prefix}")
        names = dict.fromkeys(git.untracked(), False) | dict.fromkeys(git.tracked(), is_tracked)
        if any(name.endswith(".gitattributes") for name in names):
            self._lfs.update(prefix + name for name in git.in_lfs())
        inner = git.submodules() if ".gitmodules" in names else ()
        for name, tracked in names.items():
            if name.endswith("/") or name in inner:
                with suppress(GitError):
                    yield from self._in_git(f"{prefix}{name.rstrip('/')}/", tracked)
            else:
                yield prefix + name, tracked

    def _walk(self, start: str, only_packages: bool = False) -> Iterator[str]:
        folders, count = [start], 0
        for folder in folders:
            try:
                with os.scandir(f"{self._root}/{folder}") as listing:
                    entries = list(islice(listing, MAX_WALKED + 1 - count))
            except OSError:
                continue
            if (count := count + len(entries)) > MAX_WALKED:
                raise TooLarge(f"it holds over {MAX_WALKED:,} files, and is no git checkout")
            if folder != start and any(entry.name in ENVIRONMENT_MARKS for entry in entries):
                continue
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    yield folder + entry.name
                elif not entry.name.startswith(".") and entry.name not in INSTALL_FOLDERS:
                    is_plain = not only_packages and entry.name not in OUTPUT_FOLDERS
                    if is_plain or os.path.exists(f"{entry.path}/__init__.py"):
                        folders.append(f"{folder}{entry.name}/")

    def _among(self, listed: dict[str, bool]) -> Chosen:
        chosen = {}
        for path, tracked in listed.items():
            is_bare = "." not in path.rpartition("/")[2]
            if is_bare or self._is_code_or_config(path, tracked):
                info = self._fitting(path, MAX_FILE_MIB * 1024**2 if tracked else MAX_UNTRACKED_BYTES)
                if info and (not is_bare or self._is_script(path, info)):
                    chosen[path] = info
        return chosen

    def _is_code_or_config(self, path: str, tracked: bool) -> bool:
        if not path.endswith(CONFIG_SUFFIXES):
            return path.endswith(CODE_SUFFIXES)
        folder, _, name = path.rpartition("/")
        is_result = RESULT_WORD.search(name) and not CONFIG_WORD.search(name)
        if CONFIG_FOLDER.search(folder):
            return True
        if is_result or (not tracked and folder and self._holds_data(folder)):
            return False
        if name.endswith(".json"):  # as often data or a result as a config
            return bool(CONFIG_WORD.search(path)) or (tracked and not DATA_WORD.search(path))
        return True

    def _look_for_data(self, folder: str) -> bool:
        """Return whether the folder has no code, and files such as weights, as when a run has left its config there."""
        with suppress(OSError), os.scandir(f"{self._root}/{folder}") as listing:
            names = [entry.name for entry in islice(listing, MAX_SAMPLED) if not entry.is_dir()]
            others = [name for name in names if name[0] != "." and not name.endswith(CONFIG_SUFFIXES + NOTE_SUFFIXES)]
            return bool(others) and not any(name.endswith(CODE_SUFFIXES) for name in others)
        return False

    def _fitting(self, path: str, most_bytes: int) -> os.stat_result | None:
        try:
            info = os.lstat(f"{self._root}/{path}")
        except OSError:
            return None
        if path in self._lfs or not (stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode)):
            return None
        if info.st_size > most_bytes and path.endswith(CODE_SUFFIXES):
            self.too_big.append(path)
        return info if info.st_size <= most_bytes else None

    def _is_script(self, path: str, info: os.stat_result) -> bool:
        if stat.S_ISREG(info.st_mode) and info.st_mode & 0o111:
            with suppress(OSError), open(f"{self._root}/{path}", "rb", buffering=0) as file:
                return file.read(2) == b"#!"
        return False


def check_size(chosen: Chosen) -> Chosen:
    """Return the files, or raise `TooLarge` with the largest part of them."""
    if len(chosen) > MAX_FILES:
        what, weights = f"{len(chosen):,} files, and the limit is {MAX_FILES:,}", dict.fromkeys(chosen, 1)
    elif (mib := sum(info.st_size for info in chosen.values()) / 1024**2) > MAX_MIB:
        what, weights = f"{mib:,.0f} MiB, and the limit is {MAX_MIB}", {p: info.st_size for p, info in chosen.items()}
    else:
        return chosen
    shares: Counter[str] = Counter()
    for path, weight in weights.items():
        shares.update(dict.fromkeys((path, *folders_of(path)), weight))
    half = sum(weights.values()) / 2
    largest = max(shares, key=lambda path: (min(shares[path], half), len(path)))
    raise TooLarge(f"its code and configs come to {what}; the largest part is {largest}")
