"""What a script saw of files while it was evaluated, which its plan rests on.

Bash would have looked after the jobs above that line had run. If one of them changes the answer, the plan is wrong.
"""

from enum import StrEnum
from typing import NamedTuple


class Seen(StrEnum):
    MISSING = "missing"
    PRESENT = "present"
    CONTENT = "content"
    MATCHES = "matches"  # the path is a pattern; `DIR/**/NAME` stands for such names at any depth


class Look(NamedTuple):
    """One time that a script looked at a path. The numbers are the start and stop of ranges of the batch's jobs."""

    place: str
    above: tuple[int, int]
    below: tuple[int, int]  # a job that joins commands from both sides is in both


class Premise(NamedTuple):
    path: str  # with links resolved, as the records of changes have it
    seen: Seen
    digest: int  # of the content, if that was read and is small
    looks: tuple[Look, ...]
