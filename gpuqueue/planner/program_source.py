"""Reads from a launch's Python source what its command line does not tell."""

import contextlib
import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gpuqueue.planner import paths
from gpuqueue.planner.commands import Command
from gpuqueue.shell import launchers
from gpuqueue.shell.programs import INFERENCE_ENGINE

MAX_SOURCE_BYTES = 2**18
FRAMEWORK = re.compile(r"^\s*(?:@|import +|from +)(hydra|lightning|pytorch_lightning)\b", re.MULTILINE)
ENGINE_IMPORT = re.compile(rf"^[ \t]*(?:import|from) +(?:{INFERENCE_ENGINE.pattern})\b", re.MULTILINE)
DEFAULT_WRITER = re.compile(r"\bSummaryWriter\(\s*(?:\)|comment\b)")  # TensorBoard's, with no folder given
SWITCH_NAMES = ("cuda", "gpu")


@dataclass(frozen=True)
class ProgramSource:
    text: str = ""
    frameworks: frozenset[str] = frozenset()
    has_default_writer: bool = False

    @property
    def names_folder_by_time(self) -> bool:
        return bool(self.frameworks) or self.has_default_writer

    @property
    def is_lightning(self) -> bool:
        return bool(self.frameworks - {"hydra"})

    @cached_property
    def uses_engine(self) -> bool:
        """Return whether it imports an inference engine, such as vLLM."""
        return bool(ENGINE_IMPORT.search(self.text))

    def launched_with(self, words: Sequence[str]) -> "ProgramSource":
        """Return it with what its arguments add: Hydra's own show that it uses Hydra."""
        if any(word.startswith(("hydra.", "hydra/", "--multirun")) for word in words):
            return replace(self, frameworks=self.frameworks | {"hydra"})
        return self

    def is_switch(self, flag: str) -> bool:
        """Return whether `--cuda 1` or `--gpu 1` means yes, so that 0 would send the work to the CPU."""
        if (name := _attribute(flag)) not in SWITCH_NAMES:
            return False
        if re.search(rf"(?:cuda:|set_device\(|device\().*\.{name}\b(?![.(])", self.text):
            return False
        return name == "cuda" or bool(re.search(rf"\b(?:if|and|not) \w+\.{name} *(?::|and\b|else\b|== *1)", self.text))


UNKNOWN = ProgramSource()


def _attribute(flag: str) -> str:
    return re.escape(flag.lstrip("-+").rpartition(".")[2].replace("-", "_"))


class ProgramSources:
    """Reads each program once in a submit."""

    def __init__(self) -> None:
        self.known: dict[tuple[str, str], ProgramSource] = {}

    def of(self, command: Command, cwd: str) -> ProgramSource:
        for before, word in itertools.pairwise(["", *command.words]):
            if word.endswith(".py") or (before == "-m" and not launchers.LAUNCHER_MODULE.fullmatch(word)):
                key = (command.cwd or cwd, word if word.endswith(".py") else word.replace(".", "/") + ".py")
                if key not in self.known:
                    self.known[key] = _source(*key)
                return self.known[key]
        return UNKNOWN


def _source(cwd: str, name: str) -> ProgramSource:
    text = _read(paths.absolute(cwd, name))
    return ProgramSource(text, frozenset(FRAMEWORK.findall(text)), bool(DEFAULT_WRITER.search(text)))


def _read(path: str) -> str:
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                return file.read(MAX_SOURCE_BYTES)
    return ""
