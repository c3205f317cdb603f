"""Finds the files that a job is told to read and write, and the earlier jobs that write them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from gpuqueue.model.text import printable
from gpuqueue.planner import roles
from gpuqueue.planner.commands import Command, Draft, Role
from gpuqueue.planner.tasks import task_of
from gpuqueue.shell import programs
from gpuqueue.shell.flags import RUN_NAME_FLAG, flag_values, is_output
from gpuqueue.shell.launchers import unwrap

NOT_A_PATH = re.compile(r"[-+]?[\d.]+(?:e[-+]?\d+)?|true|false|none|null|yes|no|", re.IGNORECASE)
LOG_FILE = re.compile(r"(?<![a-z])logs?(?![a-z])|\.(?:out|err)$|^/dev/", re.IGNORECASE)
APPEND_FLAG = re.compile(r"-\w*a\w*|--append")
URL_FILE = re.compile(r"(?:\w+://|git@).*/([^/?]+?)(?:\.git)?(?:\?.*)?")


class FileUse(NamedTuple):
    reads: list[str]
    writes: list[str]


def absolute(cwd: str, word: str) -> str:
    """Return the path that a program would open. Out of a linked folder, `..` leads to the parent of its target."""
    if ".." not in word and ".." not in cwd:
        return _joined(cwd, word)
    path = os.path.join(cwd, word)
    above, dots, rest = f"{path}/".rpartition("/../")
    real = os.path.realpath(above + dots) if dots and "\0" not in above else ""
    is_linked = real and real != os.path.realpath(os.path.normpath(above + dots))
    return os.path.normpath(os.path.join(real, rest.lstrip("/")) if is_linked else path)


@lru_cache(maxsize=4096)
def _joined(cwd: str, word: str) -> str:
    return os.path.normpath(os.path.join(cwd, word))


@lru_cache(maxsize=4096)
def _covering(path: str) -> tuple[str, ...]:
    """Return the outputs that would hold this path: itself, itself without its extension, and its folders."""
    return (path, os.path.splitext(path)[0], *parents(path))


@lru_cache(maxsize=2**16)
def parents(path: str) -> tuple[str, ...]:
    """Return the folders above a path, nearest first."""
    folder = path.rpartition("/")[0]
    return (folder, *parents(folder)) if folder else ()


def outputs(command: Command) -> list[str]:
    """Return the files that the command's output is redirected to."""
    files = [r.file for r in command.redirects if r.file and not r.is_input]
    if command.words and command.words[0] == "tee":
        files += [word for word in command.words[1:] if not word.startswith(("-", "/dev/"))]
    return files


def may_write(job: Draft) -> bool:
    """Return whether the job may write a file. This is a quick test, to skip `access` for most long sweeps."""
    command = job.commands[0]
    if len(job.commands) > 1 or command.redirects or command.assigns or job.role is not Role.LAUNCH:
        return True
    return any(is_output(word.partition("=")[0]) for word in command.words if not word[:1].isdigit())


def replaced(job: Draft) -> list[str]:
    """Return the files that the job's redirections and `tee` overwrite, and do not append to."""
    commands = [c for c in job.commands if c.redirects or (c.words and c.words[0] == "tee")]
    return [
        absolute(command.cwd or job.cwd, file)
        for command in commands
        for file in outputs(command)
        if not any(r.target == file and ">>" in r.operator for r in command.redirects)
        and not (file in command.words and any(map(APPEND_FLAG.fullmatch, command.words)))
    ]


def access(job: Draft) -> FileUse:
    """Return the absolute paths that the job's words tell it to read and to write."""
    reads, writes = [], []
    for command in job.commands:
        named = _named_files(command)
        cwd = command.cwd or job.cwd
        reads += [absolute(cwd, word) for word in named.reads if not NOT_A_PATH.fullmatch(word)]
        writes += [absolute(cwd, word) for word in named.writes]
    return FileUse(reads, writes)


def _named_files(command: Command) -> FileUse:
    role = roles.role_of(command)
    reads = [r.file for r in command.redirects if r.file and r.is_input]
    writes = outputs(command)
    if role is Role.LAUNCH:
        for flag, value in (*command.assigns, *flag_values(command.words)):
            if is_output(flag) and (is_output(flag, follow_up=True) or not task_of(command.words).is_follow_up):
                if not NOT_A_PATH.fullmatch(value):
                    writes.append(value)
            elif "," in value or " " in value:
                reads += [value, *re.split("[, ]", value)]
            else:
                reads.append(value)
    elif role is not Role.PRINT:
        name, *rest = unwrap(command.words)
        files = [word for word in rest if not word.startswith("-")]
        reads += files
        if role is Role.FILES:
            writes += files[-1:] if name in programs.WRITE_LAST_ARGUMENT else files
            writes += [match[1] for word in files if (match := URL_FILE.fullmatch(word))]  # where a download lands
    return FileUse(reads, writes)


class Writers:
    """Jobs by the paths that they write. A look-up costs the depth of the path, however many jobs there are."""

    def __init__(self) -> None:
        self.at: dict[str, list[int]] = defaultdict(list)
        self.under: dict[str, list[int]] = defaultdict(list)
        self.inside: dict[str, list[str]] = defaultdict(list)
        self.matched: dict[str, tuple[int, list[int]]] = {}

    def add(self, index: int, paths: Sequence[str], cwd: str) -> None:
        for path in dict.fromkeys(paths):
            if path == cwd or path in parents(cwd):  # `--output .` tells nothing
                continue
            self.at[path].append(index)
            for folder in parents(path):
                self.under[folder].append(index)
                self.inside[folder].append(path)

    def find(self, path: str, cwd: str, own: Sequence[str] = ()) -> Iterator[tuple[str, list[int]]]:
        """Yield each written path that reading `path` may touch, with the jobs that write it.

        A folder above the reader's `own` outputs is a shared home for them, not a result.
        """
        for written in _covering(path):
            if written in self.at:
                yield written, self.at[written]
        if "*" in path or "?" in path:
            if matched := self._matching(path):
                yield path, matched
        elif path in self.under and path != cwd and path not in parents(cwd):  # noqa: SIM102
            if not any(path == mine or path in parents(mine) for mine in own):
                yield path + "/", self.under[path]

    def _matching(self, pattern: str) -> list[int]:
        folder = next((folder for folder in parents(pattern) if "*" not in folder and "?" not in folder), "")
        seen, found = self.matched.get(pattern, (0, []))
        paths, depth = self.inside.get(folder, []), pattern.count("/")
        for position in range(seen, len(paths)):
            shared = min(depth, paths[position].count("/")) + 1
            if all(map(fnmatchcase, paths[position].split("/")[:shared], pattern.split("/"))):
                found.append(self.under[folder][position])
        self.matched[pattern] = (len(paths), found)
        return found


def shown(path: str, cwd: str) -> str:
    """Return the path for a message, relative to `cwd` if it lies inside."""
    return printable(path.removeprefix(cwd + "/") or path)


def looks_derived(flag: str, values: Iterable[str]) -> bool:
    """Return whether a setting is likely built from the others, as output paths and run names are."""
    return is_output(flag) or bool(RUN_NAME_FLAG.search(flag)) or any(len(value) > 40 for value in values)
