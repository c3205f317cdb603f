"""Finds where bash's words end, and the commands inside them."""

import re
from bisect import bisect_left
from collections import defaultdict

from gpuqueue.errors import InputError
from gpuqueue.shell.braces import check_items, count_words
from gpuqueue.shell.location import Location
from gpuqueue.shell.tokens import BARE_CHAR, SINGLE_QUOTED
from gpuqueue.shell.tree import Statement, Substitution, Word

BLANKS = re.compile(r"(?:[ \t]+|\\\n)*")
BARE_WORD = re.compile(rf"{BARE_CHAR}+(?=[ \t\n;&|)]|\Z)")
ORDINARY = re.compile(r"""[^\s;&|()<>'"\\$`*?\[\]{}]+""")
RAW_STRING = re.compile(SINGLE_QUOTED)
ANSI_C_STRING = re.compile(r"\$'(?:[^'\\]|\\.)*'", re.DOTALL)
BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*)`", re.DOTALL)
PARAMETER = re.compile(r"\$(?:[A-Za-z_]\w*|[\d@*#?$!-]|\{(?:\w+|!)\})", re.ASCII)
ARRAY_START = re.compile(r"[A-Za-z_]\w*\+?=")
SUBSCRIPTED = re.compile(r"[A-Za-z_]\w*\[[^\]\n]*\]\+?=")
CLOSERS = {"(": ")", "{": "}", "[": "]"}
Parts = list[str | Substitution]


class WordReader:
    """A position in a text, and the part of the grammar that lies within words. `Parser` adds the statements."""

    def __init__(self, text: str, source: str, first_line: int = 1) -> None:
        self.text = text
        self.source = source
        self.first_line = first_line
        self.position = 0
        self.brace_words: dict[int, float] = defaultdict(float)  # by line
        self.newlines = [match.start() for match in re.finditer("\n", text)]

    def statements(self, *closers: str) -> list[Statement]:
        raise NotImplementedError

    @property
    def line(self) -> int:
        return self.first_line + bisect_left(self.newlines, self.position)

    def syntax_error(self, cause: str) -> InputError:
        return Location(self.source, self.line).error(f"syntax error: {cause}.", "Correct the line.")

    def take(self, pattern: re.Pattern[str]) -> str:
        """Read past the pattern and return its text, or return "" if it does not match here."""
        if not (match := pattern.match(self.text, self.position)):
            return ""
        self.position = match.end()
        return match[0]

    def peek(self, *texts: str) -> bool:
        """Return whether one of the texts comes next, without reading it."""
        return self.text.startswith(texts, self.position)

    def word(self) -> Word | None:
        """Read the word that starts here, if one does."""
        start = self.position
        if text := self.take(BARE_WORD):
            return Word([text], text, span=(start, self.position))
        word = Word([], "")
        if SUBSCRIPTED.match(self.text, start):
            word.parts.append(self.take(re.compile(r"\w+")))
            self.nested(word.parts)
            word.globs = "[]"
        while self.position < len(self.text):
            char = self.text[self.position]
            if text := self.take(ORDINARY):
                word.parts.append(text)
                word.expands |= "~" in text
            elif self.peek("<(", ">("):
                self._substitution(word.parts)
                word.expands = True
            elif char == "(" and self.position > start and self.text[self.position - 1] in "=?*+@!":
                self.nested(word.parts, is_array=bool(ARRAY_START.fullmatch(self.text, start, self.position)))
                word.globs += "?*+@!(|)" if self.text[self.position - 1] != "=" else ""
            elif char in " \t\n;&|()<>":
                break
            else:
                if char in "*?[]":
                    word.globs += char
                elif char in "$`" and not self.peek("$'", '$"'):
                    word.globs += "*?[]"  # an unquoted expansion may give any pattern
                before = self.position
                self.piece(word.parts)
                word.expands |= char in "$`{" or (
                    char == '"' and bool(re.search("[$`]", self.text[before : self.position]))
                )
        word.text = self.text[start : self.position].replace("\\\n", "")
        word.span = (start, self.position)
        if "{" in word.text:
            self.brace_words[self.line] += count_words(word.text)
            check_items(Location(self.source, self.line), self.brace_words[self.line])
        if word.text in ("[", "]"):
            word.globs = ""
        return word if word.text else None

    def piece(self, parts: Parts, quoted: bool = False) -> None:
        """Read one character, or the whole construct that it opens."""
        char = self.text[self.position]
        if char == "\\":
            escape = self.text[self.position : self.position + 2]
            parts.append("" if escape in ("\\\n", "\\") else escape)
            self.position += len(escape)
        elif not quoted and self.peek("'", "$'"):
            if not (text := self.take(RAW_STRING if char == "'" else ANSI_C_STRING)):
                raise self.syntax_error("a ' is never closed")
            parts.append(text)
        elif char == '"':
            self._double_quoted(parts)
        elif char == "`":
            self._backticks(parts, quoted)
        elif text := self.take(PARAMETER):
            parts.append(text)
        elif self.peek("${", "$[") or (self.peek("$((") and self.is_arithmetic(self.position + 1)):
            parts.append("$")
            self.position += 1
            self.nested(parts)
        elif self.peek("$("):
            self._substitution(parts)
        else:
            parts.append(char)
            self.position += 1

    def is_arithmetic(self, start: int) -> bool:
        """Return whether arithmetic starts here: `((1))` is, but `((a); b)` is a subshell in a subshell."""
        depth = 0
        for match in re.compile(r"[()]").finditer(self.text, start + 1):
            depth += 1 if match[0] == "(" else -1
            if not depth:
                return self.text.startswith(")", match.end())
        return False

    def nested(self, parts: Parts, is_array: bool = False) -> None:
        """Read from a bracket to its match."""
        start, opener = self.position, self.text[self.position]
        parts.append(opener)
        self.position += 1
        while not self.peek(CLOSERS[opener]):
            if self.position >= len(self.text):
                self.position = start
                raise self.syntax_error(f"a {opener} is never closed")
            if is_array and self.peek("#") and self.text[self.position - 1] in " \t\n(":
                self.take(re.compile(".*"))
            elif self.peek(opener) and opener != "{":
                self.nested(parts)
            else:
                self.piece(parts)
        parts.append(CLOSERS[opener])
        self.position += 1

    def _double_quoted(self, parts: Parts) -> None:
        start = self.position
        parts.append('"')
        self.position += 1
        while not self.peek('"'):
            if self.position >= len(self.text):
                self.position = start
                raise self.syntax_error('a " is never closed')
            if text := self.take(re.compile(r'[^"\\$`]+')):
                parts.append(text)
            else:
                self.piece(parts, quoted=True)
        parts.append('"')
        self.position += 1

    def _substitution(self, parts: Parts) -> None:
        opener = self.text[self.position : self.position + 2]
        self.position += 2
        parts.append(Substitution(opener, self.statements(")")))
        self.position += 1

    def _backticks(self, parts: Parts, quoted: bool) -> None:
        line = self.line
        if not (text := self.take(BACKTICKS)):
            raise self.syntax_error("a ` is never closed")
        inner = re.sub(r'\\([$`\\"])' if quoted else r"\\([$`\\])", r"\1", text[1:-1])
        parts.append(Substitution("$(", type(self)(inner, self.source, line).statements()))

    def here_string(self, body: str, expands: bool, line: int) -> Word:
        """Return one word that stands for the body of a here-document, less its last newline."""
        if not expands:
            return Word(["'" + body.replace("'", "'\\''") + "'"], "''")
        reader = type(self)(body, self.source, line)
        parts: Parts = ['"']
        while reader.position < len(body):
            if text := reader.take(re.compile(r'(?:[^\\$`]|\\"|\\\Z)+')):
                parts.append(text.replace("\\", "\\\\").replace('"', '\\"'))
            else:
                reader.piece(parts, quoted=True)
        return Word([*parts, '"'], body, expands=True)
