"""Tells a command's settings from its free text, such as a prompt, which may look like a setting and is none."""

import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import lru_cache

from gpuqueue.shell.flags import TEXT_FLAG
from gpuqueue.shell.programs import INTERPRETER, SCRIPT_FILE, SHELLS, TEXT_TOOLS, basename, word_set

KEY = re.compile(r"[^\s=]+=")
CODE_FLAG = re.compile(r"-[a-z]*c")
# A value with blanks is text, unless it is a list of GPUs or stands in brackets, as JSON does.
GPU_LIST = re.compile(r"[\[(]?(?:(?:cuda:)?\d++[, ]*+)++[\])]?")
SETTING_VALUE = re.compile(rf"\S*|{GPU_LIST.pattern}|[\[{{].*[\]}}]", re.DOTALL)
OPERATORS = word_set("; & && | ||")  # they are among the words of a line that is kept as typed


class WordKind(Enum):
    SETTING = auto()  # a program, a flag or a value
    TEXT = auto()
    SHELL_CODE = auto()  # as after `bash -c`
    OTHER_CODE = auto()  # as after `python -c`


def split_key(word: str) -> tuple[str, str]:
    """Return the word's leading `key=` or `--flag=`, which may be empty, and the value after it."""
    key = match[0] if (match := KEY.match(word)) else ""
    return key, word[len(key) :]


@lru_cache(maxsize=16)  # several rules ask about one command in turn
def word_kinds(*words: str) -> tuple[WordKind, ...]:
    """Return the kind of each word."""
    return tuple(_kinds(words))


def _kinds(words: Sequence[str]) -> Iterator[WordKind]:
    tool = ""
    interpreter = ""  # set while an interpreter's own flags are read
    for before, word in zip([";", *words], words, strict=False):
        if before in OPERATORS:
            tool, interpreter = basename(word), ""
        if interpreter and CODE_FLAG.fullmatch(before):
            yield WordKind.SHELL_CODE if interpreter in SHELLS else WordKind.OTHER_CODE
            interpreter = ""
        elif tool in TEXT_TOOLS or _is_text(before, word):
            yield WordKind.TEXT
        else:
            yield WordKind.SETTING
            if INTERPRETER.fullmatch(basename(word)):
                interpreter = basename(word)
            elif word == "-m" or SCRIPT_FILE.fullmatch(word):
                interpreter = ""


@lru_cache(maxsize=4096)
def _is_text(before: str, word: str) -> bool:
    if before.startswith("--") and TEXT_FLAG.fullmatch(before) and not word.startswith("-"):
        return True
    key, value = split_key(word)
    return bool(TEXT_FLAG.fullmatch(key[:-1])) or not SETTING_VALUE.fullmatch(value)


def without_text(words: Sequence[str]) -> list[str]:
    """Return the words in their places, with each free text made empty. The `--flag=` before one is kept."""
    kinds = word_kinds(*words)
    return [split_key(word)[0] if kind is WordKind.TEXT else word for word, kind in zip(words, kinds, strict=True)]
