"""Collects what a script sees of files below its first job, so that workers can check that no job above changes it."""

import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise, takewhile
from operator import attrgetter
from typing import NamedTuple

from gpuqueue.files.premises import ANY_DEPTH, digest_of
from gpuqueue.files.traces import UNKNOWN
from gpuqueue.model.environment import to_stored
from gpuqueue.model.premises import Look, Premise, Seen
from gpuqueue.planner.commands import Draft
from gpuqueue.planner.evaluate.disk import may_be_read
from gpuqueue.planner.evaluate.sites import Site
from gpuqueue.planner.paths import absolute

MAX_DIGESTED_BYTES = 256 * 1024  # any write to a larger file counts as a change
FIND_LOGIC = frozenset(["-o", "-or", "!", "-not"])


class _Sight(NamedTuple):
    path: str
    seen: Seen
    site: Site
    run: int
    position: int
    jobs_above: int


class Looks:
    def __init__(self) -> None:
        self.position = 0  # goes up with each look, so that a job's commands can be placed before or after it
        self._run_starts: list[int] = []
        self._sights: list[_Sight] = []
        self._jobs: Sequence[Draft] = ()

    def start_run(self, jobs: Sequence[Draft]) -> None:
        """Begin an evaluation, whose jobs are added to this list. The tasks of an array have no order among them."""
        self.position += 1
        self._run_starts.append(self.position)
        self._jobs = jobs

    def add(self, site: Site, path: str, seen: Seen) -> None:
        if self._jobs and "\0" not in path:
            self.position += 1
            seen = Seen.MATCHES if "*" in path else seen
            self._sights.append(_Sight(path, seen, site, len(self._run_starts) - 1, self.position, len(self._jobs)))

    def add_read(self, site: Site, cwd: str, words: Sequence[str], how: str) -> None:
        """Note words that may name files to read. `how` is as for `Disk.check_read`."""
        for path in (absolute(cwd, word) for word in words if self._jobs and may_be_read(word, how)):
            if not os.path.isdir(path):
                self.add(site, path, Seen.CONTENT)
            elif how != "text":  # most programs that are given a folder do not list it
                self.add(site, os.path.join(path, "*"), Seen.MATCHES)

    def add_find(self, site: Site, cwd: str, arguments: Sequence[str]) -> None:
        """Note what `find` looks for. Of its conditions, only a single -name narrows that down."""
        names = [value for flag, value in pairwise(arguments) if flag == "-name"]
        name = names[0] if len(names) == 1 and FIND_LOGIC.isdisjoint(arguments) else "*"
        for folder in list(takewhile(lambda word: not word.startswith(("-", "(", "!")), arguments)) or ["."]:
            self.add(site, absolute(cwd, folder) + ANY_DEPTH + name, Seen.MATCHES)

    def drop_latest(self, is_own: Callable[[Site], bool]) -> None:
        """Forget what one command has just seen, since no job rests on it."""
        while self._sights and self._sights[-1].jobs_above == len(self._jobs) and is_own(self._sights[-1].site):
            self._sights.pop()

    def premises(self, jobs: Sequence[Draft]) -> list[Premise]:
        """Return what was seen, with the jobs on each side. `jobs` are all of the plan's, in order."""

        @cache
        def count(edge: str, position: int) -> int:
            return bisect_left(jobs, position, key=attrgetter(edge))

        starts = [count("first_position", position) for position in (*self._run_starts, self.position + 1)]
        looks: dict[tuple[str, Seen], dict[Look, None]] = defaultdict(dict)
        for path, seen, site, run, position, _ in self._sights:
            above = starts[run], count("first_position", position)
            below = count("last_position", position), starts[run + 1]
            looks[path, seen][Look(to_stored(str(site.place)), above, below)] = None
        return [
            Premise(to_stored(os.path.realpath(path)), seen, _digest(path, seen), tuple(found))
            for (path, seen), found in looks.items()
        ]


def _digest(path: str, seen: Seen) -> int:
    try:
        if seen is not Seen.CONTENT or not os.path.isfile(path) or os.path.getsize(path) > MAX_DIGESTED_BYTES:
            return UNKNOWN
        with open(path, "rb") as file:
            return digest_of(file.read())
    except OSError:
        return UNKNOWN
