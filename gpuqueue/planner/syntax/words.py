"""Finds where bash's words end, and the commands inside them."""

import re
from bisect import bisect_left
from collections import defaultdict

from gpuqueue.errors import InputError
from gpuqueue.planner.messages import Location, check_items
from gpuqueue.planner.syntax.braces import count_words
from gpuqueue.planner.syntax.tree import Statement, Substitution, Word

BLANKS = re.compile(r"(?:[ \t]+|\\\n)*")
PLAIN_WORD = re.compile(r"[\w@%+=:,./-]+(?=[ \t\n;&|)]|\Z)")
ORDINARY = re.compile(r"""[^\s;&|()<>'"\\$`*?\[\]{}]+""")
SINGLE = re.compile(r"'[^']*'")
ANSI = re.compile(r"\$'(?:[^'\\]|\\.)*'", re.DOTALL)
BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*)`", re.DOTALL)
PARAMETER = re.compile(r"\$(?:[A-Za-z_]\w*|[\d@*#?$!-]|\{(?:\w+|!)\})", re.ASCII)
ARRAY_START = re.compile(r"[A-Za-z_]\w*\+?=")
SUBSCRIPTED = re.compile(r"[A-Za-z_]\w*\[[^\]\n]*\]\+?=")
CLOSERS = {"(": ")", "{": "}", "[": "]"}
Parts = list[str | Substitution]


class WordReader:
    def __init__(self, text: str, source: str, first_line: int = 1) -> None:
        self.text = text
        self.source = source
        self.first_line = first_line
        self.at = 0
        self.brace_words: dict[int, float] = defaultdict(float)  # by line
        self.newlines = [match.start() for match in re.finditer("\n", text)]

    def statements(self, *closers: str) -> list[Statement]:
        raise NotImplementedError

    @property
    def line(self) -> int:
        return self.first_line + bisect_left(self.newlines, self.at)

    def error(self, cause: str) -> InputError:
        return Location(self.source, self.line).refusal(f"syntax error: {cause}.", "Correct the line.")

    def take(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self.text, self.at)
        self.at = match.end() if match else self.at
        return match[0] if match else ""

    def sees(self, *texts: str) -> bool:
        return self.text.startswith(texts, self.at)

    def word(self) -> Word | None:
        start = self.at
        if text := self.take(PLAIN_WORD):
            return Word([text], text)
        word = Word([], "")
        if SUBSCRIPTED.match(self.text, start):
            word.parts.append(self.take(re.compile(r"\w+")))
            self.nested(word.parts)
            word.globs = "[]"
        while self.at < len(self.text):
            char = self.text[self.at]
            if text := self.take(ORDINARY):
                word.parts.append(text)
                word.expands |= "~" in text
            elif self.sees("<(", ">("):
                self._substitution(word.parts)
                word.expands = True
            elif char == "(" and self.at > start and self.text[self.at - 1] in "=?*+@!":
                self.nested(word.parts, is_array=bool(ARRAY_START.fullmatch(self.text, start, self.at)))
                word.globs += "?*+@!(|)" if self.text[self.at - 1] != "=" else ""
            elif char in " \t\n;&|()<>":
                break
            else:
                word.globs += "*?[]" if char in "$`" and not self.sees("$'", '$"') else char if char in "*?[]" else ""
                before = self.at
                self.piece(word.parts)
                word.expands |= char in "$`{" or (char == '"' and bool(re.search("[$`]", self.text[before : self.at])))
        word.text = self.text[start : self.at].replace("\\\n", "")
        if "{" in word.text:
            self.brace_words[self.line] += count_words(word.text)
            check_items(Location(self.source, self.line), self.brace_words[self.line])
        if word.text in ("[", "]"):
            word.globs = ""
        return word if word.text else None

    def piece(self, parts: Parts, quoted: bool = False) -> None:
        """Read one character, or the whole construct that it opens."""
        char = self.text[self.at]
        if char == "\\":
            escape = self.text[self.at : self.at + 2]
            parts.append("" if escape in ("\\\n", "\\") else escape)
            self.at += len(escape)
        elif not quoted and self.sees("'", "$'"):
            if not (text := self.take(SINGLE if char == "'" else ANSI)):
                raise self.error("a ' is never closed")
            parts.append(text)
        elif char == '"':
            self._double_quoted(parts)
        elif char == "`":
            self._backticks(parts, quoted)
        elif text := self.take(PARAMETER):
            parts.append(text)
        elif self.sees("${", "$[") or (self.sees("$((") and self.is_arithmetic(self.at + 1)):
            parts.append("$")
            self.at += 1
            self.nested(parts)
        elif self.sees("$("):
            self._substitution(parts)
        else:
            parts.append(char)
            self.at += 1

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
        start, opener = self.at, self.text[self.at]
        parts.append(opener)
        self.at += 1
        while not self.sees(CLOSERS[opener]):
            if self.at >= len(self.text):
                self.at = start
                raise self.error(f"a {opener} is never closed")
            if is_array and self.sees("#") and self.text[self.at - 1] in " \t\n(":
                self.take(re.compile(".*"))
            elif self.sees(opener) and opener != "{":
                self.nested(parts)
            else:
                self.piece(parts)
        parts.append(CLOSERS[opener])
        self.at += 1

    def _double_quoted(self, parts: Parts) -> None:
        start = self.at
        parts.append('"')
        self.at += 1
        while not self.sees('"'):
            if self.at >= len(self.text):
                self.at = start
                raise self.error('a " is never closed')
            if text := self.take(re.compile(r'[^"\\$`]+')):
                parts.append(text)
            else:
                self.piece(parts, quoted=True)
        parts.append('"')
        self.at += 1

    def _substitution(self, parts: Parts) -> None:
        opener = self.text[self.at : self.at + 2]
        self.at += 2
        parts.append(Substitution(opener, self.statements(")")))
        self.at += 1

    def _backticks(self, parts: Parts, quoted: bool) -> None:
        line = self.line
        if not (text := self.take(BACKTICKS)):
            raise self.error("a ` is never closed")
        inner = re.sub(r'\\([$`\\"])' if quoted else r"\\([$`\\])", r"\1", text[1:-1])
        parts.append(Substitution("$(", type(self)(inner, self.source, line).statements()))

    def here_string(self, body: str, expands: bool, line: int) -> Word:
        """Return one word that stands for the body of a here-document, less its last newline."""
        if not expands:
            return Word(["'" + body.replace("'", "'\\''") + "'"], "''")
        reader = type(self)(body, self.source, line)
        parts: Parts = ['"']
        while reader.at < len(body):
            if text := reader.take(re.compile(r'(?:[^\\$`]|\\"|\\\Z)+')):
                parts.append(text.replace("\\", "\\\\").replace('"', '\\"'))
            else:
                reader.piece(parts, quoted=True)
        return Word([*parts, '"'], body, expands=True)
