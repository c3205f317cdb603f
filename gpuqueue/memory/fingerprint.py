"""Works out a job's fingerprint, which names its kind. Jobs of one kind are expected to need the same GPU memory.

Estimates are stored under these names, so the same job must get the same name in every release.
"""

import hashlib
import itertools
import os
import re
import stat
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuqueue.memory.kinds import Setting, card_fraction, command_words, normalized_config, settings, variables
from gpuqueue.memory.relatives import BATCH_SIZE
from gpuqueue.model.signature import Signature
from gpuqueue.shell.programs import KIND_SHELLS

CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".json5", ".jsonnet", ".toml", ".gin", ".ini", ".cfg", ".conf", ".py")
HYDRA_FOLDER_OPTIONS = {"config_path", "config_dir", "cp", "cd"}
OUTPUT_FOLDERS = {"outputs", "multirun", "wandb", "logs", "lightning_logs"}  # jobs leave copies of their configs here
MAX_ENVIRONMENTS = 64
MAX_FILE_BYTES = 256 * 1024  # a larger file is data, not settings
MAX_FOLDER_ENTRIES = 500
MAX_INCLUDES = 20
MAX_INCLUDE_DEPTH = 3
MAX_STAMPS = 4
MAX_COMMANDS = 200  # the most commands that are read of a shell script

CONFIG_HINT = re.compile(r"conf|cfg")
INCLUDED = re.compile(r"(?<![\w./-])[\w./-]+\.(?:ya?ml|json|toml|gin|py)\b")
HYDRA_FOLDER = re.compile(r"""(?:hydra\.main|initialize)\([^)]{0,300}?config_path\s*=\s*["']([^"']*)["']""")
DECLARATION = re.compile(
    r"^(?:(?:declare|export)(?: (-[-\w]+))? )?(\w+)=([^\n;]*|\"[^\"\n]*\"|'[^'\n]*')$", re.MULTILINE
)
ASSIGNMENT = re.compile(r"^\s*(?:export )?\w+=.*", re.MULTILINE)
NUMBER = re.compile(r"-?(?:\d{1,9}(?:\.\d*)?|\.\d+)(?:e-?\d\d?)?")
REFERENCE = re.compile(r"\$(\w+)|\$\{(\w+)\}")


class Kind(NamedTuple):
    name: str  # 16 hex characters
    configs: tuple[str, ...] = ()  # the path and modification time of each file that it names: see `read_stamp`
    signature: Signature | None = None  # None if it has no numbers, and names no fraction of a card


class _Part(NamedTuple):
    """What one command, or the environment, adds to a kind and to its signature."""

    text: str
    shape: str  # the same with its numbers left out
    numbers: tuple[tuple[str, float], ...]
    program: str = ""
    files: tuple[str, ...] = ()
    card_fraction: float = 0


def read_stamp(stamp: str) -> tuple[str, int]:
    """Return a config file's path, and when it had last been written at the submit, in Unix milliseconds."""
    modified_ms, _, path = stamp.partition(" ")
    return path, int(modified_ms)


def _modified_ms(path: str) -> int | None:
    try:
        return int(os.stat(path).st_mtime * 1000)
    except (OSError, ValueError):
        return None


class Kinds:
    """Works out the kinds of one submit's jobs. It reads each file once, so a later edit is not seen."""

    def __init__(self, user: str, env: Mapping[str, str]) -> None:
        self._user = user
        self._env = dict(env)
        self._environments: dict[object, tuple[_Part, ChainMap[str, str], list[list[str]]]] = {}
        self._commands: dict[tuple[str, tuple[Setting, ...]], _Part] = {}
        self._signatures: dict[str, Signature | None] = {}
        self._edits: dict[str, str] = {}
        self._stamps: dict[str, str] = {}
        self._files: dict[tuple[str, int], str | None] = {}
        self._fractions: dict[str, float] = {}
        self._folders: dict[str, str] = {}
        self._programs: dict[tuple[str, str], str] = {}

    def note_file_step(self, command: str) -> None:
        """Record that a step such as `sed -i` will change its files, which gives later launches another kind."""
        for name in {os.path.basename(word) for word in re.findall(r"[\w./-]+", command)}:
            self._edits[name] = _digest(self._edits.get(name, "") + command)

    def of(self, command: str, cwd: str, prelude: str, env_changes: Mapping[str, str | None]) -> Kind:
        """Return the kind of a job with this command, folder, prelude and changes to the submitter's environment."""
        key = (prelude, *env_changes.items())
        if key not in self._environments:
            if len(self._environments) >= MAX_ENVIRONMENTS:  # each may be as long as the script
                self._environments.clear()
            self._environments[key] = self._environment(prelude, env_changes)
        environment, values, functions = self._environments[key]
        parts, folder = [environment], cwd
        files: list[str] = []
        expands = "$" in command or "$" in prelude
        if expands:
            values = values.new_child()
        for words in functions + command_words(command):
            if expands:
                words = [part for word in words for part in _expand(word, values)]
                values.update(word.partition("=")[::2] for word in words if "=" in word)
            found = settings(words)
            if found[0][1:2] == ("cd",):
                folder = self._path(folder, found[0][-1])
            parts.append(self._command_part(found, folder))
            files += parts[-1].files
        extras = []
        for name, value in env_changes.items():
            if value and CONFIG_HINT.search(name.lower()):
                extras.append(self._named_config(value, cwd, files))
        extras += [edit for path in files if (edit := self._edits.get(os.path.basename(path)))]
        name = _digest("\0".join([self._user, cwd, *(part.text for part in parts), *extras]))
        if name not in self._signatures:
            self._signatures[name] = self._signature(cwd, parts, extras)
        return Kind(name, tuple(map(self._stamp, files[:MAX_STAMPS])), self._signatures[name])

    def _signature(self, cwd: str, parts: list[_Part], extras: list[str]) -> Signature | None:
        """Return what relates the kind to those that differ from it only in numbers, if it has any."""
        program = _digest(repr([self._user, cwd, *(part.program for part in parts)]))
        shape = repr([program, *(part.shape for part in parts), *extras])
        # A signature is not sealed, and a number may be from a secret variable. Only a batch size must stay readable.
        numbers = tuple(
            (name, value if BATCH_SIZE.search(name) else int(_digest(f"{shape}{value}")[:10], 16))
            for part in parts
            for name, value in part.numbers
        )
        fraction = max(part.card_fraction for part in parts)
        return Signature(program, _digest(shape), numbers, fraction) if numbers or fraction else None

    def _command_part(self, found: tuple[Setting, ...], folder: str) -> _Part:
        if (folder, found) not in self._commands:
            files: list[str] = []
            text, (blanked, numbers) = self._describe(found, folder, files), _without_numbers(found)
            shape = self._command_part(blanked, folder).text if numbers else text
            program = [value for name, *values in found for value in values if _names_program(name, value)]
            sources = [self._path(folder, name) for name in program if name.endswith(".py")]
            fraction = _fraction_in(found) or max(map(self._fraction_in_file, [*files, *sources]), default=0)
            self._commands[folder, found] = _Part(text, shape, numbers, " ".join(program), tuple(files), fraction)
        return self._commands[folder, found]

    def _fraction_in_file(self, path: str) -> float:
        if path not in self._fractions:
            self._fractions[path] = card_fraction(_read(path) or "")
        return self._fractions[path]

    def _stamp(self, path: str) -> str:
        if path not in self._stamps:
            self._stamps[path] = f"{_modified_ms(path) or 0} {path}"
        return self._stamps[path]

    def _named_config(self, value: str, folder: str, files: list[str]) -> str:
        """Return the value with the name of a config file replaced by its digest, and add that file to `files`."""
        name, colon, variant = value.partition(":")  # as in configs.py:large
        path = self._path(folder, name)
        content = self._config_digest(path, MAX_INCLUDE_DEPTH)
        if content or name.endswith(CONFIG_SUFFIXES):
            files.append(path)
        return f"{os.path.dirname(name)}/{content}{colon}{variant}" if content else value

    def _code_digest(self, text: str, folder: str, files: list[str], depth: int) -> str:
        """Return a digest of what counts in a shell script, or in the code after `bash -c`."""
        commands = command_words(text)[:MAX_COMMANDS] if depth and text.strip() else []
        # What is harmless as an option may not be as a variable of a script, so assignments count as they stand.
        described = [self._describe(settings(words), folder, files, depth - 1) for words in commands]
        return _digest(repr([described, ASSIGNMENT.findall(text)]))

    def _environment(
        self, prelude: str, changes: Mapping[str, str | None]
    ) -> tuple[_Part, ChainMap[str, str], list[list[str]]]:
        """Return the variables that always count, those that count if a command names them, and the prelude's code."""
        exported, local = dict(changes), {}
        for match in DECLARATION.finditer(prelude):
            local[match[2]] = match[3].strip("\"'")
            if match[0].startswith("export ") or "x" in (match[1] or ""):
                exported[match[2]] = local[match[2]]
        code = DECLARATION.sub("", prelude).strip()
        values = ChainMap(local, {name: value or "" for name, value in changes.items()}, self._env)
        counted = variables(self._env, exported)
        blanked, numbers = _without_numbers(counted)
        environment = _Part(
            _digest(repr(counted)), _digest(repr(blanked)), numbers, card_fraction=_fraction_in(counted)
        )
        return environment, values, command_words(code) if code else []

    def _describe(
        self, found: tuple[Setting, ...], folder: str, files: list[str], depth: int = MAX_INCLUDE_DEPTH
    ) -> str:
        """Return a command's settings, with each config's name replaced by its content. Add the configs to `files`."""
        described, program = [], ""
        # The plain words come first, and with them the program, unless it follows a launcher's option.
        for name, *values in found:
            described.append(f"\1{name}")
            for value in values:
                if name == "m" and not program and not value.startswith("torch."):
                    program = value.replace(".", "/") + ".py"
                elif name == "c" and " " in value and found[0][-1] in KIND_SHELLS:
                    value = self._code_digest(value, folder, files, depth)
                elif value.endswith(".sh"):  # it holds settings, unlike a program's source
                    files.append(self._path(folder, value))
                    value += self._code_digest(_read(files[-1]) or "", folder, files, depth)
                elif value.endswith(".py") and not program and not _is_named_config(name, value):
                    program = value
                elif value.startswith("@"):
                    files.append(self._path(folder, value[1:]))
                    value = self._arguments_digest(files[-1], folder) or value
                elif value.partition(":")[0].endswith(CONFIG_SUFFIXES) or CONFIG_HINT.search(name):
                    value = ",".join(self._named_config(part, folder, files) for part in value.split(","))
                described.append(value)
        described.append(self._hydra_folder_digest(program, folder))
        for setting in found:
            if setting[0] in HYDRA_FOLDER_OPTIONS and setting[1:]:
                beside_program = os.path.dirname(self._path(folder, program)) if program else folder
                described += (self._folder_digest(self._path(base, setting[1])) for base in (folder, beside_program))
        return "\0".join(described)

    def _path(self, folder: str, name: str) -> str:
        if name.startswith("~/"):
            name = self._env.get("HOME", "~") + name[1:]
        return os.path.join(folder, name)

    def _config_digest(self, path: str, depth: int) -> str | None:
        """Return a digest of a config file and of those beside it that it names, such as its `_base_`."""
        if (path, depth) not in self._files:
            content = None if (text := _read(path)) is None else normalized_config(text)
            if content is not None:
                names = INCLUDED.findall(content)[:MAX_INCLUDES] if depth else []
                included = [self._config_digest(self._path(os.path.dirname(path), name), depth - 1) for name in names]
                content = _digest(f"{content}{included}")
            self._files[path, depth] = content
        return self._files[path, depth]

    def _arguments_digest(self, path: str, folder: str) -> str | None:
        """Return a digest of an @file of further arguments, or None if it cannot be read."""
        if (path, -1) not in self._files:
            self._files[path, -1] = None  # in case it names itself
            if (text := _read(path)) is not None:
                words = (word for line in text.splitlines() for word in line.partition("#")[0].split())
                self._files[path, -1] = _digest(self._describe(settings(words), folder, []))
        return self._files[path, -1]

    def _hydra_folder_digest(self, program: str, folder: str) -> str:
        """Return a digest of the config folder that the program hands to Hydra, or "" if it has none."""
        if (folder, program) not in self._programs:
            path = self._path(folder, program)
            match = HYDRA_FOLDER.search(_read(path) or "")
            self._programs[folder, program] = (
                self._folder_digest(self._path(os.path.dirname(path), match[1])) if match else ""
            )
        return self._programs[folder, program]

    def _folder_digest(self, folder: str) -> str:
        if folder not in self._folders:
            entries = itertools.islice(_walk_configs(folder), MAX_FOLDER_ENTRIES)
            configs = [(path, self._config_digest(path, 0)) for path in entries if path.endswith((".yaml", ".yml"))]
            self._folders[folder] = _digest(repr(configs))
        return self._folders[folder]


def _without_numbers(found: Sequence[Setting]) -> tuple[tuple[Setting, ...], tuple[tuple[str, float], ...]]:
    """Return the settings with a placeholder for each option's number, and those numbers with their options' names."""
    blanked, numbers = [], []
    for setting in found:
        name, *values = setting
        if name and values and NUMBER.fullmatch(values[0]):
            blanked.append((name, "\2", *values[1:]))
            numbers.append((name, float(values[0])))
        else:
            blanked.append(setting)
    return tuple(blanked), tuple(numbers)


def _fraction_in(found: Sequence[Setting]) -> float:
    return card_fraction(" ".join(map(" ".join, found)))


def _names_program(option: str, value: str) -> bool:
    """Return whether the value says which program runs, and is not one of its settings."""
    return option in ("", "m") or (value.endswith((".py", ".sh")) and not _is_named_config(option, value))


def _is_named_config(option: str, path: str) -> bool:
    return bool(CONFIG_HINT.search(os.path.dirname(path).rpartition("/")[2])) or option in ("config", "cfg", "exp_file")


def _expand(word: str, values: Mapping[str, str]) -> list[str]:
    """Fill in `$x` and `${x}`. Where bash would do more than that, add the value of every name in the word."""
    if "$" not in word:
        return [word]
    filled = REFERENCE.sub(lambda match: values.get(match[1] or match[2], match[0]), word)
    if "${" in filled or "$(" in filled:
        filled += repr([values.get(name) for name in re.findall(r"[A-Za-z_]\w*", word)])
    return filled.split() if word[0] == "$" and filled.startswith("-") else [filled]  # as in FLAGS="--seed 1"


def _walk_configs(folder: str) -> Iterator[str]:
    if "\0" in folder:
        return
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if name not in OUTPUT_FOLDERS and not name.startswith("."))
        yield parent
        yield from (os.path.join(parent, name) for name in sorted(files) if name.endswith(CONFIG_SUFFIXES))


def _read(path: str) -> str | None:
    """Return the text of a small regular file, or else None. A pipe or a device would hang the submit."""
    try:
        found = os.stat(path)
        if not stat.S_ISREG(found.st_mode) or found.st_size > MAX_FILE_BYTES:
            return None
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read(MAX_FILE_BYTES)
    except (OSError, ValueError):
        return None


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).hexdigest()
