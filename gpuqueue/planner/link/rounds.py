"""Finds where a script repeats itself: the rounds that may run side by side, and the order inside each."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from gpuqueue.planner.commands import Frame, FrameKind
from gpuqueue.planner.tasks import FIRST, Task

MAX_ROUND_STEPS = 200  # how far back a run of lines is compared
# A round may leave out the steps that only look at its results, and still repeat the one before.
LOOKING = {"measure": 1, "report": 2}
# A loop over such a variable that goes on with the training just above it builds each round on the last.
COUNTS_ON = re.compile(r"it(?:e?r(?:ation)?)?|round|step|stage|phase|session|gen(?:eration)?|cycle", re.IGNORECASE)


class Flow(Enum):
    TOGETHER = auto()
    IN_ORDER = auto()
    BACKGROUND = auto()  # in order, and holds up nothing below it


@dataclass(slots=True)
class Section:
    """Launches that belong together. Its parts are smaller sections, or the jobs that one command was swept into."""

    flow: Flow
    parts: "Sequence[Section | int]"
    tasks: tuple[Task, ...]  # what it runs, each once and in order
    awaited: tuple[Task, ...]  # the tasks that are not in the background
    follows_barrier: bool = False


class Invocation(NamedTuple):
    """One command of the script. It is several jobs if `--sweep` applies to it."""

    jobs: list[int]
    tasks: tuple[Task, ...]
    frames: tuple[Frame, ...]
    follows_barrier: bool


def sections(launches: Sequence[Invocation], *, is_list: bool) -> Section:
    """Return the whole script as one section. The lines of a bare list count as the rounds of a loop."""
    parts = _parts(launches, 0, {})
    return _loop(parts) if is_list else _in_order(parts)


def _parts(launches: Iterable[Invocation], depth: int, first_calls: dict[tuple[str, Task], Section]) -> list[Section]:
    """Return a section for each launch, loop, call and background group at this depth of the frames."""

    def owner(launch: Invocation) -> Frame | None:
        frame = launch.frames[depth] if len(launch.frames) > depth else None
        return frame._replace(number=0) if frame and frame.kind is FrameKind.LOOP else frame

    found: list[Section] = []
    above: set[Task] = set()  # what the last step trains, unless it is a loop
    for frame, group in itertools.groupby(launches, owner):
        if not frame:
            found += [Section(Flow.TOGETHER, jobs, tasks, tasks, barred) for jobs, tasks, _, barred in group]
        elif frame.kind is FrameKind.LOOP:
            rounds = itertools.groupby(group, lambda launch: launch.frames[depth])
            bodies = [_parts(each, depth + 1, first_calls) for _, each in rounds]
            if COUNTS_ON.fullmatch(frame.variable) and any(above.intersection(part.tasks) for part in bodies[0]):
                found = [_joined(Flow.IN_ORDER, [_in_order(found), *itertools.chain(*bodies)])]
            else:
                found += _without_extras(bodies)
        elif frame.kind is FrameKind.WRAPPER:
            found += _parts(group, depth + 1, first_calls)
        else:
            found.append(inner := _in_order(_parts(group, depth + 1, first_calls)))
            if frame.kind is FrameKind.BACKGROUND:
                found[-1] = Section(Flow.BACKGROUND, [inner], inner.tasks, ())
            elif frame.kind is FrameKind.FUNCTION:  # a call repeats the first, whatever programs it runs
                first = first_calls.setdefault((frame.name, _phase(inner)), inner)
                found[-1] = replace(inner, tasks=first.tasks, awaited=first.awaited)
        above = (
            set() if frame and frame.kind is FrameKind.LOOP else {task for task in found[-1].awaited if not task.kind}
        )
    return found


def _without_extras(rounds: list[list[Section]]) -> list[Section]:
    """Return a loop, with the steps that only its first round begins with, or its last ends with, outside it."""
    counts = Counter(task for parts in rounds for task in {task for part in parts for task in part.tasks})

    def extras(parts: Iterable[Section]) -> int:
        return next((n for n, part in enumerate(parts) if any(counts[task] > 1 for task in part.tasks)), 0)

    start = extras(rounds[0])
    before, rounds[0] = rounds[0][:start], rounds[0][start:]
    end = len(rounds[-1]) - extras(reversed(rounds[-1]))
    rounds[-1], after = rounds[-1][:end], rounds[-1][end:]
    return [*before, _loop([_in_order(parts) for parts in rounds]), *after]


def _phase(section: Section) -> Task:
    """Return what kind of work a round does, whichever program does it."""
    task = next((task for task in section.tasks if task.kind != FIRST), section.tasks[0])
    return Task("", task.kind, task.phase)


def _loop(rounds: list[Section]) -> Section:
    """Return a loop's rounds side by side, unless they go through phases, as in `for mode in train test`."""
    phases = [Section(each.flow, each.parts, (phase,), (phase,)) for each in rounds for phase in [_phase(each)]]
    whole = _joined(Flow.IN_ORDER, rounds)
    return replace(whole, parts=[_in_order(phases)])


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
        if parts[position].follows_barrier:  # lines with a `wait` among them are stages, not the rounds of a sweep
            starts.clear()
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
    while end < len(parts) and known.issuperset(parts[end].tasks) and not parts[end].follows_barrier:
        if parts[end].tasks[0] == first and len(seen) > 1:
            break
        seen.update(parts[end].tasks)
        end += 1
    missing = (task for step in steps for task in step.awaited if task not in seen)
    is_whole = all(LOOKING.get(task.kind, 0) > LOOKING.get(first.kind, 0) for task in missing)
    return list(parts[start:end]) if is_whole else []
