"""Hands the standard input of a group, function or called script on to the launches in it."""

import re
from dataclasses import replace
from typing import NamedTuple

from gpuqueue.planner import roles
from gpuqueue.planner.commands import Draft, Item, Role
from gpuqueue.planner.evaluate import joining
from gpuqueue.planner.messages import Notes
from gpuqueue.shell import programs

READS = re.compile(r"(?:^|[\n;&|({!]|\b(?:do|then|if|while|until) |=\S* )[ \t]*(?:read|mapfile|readarray)(?![^\s;])")
READS_ALL = re.compile(
    r"\b(?:while|until)\s(?:(?!\bdo\b).){0,300}?\bread(?![^\s;])|\b(?:mapfile|readarray) ", re.DOTALL
)
ANSWERS = programs.word_set("yes")  # its output is the same for every reader


class Feed(NamedTuple):
    """What a piece of a script gets on its standard input."""

    source: Draft  # the stages before it in a pipeline, or a command that only has redirections
    is_known: bool  # false if some of it is used up at submit, or made by the script's own code


def fed(items: list[Item], feed: Feed, notes: Notes) -> list[Item]:
    """Return the items with the input handed to their jobs. Jobs that share it become one, as either may read it."""
    jobs = [item for item in items if isinstance(item, Draft)]
    source, first = feed.source, feed.source.commands[0]
    if not any(job.role is not Role.PRINT or _reads(job) for job in jobs):
        return items
    if ANSWERS.issuperset(first.words[:1] or [""]):
        return [
            _with_input(item, source) if isinstance(item, Draft) and item.role is Role.LAUNCH else item
            for item in items
        ]
    if not feed.is_known or (len(jobs) > 1 and (len(jobs) < len(items) or any(job.background for job in jobs))):
        cause = (
            "the launches here share their standard input with the script, or with each other across a `wait` or `&`."
        )
        raise source.place.error(cause, "Give the input to the launch that needs it, as in: python a.py < FILE")
    if sum(job.role is Role.LAUNCH for job in jobs) > 1:
        notes.add("input", source.place, "these launches share one standard input, so they are one job.")
    return [_with_input(joining.in_sequence(jobs), source)]


def _reads(job: Draft) -> bool:
    return any(roles.role_of(command) is Role.READ for command in job.commands)


def _with_input(job: Draft, source: Draft) -> Draft:
    if source.commands[0].words:
        return joining.join([source, job], ["|"])
    job = replace(job, prelude=tuple(dict.fromkeys([*job.prelude, *source.prelude])))
    return joining.redirected(job, source.commands[0].redirects, (), source.cwd)
