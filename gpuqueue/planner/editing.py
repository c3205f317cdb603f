"""Changes some words of a job's commands, and leaves the rest of its text alone."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuqueue.planner.commands import Command, Draft
from gpuqueue.planner.quoting import quote
from gpuqueue.shell.tokens import word_spans

NUMBER = re.compile(r"\d+")


def with_words(job: Draft, filled: Mapping[tuple[str, ...], list[str]]) -> Draft:
    """Return the job with new words for some of its commands, given by their old ones.

    In a line that is kept as typed, words can be replaced or dropped, but none can be added.
    """

    def edited(command: Command) -> Command:
        return replace(command, words=filled.get(tuple(command.words), command.words))

    commands = [edited(command) for command in job.commands]
    if not job.as_typed:
        parts = [edited(part) if isinstance(part, Command) else part for part in job.parts]
        return replace(job, parts=parts, commands=commands)
    line, old, new = str(job), job.commands[0].words, commands[0].words
    spans = word_spans(line)[-len(old) :]  # the command lacks the line's leading assignments and wrappers
    if len(spans) == len(old) >= len(new):
        line = retyped(line, spans, old, new)
    return replace(job, parts=[line], commands=commands)


def retyped(code: str, spans: Sequence[tuple[int, int]], old: Sequence[str], new: Sequence[str]) -> str:
    """Return the bash code with new words in place of the old ones, which stand at `spans`."""
    for (start, end), was, now in reversed(list(zip(spans, old, _aligned(old, new), strict=True))):
        if now is None:
            code = code[:start] + code[end:].lstrip(" \t")
        elif was != now:
            code = code[:start] + _retyped_word(code[start:end], was, now) + code[end:]
    return code


def _aligned(old: Sequence[str], new: Sequence[str]) -> list[str | None]:
    """Return a new word for each old one. If there are too few, the first that differ count as dropped: None."""
    aligned: list[str | None] = list(new)
    for position, word in enumerate(old):
        if len(aligned) < len(old) and aligned[position : position + 1] != [word]:
            aligned.insert(position, None)
    return aligned


def _retyped_word(typed: str, was: str, now: str) -> str:
    """Return what to type for the new word. If only numbers change, the old word's quotes and variables are kept."""
    if NUMBER.split(was) != NUMBER.split(now) or NUMBER.findall(typed) != NUMBER.findall(was):
        return quote(now)
    numbers = iter(NUMBER.findall(now))
    return NUMBER.sub(lambda _: next(numbers), typed)
