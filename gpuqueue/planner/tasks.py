"""Tells from a launch's words what it does: its program, and what kind of work that is."""

import itertools
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from gpuqueue.local.watch_table import CONTAINER_ENGINES
from gpuqueue.shell import launchers, programs
from gpuqueue.shell.launchers import program_name

FIRST = "first"
# The one table of names that orders launches which the script's shape would let run side by side.
KINDS = {
    FIRST: re.compile(r"prepare\w*|prep|prepro\w*|download\w*|setup|install"),
    "": programs.TRAINING_WORD,
    "produce": re.compile(r"predict\w*|infer(?:ence)?|generate|decode|synthesi[sz]e"),
    "convert": re.compile(r"convert\w*|merge\w*|export"),
    "measure": re.compile(r"eval\w*|test(?:s|ing|er)?"),
    "report": re.compile(
        r"plot\w*|calc(?:ulat\w+)?|score|agg(?:regate)?|summar(?:y|i[sz]e)|analy[sz]\w+|visuali[sz]\w+|report"
    ),
}
MODE = re.compile(r" (?:--mode[ =]|mode=)(\S+)")
BARE_WORD = re.compile(r"[A-Za-z][\w-]*")
COMMAND_RUNNERS = launchers.COMMAND_RUNNERS.union(CONTAINER_ENGINES)


class Task(NamedTuple):
    """The work that a launch does. Two launches with the same task differ only in their settings."""

    program: str  # the program, with its subcommand
    kind: str  # a key of KINDS
    in_loop: bool = False  # a loop and a single launch never repeat each other

    @property
    def is_follow_up(self) -> bool:
        return self.kind not in ("", FIRST)


def task_of(words: Sequence[str]) -> Task:
    """Return the task of a launch with these words."""
    name, text = program_name(words).partition(" ")[0], " ".join(words)
    if name in COMMAND_RUNNERS or programs.INTERPRETER.fullmatch(name):  # as in `bash -c` and `python -c`
        inner = [programs.basename(word) for word in text.split()[1:] if programs.SCRIPT_FILE.fullmatch(word)]
        return Task(" ".join(inner) or text, _kind(" ".join(inner)) or "")
    program = " ".join([name, *_subcommands(name, words)])
    return Task(program, _kind(program) or _kind(" ".join(MODE.findall(text))) or "")


def _subcommands(name: str, words: Sequence[str]) -> list[str]:
    """Return the words between the program and its first flag that say what it is to do.

    An installed tool's first word is one, as in `colmap mapper`. The user's own program is as likely to take a data set
    there, so only a word from the table counts, as in `main.py train`.
    """
    rest = next((words[n + 1 :] for n, word in enumerate(words) if programs.basename(word) == name), ())
    arguments = list(itertools.takewhile(lambda word: not word.startswith("-"), rest))
    if not arguments:
        return []
    is_tool = launchers.unwrap(words)[0] == name and not programs.SCRIPT_FILE.fullmatch(name)
    if is_tool and _kind(name) is None and BARE_WORD.fullmatch(arguments[0]):
        return arguments[:1]
    return [word for word in arguments if word.isalpha() and _kind(word) is not None]


@lru_cache(maxsize=4096)
def _kind(name: str) -> str | None:
    """Return the kind of the first word in the name that has one: `train_and_eval.py` is a training."""
    return next(
        (kind for word in programs.name_words(name) for kind, form in KINDS.items() if form.fullmatch(word)), None
    )
