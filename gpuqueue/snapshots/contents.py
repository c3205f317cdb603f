"""Chooses the files of a checkout that a snapshot copies, and reads them."""

import os
import re
import stat
from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import NamedTuple

from gpuqueue.errors import InputError
from gpuqueue.local.git import Git, GitError
from gpuqueue.model.text import printable
from gpuqueue.planner.paths import parents
from gpuqueue.snapshots.python_hook import CODE_SUFFIXES, CONFIG_SUFFIXES

MAX_FILES, MAX_MIB = 50_000, 256
MAX_UNTRACKED_BYTES = 1024**2
# These only keep a folder for data or outputs in git. A copy would put that folder inside the snapshot.
PLACEHOLDERS = (".gitkeep", ".keep", ".gitignore", "README.md")
CONFIG_WORD = re.compile(r"conf|cfg|param|setting|args|deepspeed|^--?c$", re.IGNORECASE)
DATA_WORD = re.compile(r"data|result|metric|pred|score", re.IGNORECASE)


class Checkout(NamedTuple):
    """A git work tree. Its paths are spelled as the shell spells them, which is more often right on every node."""

    root: str
    git_dir: str


class SourceFile(NamedTuple):
    data: bytes
    mode: int


@dataclass(frozen=True)
class NamedFiles:
    """What a batch's commands say of the files in a checkout. The paths are relative to its root."""

    written: Set[str] = frozenset()  # files and folders
    configs: Set[str] = frozenset()  # given to a flag such as --config


@dataclass(frozen=True)
class Contents:
    """What a snapshot copies, by path from the checkout's root. All else in those files' folders is linked."""

    checkout: Checkout
    code: str | None
    files: dict[str, SourceFile]
    aliases: dict[str, str]  # the checkout's own links to what is copied, with their targets


def find_checkout(folder: str) -> Checkout:
    """Return the checkout that holds a folder, which an earlier job may have yet to make."""
    folder = next((path for path in (folder, *parents(folder)) if os.path.isdir(path)), "/")
    try:
        answer = Git(folder).ask("rev-parse", "--show-toplevel", "--absolute-git-dir", "--show-cdup")
    except GitError as error:
        raise InputError(
            f"--snapshot needs a git checkout, and finds none at {printable(folder)}: {printable(str(error))}.\n"
            "Run `git init` and `git add` in the project's folder, or submit with --no-snapshot."
        ) from None
    real, git_dir, up, *_ = answer.split("\n")
    root = os.path.normpath(os.path.join(folder, up))
    root = root if os.path.realpath(root) == real else real
    git_dir = root + git_dir.removeprefix(real) if git_dir.startswith(real + "/") else git_dir
    if ":" in git_dir:
        raise InputError(
            f"--snapshot cannot be used in {printable(git_dir)}, because PYTHONPATH cannot hold a colon.\n"
            "Rename the folder, or submit with --no-snapshot."
        )
    return Checkout(root, git_dir)


def read(checkout: Checkout, named: NamedFiles) -> Contents:
    """Read the checkout's files as they are now. Nothing is written."""
    root = checkout.root
    try:
        found = dict(_chosen(root, "", named, in_git=True))
        regular = {path: info for path, info in found.items() if stat.S_ISREG(info.st_mode)}
        _check_size(root, {path: info.st_size for path, info in regular.items()})
        files = {path: SourceFile(read_bytes(f"{root}/{path}"), info.st_mode & 0o777) for path, info in regular.items()}
    except (GitError, OSError) as error:
        raise InputError(
            f"--snapshot cannot read {printable(root)}: {printable(str(error))}.\nPut that right, and submit again."
        ) from None
    real, copied = os.path.realpath(root), files.keys() | {folder for path in files for folder in parents(path)}
    targets = {path: os.path.relpath(os.path.realpath(f"{root}/{path}"), real) for path in found.keys() - files.keys()}
    aliases = {path: target for path, target in targets.items() if target in copied and path not in copied}
    return Contents(checkout, Git(root).code(), files, aliases)


def read_bytes(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def _chosen(root: str, prefix: str, named: NamedFiles, in_git: bool) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the files and links to copy from one work tree, and from those inside it."""
    git = Git(f"{root}/{prefix}")
    for name, tracked in (dict.fromkeys(git.untracked(), False) | dict.fromkeys(git.tracked(), in_git)).items():
        path = prefix + name.rstrip("/")
        if not (name.endswith("/") or _is_wanted(path, tracked, named)):
            continue
        try:
            info = os.lstat(f"{root}/{path}")
        except (FileNotFoundError, NotADirectoryError):
            continue
        if not stat.S_ISDIR(info.st_mode):
            if tracked or info.st_size <= MAX_UNTRACKED_BYTES:
                yield path, info
        elif os.path.exists(f"{root}/{path}/.git"):
            yield from _chosen(root, path + "/", named, tracked)


def _is_wanted(path: str, tracked: bool, named: NamedFiles) -> bool:
    if path in named.written or path.rpartition("/")[2] in PLACEHOLDERS:
        return False
    if not tracked and not named.written.isdisjoint(parents(path)):
        return False
    if path.endswith(".json"):  # as often data or a result as a config
        return path in named.configs or bool(CONFIG_WORD.search(path)) or (tracked and not DATA_WORD.search(path))
    return tracked or path.endswith(CODE_SUFFIXES + CONFIG_SUFFIXES)


def _check_size(root: str, sizes: dict[str, int]) -> None:
    if len(sizes) > MAX_FILES:
        what, weights = f"{len(sizes):,} files, and the limit is {MAX_FILES:,}", dict.fromkeys(sizes, 1)
    elif (mib := sum(sizes.values()) / 1024**2) > MAX_MIB:
        what, weights = f"{mib:,.0f} MiB, and the limit is {MAX_MIB}", sizes
    else:
        return
    shares: Counter[str] = Counter()
    for path, weight in weights.items():
        shares.update(dict.fromkeys((path, *parents(path)), weight))
    half = sum(weights.values()) / 2
    largest = printable(max(shares, key=lambda path: (min(shares[path], half), len(path))))
    raise InputError(
        f"a snapshot of {printable(root)} would hold {what}. The largest part is {largest}.\n"
        f"If that is data, add it to .gitignore and run `git rm -r --cached {largest}`: jobs then read it in place."
    )
