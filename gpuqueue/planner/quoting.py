"""Quotes words for bash, including words that hold code for the job's bash to evaluate."""

import re
from collections.abc import Callable
from typing import NamedTuple, Self

from gpuqueue.shell.tokens import BARE_CHAR

BARE = re.compile(rf"{BARE_CHAR}+")
FLAG_PREFIX = re.compile(r"[\w.+-]+=")


class Code(NamedTuple):
    """A part of a word that the job's bash evaluates: a variable, a pattern or a process substitution."""

    text: str
    variable: str = ""


class Template(str):
    """A word that holds `Code`. Only the planner makes one, so nobody's text can turn into code.

    As a string it is its pieces run together, which suits rules that only read. Build on it with `concat`.
    """

    pieces: tuple[str | Code, ...]

    def __new__(cls, *pieces: str | Code) -> Self:
        word = super().__new__(cls, "".join(piece.text if isinstance(piece, Code) else piece for piece in pieces))
        word.pieces = pieces
        return word


def variable(name: str) -> Template:
    """Return a word that is the variable's value when the job runs."""
    return Template(Code(f'"${{{name}}}"', name))


def pieces_of(word: str) -> tuple[str | Code, ...]:
    return word.pieces if isinstance(word, Template) else (word,)


def code_in(word: str) -> list[Code]:
    return [piece for piece in pieces_of(word) if isinstance(piece, Code)]


def starts_with_code(word: str, *openers: str) -> bool:
    """Return whether the word starts with code, and that code with one of the openers if any are given."""
    return isinstance(word, Template) and isinstance(word.pieces[0], Code) and word.startswith(openers or "")


def concat(*words: str) -> str:
    """Return the words as one, with their code kept as code."""
    if not any(isinstance(word, Template) for word in words):
        return "".join(words)
    pieces: list[str | Code] = []
    for piece in (piece for word in words for piece in pieces_of(word) if piece):
        if pieces and isinstance(piece, str) and isinstance(last := pieces[-1], str):
            pieces[-1] = last + piece
        else:
            pieces.append(piece)
    return Template(*pieces)


def substitute(word: str, pattern: re.Pattern[str], replace: Callable[[re.Match[str]], str]) -> str:
    """Return the word with each match in its text replaced, as `re.sub` does. Its code is left alone."""
    if not pattern.search(word):
        return word
    found: list[str] = []
    for piece in pieces_of(word):
        if isinstance(piece, Code):
            found.append(Template(piece))
            continue
        start = 0
        for match in pattern.finditer(piece):
            found += [piece[start : match.start()], replace(match)]
            start = match.end()
        found.append(piece[start:])
    return concat(*found)


def quote(word: str) -> str:
    """Return what to type so that bash gives this word back."""
    if not isinstance(word, Template):
        return _quote_text(word) or "''"
    text = "".join(piece.text if isinstance(piece, Code) else _quote_text(piece) for piece in word.pieces)
    return re.sub(r'^"\$\{(\w+)\}"$', r'"$\1"', text)


def _quote_text(text: str) -> str:
    if not text or BARE.fullmatch(text):
        return text
    flag = match[0] if (match := FLAG_PREFIX.match(text)) else ""
    rest = text[len(flag) :]
    if "'" in rest and not re.search(r'["$`\\!]', rest):
        return f'{flag}"{rest}"'
    return flag + "'" + rest.replace("'", "'\\''") + "'"
