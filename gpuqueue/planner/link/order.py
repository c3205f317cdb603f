"""Keeps the order of a script's lines, but for the rounds that repeat each other."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from gpuqueue.planner.commands import Draft
from gpuqueue.planner.link.rounds import Flow, Invocation, Section, sections
from gpuqueue.planner.link.waves import Waves
from gpuqueue.planner.plan import Gate
from gpuqueue.planner.roles import main_program
from gpuqueue.planner.tasks import FIRST

# A job that is cancelled no longer holds up those below it, so they wait for the launches above it too. That costs
# links, which this bounds for a script with very many steps.
MAX_LINKS_PER_LAUNCH = 20
FREE_LINKS = 20_000


@dataclass
class Above:
    """The launches that a launch comes after in bash."""

    earlier: Sequence[int] = ()
    last: Sequence[int] = ()  # the launches of the step just before it
    gates: dict[tuple[int, bool], list[Gate]] = field(default_factory=dict)


class LineOrder:
    """Gives each launch the gates for its place in the script, and for its program's name."""

    def __init__(
        self, jobs: Mapping[int, Draft], launches: Sequence[Invocation], waves: Waves, *, is_list: bool
    ) -> None:
        self.jobs = jobs
        self.waves = waves
        self.tasks = {index: launch.tasks[0] for launch in launches for index in launch.jobs}
        self.above: dict[int, Above] = {}
        self.round_starts: dict[int, tuple[int, ...]] = {}  # the first job of each round that it is in, innermost first
        self.links_left = FREE_LINKS + MAX_LINKS_PER_LAUNCH * len(self.tasks)
        self.preparing: list[int] = []  # a first step, or several that the script starts side by side
        self.prepared: list[Gate] = []
        self.unfollowed: list[int] = []  # the background launches since the last follow-up
        self.followed: list[Gate] = []
        if launches:
            self._place(sections(launches, is_list=is_list), Above(), ())

    def _place(self, section: Section, above: Above, round_starts: tuple[int, ...]) -> list[int]:
        """Note what is above each launch of the section, and return those that hold up what follows."""
        if not section.parts:
            for index in section.own_jobs:
                self.above[index], self.round_starts[index] = above, round_starts
            return list(section.own_jobs)
        are_rounds = section.flow is Flow.TOGETHER
        done: list[int] = []
        step: list[int] = []
        for wave in self.waves.of(section.parts) if are_rounds else ([part] for part in section.parts):
            if step:
                self.links_left -= len(above.earlier) + len(above.last)
                above = Above([*above.earlier, *above.last] if self.links_left > 0 else (), step)
            step = []
            for part in wave:
                step += self._place(part, above, (part.first_job, *round_starts) if are_rounds else round_starts)
            done += step
        return [] if section.flow is Flow.BACKGROUND else done

    def gates(self, index: int, barred: int) -> list[Gate]:
        """Return the launch's gates. Call it for each in turn; jobs before `barred` have ended by then in any case."""
        above, is_follow_up = self.above[index], self.tasks[index].is_follow_up
        if (key := (barred, is_follow_up)) not in above.gates:
            above.gates[key] = list(self._by_place(above, barred, is_follow_up))
        return [*self._by_name(index, barred), *above.gates[key]]

    def _by_place(self, above: Above, barred: int, is_follow_up: bool) -> Iterator[Gate]:
        members = sorted([*above.earlier, *above.last])
        if is_follow_up and members:
            trainings = itertools.takewhile(lambda n: not self.tasks[n].is_follow_up, reversed(members))
            needed = {*above.last, *trainings}
            yield Gate(tuple(sorted(needed)), "by its name, it follows up on the launches above", True)
            members = [member for member in members if member not in needed]
        for strict in (True, False):
            if chosen := tuple(n for n in members if n >= barred and self.jobs[n].strict == strict):
                yield Gate(chosen, "it comes later in the script" + ", under `set -e`" * strict, strict)

    def _by_name(self, index: int, barred: int) -> list[Gate]:
        """Return the gates on first steps, which hold even between rounds, and on background launches."""
        job, task = self.jobs[index], self.tasks[index]
        if self.preparing and not (
            job.background and self.jobs[self.preparing[-1]].background and self.preparing[-1] >= barred
        ):
            reason = f"by its name, {main_program(self.jobs[self.preparing[-1]])} is a first step"
            self.prepared, self.preparing = [Gate(tuple(self.preparing), reason, True)], []
        if not task.is_follow_up:
            self.followed = []
            if task.kind == FIRST:
                self.preparing.append(index)
            elif job.background:
                self.unfollowed.append(index)
        elif self.unfollowed:
            needed = tuple(other for other in self.unfollowed if other < barred or not job.background)
            self.followed = [Gate(needed, "by its name, it follows up on the launches above", True)] if needed else []
            self.unfollowed = []
        return self.prepared + self.followed
