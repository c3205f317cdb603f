"""Finds the code and config files that a job's text names, and a program in it that the library cannot see into.

A miss here does little harm, since a snapshot holds the whole project. So it searches the text, which is much quicker
than parsing it, and also finds what stands inside `bash -c '…'`.
"""

import os
import re
import shutil
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import dropwhile, pairwise
from typing import NamedTuple

from gpuqueue.local.file_types import CODE_SUFFIXES, CONFIG_SUFFIXES, CONFIG_WORD, may_be_frozen
from gpuqueue.local.watch_table import CONTAINER_ENGINES
from gpuqueue.planner import paths
from gpuqueue.shell.flags import is_output
from gpuqueue.shell.launchers import ALL_CONTAINERS, unwrap
from gpuqueue.shell.programs import KEYWORDS, SHELLS
from gpuqueue.shell.tokens import split_commands, unquote

MAX_SCRIPT_BYTES = 256 * 1024  # the most that is searched of a shell script
MAX_SCRIPTS = 50
MAX_WORD_CHARS = 4096
SUFFIX = re.compile(rf"\.(?:{'|'.join(suffix[1:] for suffix in CODE_SUFFIXES + CONFIG_SUFFIXES)})(?![\w./])")
# These few need a closer look. Each pattern starts with a word, so that a search for it is quick.
SOURCED = re.compile(r"""(?:source|\.(?<!\S\.)) +["']?([^\s"';&|]+)""")
ENTERED = re.compile(r"""cd(?<![\w-]cd) +["']?([^\s"';&|]+)""")
IMPORT_PATH = re.compile(r"""PYTHONPATH=["']?([^\s"';&|]+)""")
ENGINES = ALL_CONTAINERS.union(CONTAINER_ENGINES)
ENGINE_VERBS = ("run", "exec", "start", "up")
NOTEBOOKS = ("jupyter lab", "jupyter notebook", "jupyter server")
MAX_DEPTH = 3  # of `bash -c` within `bash -c`
VARIABLE = re.compile(r"\$\{?(\w+)\}?")
PT_INTERP = 3


class Named(NamedTuple):
    """What a job's text names. The paths are absolute, and those of files that exist."""

    files: frozenset[str] = frozenset()
    sourced: frozenset[str] = frozenset()
    entered: frozenset[str] = frozenset()  # folders that it changes to
    imported: frozenset[str] = frozenset()  # folders on its PYTHONPATH
    unseen_program: str = ""
    is_notebook: bool = False  # people edit files while it runs, so it has no snapshot


class _Mentions(NamedTuple):
    """The same, as it is written."""

    words: tuple[tuple[str, str], ...]  # each with the word before it
    sourced: tuple[str, ...]
    folders: tuple[str, ...]
    import_path: tuple[str, ...]
    engine: str
    is_notebook: bool


def _mentions(text: str) -> _Mentions:
    is_notable = "jupyter" in text or any(map(text.__contains__, CONTAINER_ENGINES))
    commands = list(_commands(text, MAX_DEPTH)) if is_notable else []
    engines = (words[0] for words in commands if words[0] in ENGINES and set(words) & set(ENGINE_VERBS))
    return _Mentions(
        tuple(_words(text)),
        tuple(SOURCED.findall(text)) if "source " in text or ". " in text else (),
        tuple(ENTERED.findall(text)) if "cd " in text else (),
        tuple(IMPORT_PATH.findall(text)) if "PYTHONPATH=" in text else (),
        next(engines, ""),
        any(" ".join(words[:2]).replace("-", " ").startswith(NOTEBOOKS) for words in commands),
    )


def _commands(text: str, depth: int) -> Iterator[list[str]]:
    """Yield the words of each command, from its program's name on."""
    for command in split_commands(text):
        words = unwrap(list(dropwhile(lambda word: word in KEYWORDS or "=" in word, map(unquote, command.words))))
        if words and os.path.basename(words[0]) in ("sudo", "srun"):
            words = list(dropwhile(lambda word: os.path.basename(word) not in (*ENGINES, "jupyter"), words))
        if words:
            yield [name := os.path.basename(words[0]), *words[1:]]
            if depth and (name in SHELLS or name == "sbatch"):
                for flag, code in pairwise(words):
                    yield from _commands(code, depth - 1) if flag in ("-c", "-lc", "--wrap") else ()


def _words(text: str) -> Iterator[tuple[str, str]]:
    for match in SUFFIX.finditer(text):
        end = match.end()
        head = text[max(0, end - MAX_WORD_CHARS) : end]
        *before, word = head.rsplit(None, 2)
        yield "".join(before[-1:]), word
        if (quote := text[end : end + 1]) and quote in "'\"":  # a path with spaces
            start, _, word = head.rpartition(quote)
            yield "".join(start.split()[-1:]), word


class NameFinder:
    """Looks at the jobs of one submit. What many of them share is looked up once."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._known: dict[tuple[_Mentions, str, str], Named] = {}

    def of(self, command: str, set_up: str, cwd: str, import_path: str | None = None) -> Named:
        """Return what a job names. `import_path` is its PYTHONPATH, if that is not the submitter's."""
        if import_path := import_path or self._env.get("PYTHONPATH"):
            set_up = f"PYTHONPATH={import_path}\n{set_up}"
        key = (_mentions(f"{set_up}\n{command}" if set_up else command), command.partition(" ")[0], cwd)
        if key not in self._known:
            self._known[key] = self._look_up(*key)
        return self._known[key]

    def _look_up(self, mentions: _Mentions, program: str, cwd: str) -> Named:
        files: set[str] = set()
        sourced: set[str] = set()
        folders, pending, engine = {cwd}, [mentions], ""
        if "/" in program and may_be_frozen(program) and _read(path := self._path(cwd, program), 2) == b"#!":
            files.add(path)
            pending.append(_mentions(os.fsdecode(_read(path, MAX_SCRIPT_BYTES))))
        for found in pending:
            engine = engine or found.engine
            folders.update(self._path(cwd, word) for word in found.folders)
            sources = {self._path(folder, word) for folder in folders for word in found.sourced}
            inputs = {self._path(folder, word) for folder in folders for word in _inputs(found)} - sources
            for path in filter(os.path.isfile, filter(may_be_frozen, sorted((inputs | sources) - files - sourced))):
                (sourced if path in sources else files).add(path)
                if path in inputs and path.endswith((".sh", ".bash")) and len(pending) < MAX_SCRIPTS:
                    pending.append(_mentions(os.fsdecode(_read(path, MAX_SCRIPT_BYTES))))
        unseen = engine or self._static(program, cwd)
        entries = (entry for found in pending for value in found.import_path for entry in value.split(":"))
        imported = filter(os.path.isdir, (self._path(cwd, entry) for entry in entries))
        entered = filter(os.path.isdir, folders - {cwd})
        return Named(
            frozenset(files), frozenset(sourced), frozenset(entered), frozenset(imported), unseen, mentions.is_notebook
        )

    def _path(self, folder: str, word: str) -> str:
        word = VARIABLE.sub(lambda match: self._env.get(match[1], match[0]), word.replace('"', "").replace("'", ""))
        return paths.absolute(folder, os.path.expanduser(word.replace("\0", "")))

    def _static(self, program: str, cwd: str) -> str:
        """Return the program's name if it is linked statically, and so loads no library."""
        path = self._path(cwd, program) if "/" in program else shutil.which(program, path=self._env.get("PATH"))
        head = _read(path, 4096) if path else b""
        with suppress(struct.error):
            if head.startswith(b"\x7fELF\x02"):
                start, size, count = struct.unpack_from("=Q14xHH", head, 32)
                kinds = [struct.unpack_from("=I", head, start + size * index)[0] for index in range(count)]
                return "" if PT_INTERP in kinds else os.path.basename(program)
        return ""


def _inputs(mentions: _Mentions) -> Iterator[str]:
    """Yield the words that name a file to read. A JSON file is data, unless it is named as a config."""
    for before, word in mentions.words:
        name, has_flag, value = word.rpartition("=")
        flag = name if has_flag else before if before.startswith("-") else ""
        is_written = before.endswith(">") or ">" in value or is_output(flag)
        if not is_written and (not value.endswith(".json") or CONFIG_WORD.search(flag)):
            yield from filter(SUFFIX.search, value.lstrip("(<").split(","))


def _read(path: str, most_bytes: int) -> bytes:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(most_bytes)
    return b""
