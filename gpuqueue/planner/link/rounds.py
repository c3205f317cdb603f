"""Finds where a script repeats itself: the rounds that may run side by side, and the order inside each."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from gpuqueue.planner.commands import Frame, FrameKind
from gpuqueue.planner.tasks import FIRST, Task

MAX_ROUND_STEPS = 200  # how far back a run of lines is compared
# A round may leave out the steps that only look at its results, and still repeat the one before.
LOOKING = {"measure": 1, "report": 2}


class Flow(Enum):
    TOGETHER = auto()
    IN_ORDER = auto()
    BACKGROUND = auto()  # in order, and holds up nothing below it


@dataclass(slots=True)
class Section:
    """Launches that belong together: smaller sections, or else the jobs of one command."""

    flow: Flow
    parts: "Sequence[Section]"
    tasks: tuple[Task, ...]  # what it runs, each once and in order
    awaited: tuple[Task, ...]  # the tasks that are not in the background
    own_jobs: Sequence[int] = ()

    @property
    def first_job(self) -> int:
        return self.parts[0].first_job if self.parts else self.own_jobs[0]

    def jobs(self) -> Iterator[int]:
        yield from self.own_jobs
        for part in self.parts:
            yield from part.jobs()


class Invocation(NamedTuple):
    """One command of the script. It is several jobs if `--sweep` applies to it."""

    jobs: list[int]
    tasks: tuple[Task, ...]
    frames: tuple[Frame, ...]


def sections(launches: Sequence[Invocation], *, is_list: bool) -> Section:
    """Return the whole script as one section. The lines of a bare list count as the rounds of a loop."""
    parts = _parts(launches, 0, {})
    return _rounds(parts) if is_list else _in_order(parts)


def _parts(launches: Iterable[Invocation], depth: int, first_calls: dict[tuple[str, str], Section]) -> list[Section]:
    """Return a section for each launch, loop, call and background group at this depth of the frames."""

    def owner(launch: Invocation) -> Frame | None:
        frame = launch.frames[depth] if len(launch.frames) > depth else None
        return frame._replace(number=0) if frame and frame.kind is FrameKind.LOOP else frame

    found: list[Section] = []
    for frame, group in itertools.groupby(launches, owner):
        if not frame:
            found += [Section(Flow.TOGETHER, (), tasks, tasks, jobs) for jobs, tasks, _ in group]
        elif frame.kind is FrameKind.LOOP:
            rounds = itertools.groupby(group, lambda launch: launch.frames[depth])
            found += _loop([_parts(each, depth + 1, first_calls) for _, each in rounds])
        elif frame.kind is FrameKind.WRAPPER:
            found += _parts(group, depth + 1, first_calls)
        else:
            found.append(inner := _in_order(_parts(group, depth + 1, first_calls)))
            if frame.kind is FrameKind.BACKGROUND:
                found[-1] = Section(Flow.BACKGROUND, [inner], inner.tasks, ())
            elif frame.kind is FrameKind.FUNCTION:  # a call repeats the first, whatever programs it runs
                first = first_calls.setdefault((frame.name, _kind(inner)), inner)
                found[-1] = replace(inner, tasks=first.tasks, awaited=first.awaited)
    return found


def _loop(rounds: list[list[Section]]) -> list[Section]:
    """Return a loop, with the steps that only its first round begins with, or its last ends with, outside it."""
    counts = Counter(task for parts in rounds for task in {task for part in parts for task in part.tasks})
    fewest_steps = min(map(len, rounds))

    def count_extras(parts: Sequence[Section]) -> int:
        unique = next((n for n, part in enumerate(parts) if any(counts[task] > 1 for task in part.tasks)), 0)
        return min(unique, len(parts) - fewest_steps)  # in a loop over programs, each round has a step of its own

    start = count_extras(rounds[0])
    before, rounds[0] = rounds[0][:start], rounds[0][start:]
    end = len(rounds[-1]) - count_extras(rounds[-1][::-1])
    rounds[-1], after = rounds[-1][:end], rounds[-1][end:]
    loop = _rounds([_in_order(parts) for parts in rounds])
    return [*before, replace(loop, tasks=_in_loop(loop.tasks), awaited=_in_loop(loop.awaited)), *after]


def _in_loop(tasks: Iterable[Task]) -> tuple[Task, ...]:
    return tuple(dict.fromkeys(task._replace(in_loop=True) for task in tasks))


def _kind(section: Section) -> str:
    """Return what kind of work a round does, whichever program does it."""
    return next((task.kind for task in section.tasks if task.kind != FIRST), FIRST)


def _rounds(rounds: list[Section]) -> Section:
    """Return rounds side by side, unless they do different kinds of work, as in `for mode in train test`."""
    by_kind = []
    for each in rounds:
        tasks = (Task("", _kind(each)),)
        by_kind.append(Section(each.flow, each.parts, tasks, tasks, each.own_jobs))
    return replace(_joined(Flow.IN_ORDER, rounds), parts=[_in_order(by_kind)])


def _joined(flow: Flow, parts: list[Section]) -> Section:
    tasks = dict.fromkeys(task for part in parts for task in part.tasks)
    return Section(flow, parts, tuple(tasks), tuple({task for part in parts for task in part.awaited}))


def _in_order(parts: list[Section]) -> Section:
    """Return the parts one after another, but for those that repeat the steps before them."""
    if len(parts) == 1:
        return parts[0]
    steps: list[Section] = []
    starts: dict[Task, int] = {}  # the latest step that begins with each task
    rounds: list[Section] = []  # the rounds of the latest repetition
    position = 0
    while position < len(parts):
        first = parts[position].tasks[0]
        start = starts.get(first, len(steps))
        is_near = 0 < len(steps) - start <= MAX_ROUND_STEPS and steps[start].tasks[0] == first
        if not (again := _repetition(steps[start:], parts, position) if is_near else []):
            starts[first] = len(steps)
            steps.append(parts[position])
        elif steps[start].parts is rounds and start == len(steps) - 1:
            rounds.append(_in_order(again))
        else:
            rounds = [_joined(Flow.IN_ORDER, steps[start:]), _in_order(again)]
            steps[start:] = [_joined(Flow.TOGETHER, rounds)]
        position += len(again) or 1
    return _joined(Flow.IN_ORDER, steps)


def _repetition(steps: Sequence[Section], parts: Sequence[Section], start: int) -> list[Section]:
    """Return the parts from `start` on that run the same tasks as the steps. It is empty if they leave one out."""
    known, first = {task for step in steps for task in step.tasks}, steps[0].tasks[0]
    if len(known) == 1:
        return [parts[start]] if len(parts[start].tasks) == 1 else []
    seen: set[Task] = set()
    end = start
    while end < len(parts) and known.issuperset(parts[end].tasks):
        if parts[end].tasks[0] == first and len(seen) > 1:
            break
        seen.update(parts[end].tasks)
        end += 1
    missing = (task for step in steps for task in step.awaited if task not in seen)
    is_whole = all(LOOKING.get(task.kind, 0) > LOOKING.get(first.kind, 0) for task in missing)
    return list(parts[start:end]) if is_whole else []
