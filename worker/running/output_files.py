"""Finds the files that a command sends output to, and tells a run's log from a file that is written whole.

A log can be continued. A file such as `config.json` would be spoilt by a second copy of its content.
"""

import os
import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from gpuqueue.local.file_types import CODE_SUFFIXES, CONFIG_SUFFIXES
from gpuqueue.planner import roles
from gpuqueue.planner.commands import Command, Role
from gpuqueue.shell import programs
from gpuqueue.shell.launchers import program_name, unwrap
from gpuqueue.shell.parser import Parser
from gpuqueue.shell.tokens import unquote
from gpuqueue.shell.tree import Function, Simple, Span, Stage, Word

TRUNCATING = re.compile(r"(\d*|&)>\|?|>&")
WHOLE_SUFFIXES = (*CODE_SUFFIXES, *CONFIG_SUFFIXES, *programs.word_set(".env .xml .html .tar .zip .pkl .npy .pt .png"))
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl")
LOG_NAME = re.compile(r"(?:^|[^a-z])(?:logs?|err|stderr|stdout)(?:$|[^a-z])", re.IGNORECASE)
OUTPUT_NAME = re.compile(r"(?:^|[^a-z])out(?:put)?(?:$|[^a-z])", re.IGNORECASE)
NO_PROGRAMS = programs.STATE_BUILTINS | programs.FOLDER_BUILTINS | programs.JUMP_BUILTINS | {"wait", "exec"}


class Content(Enum):
    """What a file holds, as far as the command tells."""

    LOG = auto()
    TABLE = auto()  # rows of results, which only a program that resumes does not print again
    UNKNOWN = auto()  # a program's output, which a later program may read
    WHOLE = auto()


class OutputFile(NamedTuple):
    """A file that a redirection or a `tee` empties before it writes."""

    word: Word
    content: Content
    to_append: tuple[Span, str]  # the change of the code that makes it append instead


def unquoted_words(command: Simple) -> list[str]:
    return [unquote(word.text) for word in command.words]


def is_launch(command: Simple) -> bool:
    words = unquoted_words(command)
    return bool(words) and words[0] not in NO_PROGRAMS and roles.role_of(Command(words)) is Role.LAUNCH


def _trains(command: Simple) -> bool:
    return programs.has_word(programs.TRAINING_WORD, program_name(unquoted_words(command)))


class OutputFinder:
    """Looks at one parsed text. `context` is all of the job's code, in which a file may be named again.

    `is_followed` says that the job runs programs after this text.
    """

    def __init__(self, parser: Parser, context: str, is_followed: bool) -> None:
        self._parser, self._context, self._is_followed = parser, context, is_followed
        self._launches = list(filter(is_launch, parser.simple_commands()))

    def files(self) -> Iterator[OutputFile]:
        for pipeline in self._parser.pipelines:
            for number, stage in enumerate(pipeline.stages, 1):
                yield from self._redirected(pipeline.stages[:number])
                if isinstance(stage, Simple):
                    yield from self._copied(stage, pipeline.stages[:number])

    def has_launch_after(self, position: int) -> bool:
        return self._is_followed or any(launch.span[0] >= position for launch in self._launches)

    def _redirected(self, stages: Sequence[Stage]) -> Iterator[OutputFile]:
        if isinstance(stage := stages[-1], Function):
            return
        for redirect in stage.redirects:
            operator, word = redirect.operator, redirect.target
            copies_descriptor = operator == ">&" and re.fullmatch(r"[\d-]+|\$.*", unquote(word.text))
            if TRUNCATING.fullmatch(operator) and not copies_descriptor and _is_file(word):
                start = self._parser.text.rindex(operator, 0, word.span[0])
                appending = "&>>" if operator == ">&" else operator.rstrip("|") + ">"
                content = Content.LOG if operator == "2>" else self._content(word, stages)
                yield OutputFile(word, content, ((start, start + len(operator)), appending))

    def _copied(self, command: Simple, stages: Sequence[Stage]) -> Iterator[OutputFile]:
        """Yield the files of a `tee`. They all have the most careful of their contents, since one flag rules them."""
        words = unwrap(unquoted_words(command))
        if not words or programs.basename(words[0]) != "tee" or any(re.match(r"-\w*a|--a", word) for word in words):
            return
        tee, *arguments = command.words[-len(words) :]
        paths = [word for word in arguments if not word.text.startswith("-") and _is_file(word)]
        for word in paths:
            content = max((self._content(path, stages) for path in paths), key=lambda content: content.value)
            yield OutputFile(word, content, (tee.span, f"{tee.text} -a"))

    def _content(self, word: Word, stages: Sequence[Stage]) -> Content:
        """Return what is in the file that these stages of a pipeline write."""
        folder, name = os.path.split(unquote(word.text))
        if name.endswith(WHOLE_SUFFIXES):
            return Content.WHOLE
        if LOG_NAME.search(name):
            return Content.LOG
        start, end = stages[0].span[0], stages[-1].span[1]
        writers = [launch for launch in self._launches if start <= launch.span[0] < end]
        is_followed = self.has_launch_after(end)
        # `exec > FILE` and `> >(tee FILE)` take the output of other commands.
        is_relay = isinstance(stages[0], Simple) and stages[0].name in ("exec", "tee")
        if self._is_read_back(name) or not (writers or is_relay):
            return Content.WHOLE
        if name.endswith(TABLE_SUFFIXES):
            return Content.UNKNOWN if is_followed else Content.TABLE
        is_named_as_log = OUTPUT_NAME.search(name) or LOG_NAME.search(os.path.basename(folder))
        if is_relay or is_named_as_log or any(map(_joins_errors, stages)) or any(map(_trains, writers)):
            return Content.LOG
        return Content.UNKNOWN if is_followed else Content.LOG

    def _is_read_back(self, name: str) -> bool:
        """Return whether the job's code names the file other than to write it."""
        pattern = rf"(?<![\w.-]){re.escape(name)}(?![\w.-])"
        written = re.findall(rf"(?:>[|&]?|\btee(?: +-\S+)*) *\S*{pattern}", self._context)
        return len(re.findall(pattern, self._context)) > max(1, len(written))


def _is_file(word: Word) -> bool:
    return not unquote(word.text).startswith(("/dev/", "/proc/", ">(", "<("))


def _joins_errors(stage: Stage) -> bool:
    operators = [] if isinstance(stage, Function) else [redirect.operator for redirect in stage.redirects]
    return any(operator in ("2>&", "&>", ">&") for operator in operators)
