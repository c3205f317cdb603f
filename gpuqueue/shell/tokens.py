"""Splits text into commands and words, without following bash's grammar, so that any text can be read.

Keywords are ordinary words here, a quote that is never closed is an ordinary character, and the body of a here-document
is read as more commands. The names of kinds are digests of these words: a change to `split_commands` or `strip_quotes`
renames kinds, and loses their stored estimates.
"""

import re
from typing import NamedTuple

SINGLE_QUOTED = r"'[^']*+'"
DOUBLE_QUOTED = r'"(?:[^"\\]|\\.)*+"'
QUOTED_OR_ESCAPED = rf"{SINGLE_QUOTED}|{DOUBLE_QUOTED}|\\."
BARE_CHAR = r"[a-z0-9\w@%+=:,./-]"  # a character that needs no quotes; `re` tests the ranges sooner than \w

_SUBSTITUTION = r"\$\((?:[^()]|\([^()]*+\))*+\)"  # with at most one more level of parentheses inside
_WORD = rf"""(?:[^\s'"\\$<>|&;()]++|{QUOTED_OR_ESCAPED}|{_SUBSTITUTION}|['"$])++"""
_TOKEN = re.compile(
    rf"""\\\n | \#[^\n]*
    | (?P<operator>(?:\d{{0,2}}|&)[<>][>&|]?) [ \t]* (?P<target>{_WORD})?
    | (?P<separator>[|&;()\n])
    | (?P<word>{_WORD})""",
    re.DOTALL | re.VERBOSE,
)
_QUOTING = re.compile(QUOTED_OR_ESCAPED, re.DOTALL)
_ESCAPE_IN_DOUBLE_QUOTES = re.compile(r'\\([$`"\\])|\\\n')
_NON_BLANK = re.compile(rf"(?:{QUOTED_OR_ESCAPED}|[^ \t\r\n;])++|;+", re.DOTALL)


class RawCommand(NamedTuple):
    """One command as it was typed, with its quotes."""

    words: list[str]
    spans: list[tuple[int, int]]  # where each word starts and ends in the text
    redirections: list[tuple[str, str]]  # an operator such as `2>>`, and its target


def split_commands(text: str) -> list[RawCommand]:
    """Return the commands between `;`, `|`, `&`, parentheses and line breaks, without comments."""
    command = RawCommand([], [], [])
    commands = [command]
    for token in _TOKEN.finditer(text):
        if word := token["word"]:
            command.words.append(word)
            command.spans.append(token.span())
        elif token["operator"]:
            command.redirections.append((token["operator"], token["target"] or ""))
        elif token["separator"]:
            command = RawCommand([], [], [])
            commands.append(command)
    return [command for command in commands if command.words or command.redirections]


def split_words(text: str) -> list[str]:
    """Split the text at the blanks outside quotes, and unquote each word. Operators such as `&&` stay as words."""
    return [unquote(word) for word in _NON_BLANK.findall(text)]


def word_spans(text: str) -> list[tuple[int, int]]:
    """Return where each word of `split_words` starts and ends in the text."""
    return [word.span() for word in _NON_BLANK.finditer(text)]


def unquote(word: str) -> str:
    """Remove a word's quotes and backslashes as bash does. Nothing is expanded."""

    def content(quoted: re.Match[str]) -> str:
        text = _content(quoted)
        return _ESCAPE_IN_DOUBLE_QUOTES.sub(r"\1", text) if quoted[0].startswith('"') else text

    return _QUOTING.sub(content, word)


def strip_quotes(word: str) -> str:
    """Like `unquote`, but keep the backslashes inside double quotes, as the names of kinds always have."""
    return _QUOTING.sub(_content, word)


def _content(quoted: re.Match[str]) -> str:
    text = quoted[0]
    if text.startswith("\\"):
        return "" if text == "\\\n" else text[1]
    return text[1:-1]
