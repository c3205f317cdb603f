"""Finds torchrun's or accelerate's own flags among a command's words."""

from collections.abc import Sequence
from typing import NamedTuple

from gpuqueue.shell import launchers, programs
from gpuqueue.shell.arguments import without_text
from gpuqueue.shell.flags import flag_values


class LauncherWords(NamedTuple):
    """A command's words, of which those from `start` to `end` are a launcher's own."""

    words: Sequence[str]
    tool: str = ""
    start: int = 0
    end: int = 0

    @classmethod
    def of(cls, words: Sequence[str]) -> "LauncherWords":
        for position, word in enumerate(without_text(words)):
            tool, has_verb = programs.basename(word), list(words[position + 1 : position + 2]) == ["launch"]
            # Without its verb, `accelerate` is another of its commands, or the name of a package or an environment.
            if launchers.MULTI_NODE_LAUNCHER.fullmatch(tool) and (has_verb or tool != "accelerate"):
                start = position + 1 + has_verb
                return cls(
                    words, tool, start, next((n for n in range(start, len(words)) if _is_program(words, n)), start)
                )
            if programs.SCRIPT_FILE.fullmatch(word):
                break
        return cls(words)

    @property
    def is_accelerate(self) -> bool:
        return "accelerate" in self.tool

    @property
    def flags(self) -> dict[str, str]:
        return {with_underscores(flag): value for flag, value in flag_values(self.words[self.start : self.end])}


def _is_program(words: Sequence[str], position: int) -> bool:
    word, before = words[position], words[position - 1]
    may_be_value = before.startswith("--") and "=" not in before and position < len(words) - 1
    return not word.startswith("-") and (not may_be_value or bool(programs.SCRIPT_FILE.fullmatch(word)))


def with_underscores(flag: str) -> str:
    return flag[:2] + flag[2:].replace("-", "_")
