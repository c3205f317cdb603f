"""Rewrites a command's redirections, so that it overwrites the output of no earlier attempt and of no other rank."""

import re
import shlex
from typing import NamedTuple

from gpuqueue.model.jobs import Spec
from gpuqueue.shell.arguments import WordKind, word_kinds
from gpuqueue.shell.parser import Parser
from gpuqueue.shell.tokens import unquote
from gpuqueue.shell.tree import Span, Word
from gpuqueue.worker.running.output_files import Content, OutputFile, OutputFinder, is_launch, unquoted_words
from gpuqueue.worker.running.pipelines import parsed

# The starter gives this to the launcher among a job's own variables: when its first attempt began, in Unix seconds.
FIRST_START = "GPUQUEUE_FIRST_START"
# These tell the library, for the job's scripts, which logs are an earlier attempt's or another rank's.
LOGS_SINCE, LOGS_UNTIL = "GPUQUEUE_LOGS_SINCE", "GPUQUEUE_LOGS_UNTIL"
FOR_EVER_NS = 2**63 - 1
CLOCK_LAG_S = 0.05  # a file's time comes from a coarse clock
MAX_NESTING = 3  # of `bash -c`
NAMES_RANK = re.compile(r"\$[{(]?\w*(?:RANK|NODE|HOST|PROCID|hostname)")

# `__gq_output HOW PATH SUFFIX` gets a file ready and prints its name. It runs where bash would open the file, since
# only then is its path known. A file from before the job's first start is emptied, as it would be by bash.
HELPER = (
    '__gq_output() { case $2 in /dev/*|/proc/*) printf %s "$2"; return; esac; '
    'if [ -f "$2" ] || [ ! -e "$2" ]; then set -- "$1" "$2${3-}"; fi; '
    'if [ "$1" = name ] || [ ! -f "$2" ]; then :; '
    'elif [ "$(command -p date -r "$2" +%s%N)" -lt SINCE ]; then : >| "$2"; '
    'elif [ "$1" = copy ] && [ -s "$2" ] && [ ! -e "$2.EARLIER" ]; then command -p cp -p -- "$2" "$2.EARLIER"; fi; '
    'printf %s "$2"; }; '
)


class Edit(NamedTuple):
    span: Span
    text: str


class OutputKeeper:
    """Rewrites the code of one rank of one attempt. `context` is all of that code."""

    def __init__(self, spec: Spec, context: str, attempt: int, rank: int, first_start: float) -> None:
        self.appends = attempt > 1 and spec.goes_on_from_checkpoint
        self.logs: dict[str, str] = {}  # for each file that is kept as a log, what is added to its name
        self._context, self._resumes = context, spec.resumable
        self._suffix = f".rank{rank}" if rank else ""
        self.since_ns = int((first_start - CLOCK_LAG_S) * 1e9)
        self._helper = HELPER.replace("SINCE", str(self.since_ns)).replace("EARLIER", f"attempt{attempt - 1}")

    def rewritten(self, code: str, is_followed: bool = False, nesting: int = MAX_NESTING) -> str:
        """Return the code with its redirections changed, on the same lines. What cannot be parsed is left to bash."""
        if not (self.appends or self._suffix) or not re.search(">|tee", code):
            return code
        if nesting < 0 or (parser := parsed(code)) is None:
            return code
        finder = OutputFinder(parser, self._context, is_followed)
        own = [edit for file in finder.files() for edit in self._edits_for(file)]
        inner = self._inner_edits(parser, finder, nesting)
        edits = {edit.span: edit for edit in (*self._renamed(parser), *inner, *own)}
        done_from = len(code)
        for (start, end), text in sorted(edits.values(), reverse=True):
            if end <= done_from:  # a word may hold others, within `$(…)`
                code, done_from = code[:start] + text + code[end:], start
        return self._helper + code if edits else code

    def _edits_for(self, file: OutputFile) -> list[Edit]:
        word = file.word
        if file.content is Content.WHOLE:
            return []
        suffix = "" if file.content is Content.UNKNOWN or NAMES_RANK.search(word.text) else self._suffix
        if not self.appends:
            self.logs[unquote(word.text)] = suffix
            return [_call("name", word, suffix)] if suffix else []
        if file.content is Content.LOG or (file.content is Content.TABLE and self._resumes):
            self.logs[unquote(word.text)] = suffix
            return [_call("append", word, suffix), Edit(*file.to_append)]
        return [_call("copy", word, suffix)]

    def _renamed(self, parser: Parser) -> list[Edit]:
        """Return the edits that give a rank's own log to the other redirections, and to tools such as `tail`."""
        words = []
        for command in parser.simple_commands():
            words += [redirect.target for redirect in command.redirects if redirect.operator.endswith(">")]
            if not is_launch(command):  # a word without these marks may be anything, as in `grep err`
                words += [word for word in command.words[1:] if re.search(r"[./$]", word.text)]
        return [_call("name", word, self._suffix) for word in words if self.logs.get(unquote(word.text))]

    def _inner_edits(self, parser: Parser, finder: OutputFinder, nesting: int) -> list[Edit]:
        """Return the edits of the code after each `bash -c`, where no variable has to be filled in first."""
        edits = []
        for command in parser.simple_commands():
            for word, kind in zip(command.words, word_kinds(*unquoted_words(command)), strict=True):
                if kind is WordKind.SHELL_CODE and not word.expands and not word.text.startswith("$"):
                    code, is_followed = unquote(word.text), finder.has_launch_after(command.span[1])
                    if (changed := self.rewritten(code, is_followed, nesting - 1)) != code:
                        edits.append(Edit(word.span, shlex.quote(changed)))
        return edits


def _call(how: str, word: Word, suffix: str) -> Edit:
    return Edit(word.span, f'"$(__gq_output {how} {word.text} {suffix})"')
