"""Commands with their words expanded, and the jobs that they form before links and names are known."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple

from gpuqueue.errors import InputError
from gpuqueue.text import printable

MOST_JOBS = 100_000
MOST_ITEMS = 1_000_000  # of {1..N} and `seq`, which bash spells out in memory
MOST_COMMAND_BYTES = 120_000  # Linux allows one argument of `bash -c` 128 KiB

# A word is plain text, but for the stretches between these two marks, which the job's bash reads as code.
# No decoded text holds such a lone surrogate, so nobody's text can turn into code.
CODE = re.compile("\ud800([^\ud801]*)\ud801")
BARE = re.compile(r"[\w@%+=:,./-]+")
BARE_WORDS = re.compile(r"[\w@%+=:,./-]+(?:\0[\w@%+=:,./-]+)*")
FLAG_PREFIX = re.compile(r"[\w.+-]+=")
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.ASCII | re.DOTALL)
NOT_FILES = ("/dev/", "\ud800<(", "\ud800>(")
KEYWORDS = {"if", "then", "elif", "else", "fi", "for", "while", "until", "do", "done", "case", "esac", "in"}
KEYWORDS |= {"select", "function", "coproc"}


def code(text: str) -> str:
    return f"\ud800{text}\ud801"


def variable(name: str) -> str:
    """Part of a word that is expanded when the job runs."""
    return code(f'"${{{name}}}"')


def unmarked(word: str) -> str:
    return CODE.sub(r"\1", word) if "\ud800" in word else word


def quote(word: str) -> str:
    """What to type so that bash gives this word back."""
    if BARE.fullmatch(word):
        return word
    pieces = CODE.split(word)
    pieces[::2] = map(_quote_text, pieces[::2])
    return re.sub(r'^"\$\{(\w+)\}"$', r'"$\1"', "".join(pieces)) if len(pieces) > 1 else pieces[0] or "''"


def _quote_text(text: str) -> str:
    if not text or BARE.fullmatch(text):
        return text
    flag = match[0] if (match := FLAG_PREFIX.match(text)) else ""
    rest = text[len(flag) :]
    if "'" in rest and not re.search(r'["$`\\!]', rest):
        return f'{flag}"{rest}"'
    return flag + "'" + rest.replace("'", "'\\''") + "'"


class FileFault(InputError):
    """A refusal that may only be for want of a file, which a dry run has not made."""


class Place(NamedTuple):
    source: str
    line: int

    def __str__(self) -> str:
        return f"{printable(self.source)}, line {self.line}" if self.line else printable(self.source)

    def refusal(self, cause: str, cure: str, kind: type[InputError] = InputError) -> InputError:
        return kind(f"{self}: {printable(cause)}\n{cure}")


class Redirect(NamedTuple):
    operator: str  # with its descriptor, such as 2>>
    target: str

    @property
    def is_input(self) -> bool:
        return ">" not in self.operator

    @property
    def file(self) -> str:
        """The file that it opens, if it is one."""
        copies = self.operator.endswith("&") and re.fullmatch(r"\d*-?", self.target)
        return "" if copies or "<<" in self.operator or self.target.startswith(NOT_FILES) else self.target

    def __str__(self) -> str:
        return self.operator + ("" if self.operator.endswith("&") else " ") + quote(self.target)


@dataclass(slots=True)
class Command:
    words: Sequence[str]
    assigns: Sequence[tuple[str, str]] = ()
    redirects: Sequence[Redirect] = ()
    cwd: str = ""  # where it differs from its job's

    def __str__(self) -> str:
        if BARE_WORDS.fullmatch("\0".join(self.words)):
            words = list(self.words)
        else:
            words = [quote(word) for word in self.words]
        if words and (words[0] in KEYWORDS or "=" in words[0]) and "\ud800" not in self.words[0]:
            words[0] = "'" + self.words[0].replace("'", "'\\''") + "'"
        if self.assigns or self.redirects:
            words = [*(f"{name}={quote(value)}" for name, value in self.assigns), *words, *map(str, self.redirects)]
        return " ".join(words)

    def texts(self) -> list[str]:
        return [*self.words, *(value for _, value in self.assigns), *(r.target for r in self.redirects), self.cwd]

    def edited(self, edit: Callable[[str], str]) -> "Command":
        return Command(
            [edit(word) for word in self.words],
            [(name, edit(value)) for name, value in self.assigns],
            [Redirect(operator, edit(target)) for operator, target in self.redirects],
            edit(self.cwd),
        )


def command_of(words: Sequence[str]) -> Command:
    """Leading NAME=VALUE words are the command's environment."""
    assigns = []
    for word in words[:-1]:
        if not (match := ASSIGNMENT.fullmatch(word)):
            break
        assigns.append((match[1], match[2]))
    return Command(words[len(assigns) :], assigns)


class Role(Enum):
    """Why a job exists, from the least weighty up. A job of several commands takes the weightiest role."""

    PRINT = auto()  # writes only to the terminal, so it is no job on its own
    READ = auto()  # shows files
    LOG = auto()  # adds a line to a log
    FILES = auto()
    LAUNCH = auto()


def weightiest(roles: Iterable[Role]) -> Role:
    return max(roles, key=lambda role: role.value)


Parts = list[str | Command]  # commands, and the code between them
NOTHING: Mapping[str, Any] = {}


@dataclass(slots=True)
class Job:
    parts: Parts
    commands: Sequence[Command]
    place: Place
    cwd: str
    role: Role = Role.LAUNCH
    env: Mapping[str, str | None] = field(default_factory=lambda: NOTHING)
    options: Mapping[str, Any] = field(default_factory=lambda: NOTHING)
    hints: Mapping[str, Any] = field(default_factory=lambda: NOTHING)
    inherited: Mapping[str, str] = field(default_factory=lambda: NOTHING)  # what `env` holds changes to
    prelude: tuple[str, ...] = ()
    strict: bool = False  # under `set -e`
    background: bool = False
    is_apart: bool = False  # it comes from another script, whose launches stay split

    def __str__(self) -> str:
        return "".join(map(str, self.parts))

    def edited(self, edit: Callable[[str], str]) -> "Job":
        env = {name: value and edit(value) for name, value in self.env.items()}
        return replace(
            self,
            parts=[part.edited(edit) if isinstance(part, Command) else part for part in self.parts],
            commands=[command.edited(edit) for command in self.commands],
            cwd=edit(self.cwd),
            env=self.env if env == self.env else env,
        )


class Wait(NamedTuple):
    """What follows waits for all that came before."""

    reason: str
    strict: bool


Event = Job | Wait


def piped(commands: Sequence[Command]) -> Parts:
    parts: Parts = []
    for command in commands:
        parts += [" | ", command]
    return parts[1:]


def too_many(place: Place) -> InputError:
    return place.refusal(f"this makes more than {MOST_JOBS:,} jobs.", "Submit it in parts.")


def check_range(place: Place, first: float, last: float, step: float) -> None:
    if step and abs((last - first) / step) >= MOST_ITEMS:
        raise place.refusal(f"this list has more than {MOST_ITEMS:,} items.", "Shorten it, or submit it in parts.")


class Notes:
    """One note of each kind, about the first place where it applies."""

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}

    def add(self, kind: str, place: Place | None, text: str) -> None:
        if kind not in self.texts:
            self.texts[kind] = printable(f"{place}: {text}" if place and place.line else text)
