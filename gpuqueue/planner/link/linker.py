"""Collects all that a job waits for: barriers, files, values and the order of the lines."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpuqueue.model.text import printable, shorten
from gpuqueue.planner import roles
from gpuqueue.planner.commands import Barrier, Draft, Role
from gpuqueue.planner.link.containers import runs_container
from gpuqueue.planner.link.files import FileOrder
from gpuqueue.planner.link.order import LineOrder
from gpuqueue.planner.link.rounds import Invocation
from gpuqueue.planner.link.values import Values
from gpuqueue.planner.link.waves import Waves
from gpuqueue.planner.messages import Notes
from gpuqueue.planner.plan import Gate
from gpuqueue.planner.roles import main_program
from gpuqueue.planner.tasks import Task, task_of

MAX_COMPARED = 100  # members of a gate that may be left out because others cover it
LIST_NOTE = "this is a list of unrelated programs, so they run side by side. If one needs another, add `set -e`."
UNSEEN_NOTE = (
    "the files that a container uses cannot be checked, so rounds that do not name different outputs run in order."
    " Give each its own, as with --output_dir, or use --parallel."
)

# A command of the script as the jobs that it was swept into, or a barrier.
Entry = Sequence[Draft] | Barrier


class Linker:
    """Numbers the jobs of a plan, and collects their gates."""

    def __init__(self, notes: Notes, options: Mapping[str, Any]) -> None:
        self.notes = notes
        self.parallel: bool = options.get("parallel", False)
        self.watch: bool = options.get("watch", True)
        self.gates: dict[Gate, int] = {}
        self.after: list[tuple[int, ...]] = []
        self.keeps_order = False  # whether `--parallel` would lift any link
        self._numbers: dict[tuple[int, ...], tuple[Sequence[Gate], tuple[int, ...]]] = {}

    def link(self, entries: Sequence[Entry], *, only_launches: bool) -> None:
        """Link the jobs of one evaluation of a script. `only_launches` says that its file holds nothing else."""
        jobs: dict[int, Draft] = {}
        launches: list[Invocation] = []
        barriers: dict[int, Barrier] = {}  # by the job after each
        for entry in entries:
            first = len(self.after) + len(jobs)
            if not isinstance(entry, Barrier):
                jobs.update(enumerate(entry, first))
                if entry[0].role is Role.LAUNCH:
                    indexes = list(range(first, first + len(entry)))
                    launches.append(Invocation(indexes, _tasks(entry[0]), entry[0].frames))
            elif not (first in barriers and barriers[first].strict):
                barriers[first] = entry
        names = [name for launch in launches if only_launches for name in {task.program for task in launch.tasks}]
        is_list = only_launches and len(set(names)) == len(names)
        values = Values(jobs, launches, is_list=is_list)
        is_list = is_list and not values.any_match()
        unseen = {index for launch in launches if self._needs_care(jobs[launch.jobs[0]]) for index in launch.jobs}
        waves = Waves(jobs, _first_launches_after(barriers, launches), unseen)
        order = LineOrder(jobs, launches, waves, is_list=is_list)
        files, ties = FileOrder(jobs, order.round_starts), values.gates()
        if waves.has_split_unseen:
            self.notes.add("unseen", None, UNSEEN_NOTE)
        elif is_list and not self.parallel and any(not jobs[launch.jobs[0]].background for launch in launches[:-1]):
            self.notes.add("list", None, LIST_NOTE)
        bars = Barriers(jobs)
        for index, job in jobs.items():
            bars.pass_to(index, barriers.get(index))
            gates = [] if job.role is Role.FILES else files.gates(index)
            if job.role is Role.LAUNCH:
                implied = [*ties.get(index, ()), *order.gates(index, bars.barred)]
                if implied and not job.options.get("parallel", self.parallel):
                    gates += implied
                    self.keeps_order = True
            elif job.role is Role.READ and not gates:
                gates = bars.before_showing(index)
            self.after.append(self._numbered([*gates, *bars.gates]))

    def _needs_care(self, job: Draft) -> bool:
        """Return whether nothing can check the job's order, and the user has not said that this does not matter."""
        if job.background or job.options.get("parallel", self.parallel) or not job.options.get("watch", self.watch):
            return False
        return runs_container(job)

    def _numbered(self, gates: Sequence[Gate]) -> tuple[int, ...]:
        """Return the gates' numbers, with each job in only one of them. Equal lists are worked out once."""
        if not gates:
            return ()
        key = tuple(map(id, gates))
        if key not in self._numbers:
            kept: list[Gate] = []
            covered: set[int] = set()
            for gate in sorted(gates, key=lambda gate: not gate.needs_success):
                if len(gate.members) > MAX_COMPARED:
                    kept.append(gate)
                elif members := tuple(member for member in gate.members if member not in covered):
                    kept.append(replace(gate, members=members))
                    covered.update(members)
            self._numbers[key] = (gates, tuple(dict.fromkeys(self.gates.setdefault(g, len(self.gates)) for g in kept)))
        return self._numbers[key][1]


class Barriers:
    """Tracks `wait`, `&&` and file steps, which every later job waits for."""

    def __init__(self, jobs: Mapping[int, Draft]) -> None:
        self.jobs = jobs
        self.gates: list[Gate] = []
        self.barred = min(jobs, default=0)  # the jobs before this one are behind a barrier
        self.shown = 0  # the last job that only shows files, and so holds nothing up

    def pass_to(self, index: int, barrier: Barrier | None) -> None:
        """Move on to this job, and past the barrier before it."""
        job, last = self.jobs[index], self.jobs.get(index - 1)
        if last and last.role is Role.FILES:
            barrier = barrier if barrier and barrier.strict else Barrier(f"{_label(last)} changes files first", False)
        elif job.role is Role.FILES and not (barrier and barrier.strict):
            barrier = Barrier(
                barrier.reason if barrier else f"{_label(job)} changes files after the lines above", job.strict
            )
        if barrier and (members := tuple(range(self.barred, index))):
            strict = barrier.strict or any(self.jobs[member].strict for member in members)
            self.gates, self.barred = [Gate(members, barrier.reason, strict)], index

    def before_showing(self, index: int) -> list[Gate]:
        """Return the gate of a job such as `cat results`, whose files nobody above was told to write."""
        job, members = self.jobs[index], tuple(range(max(self.barred, self.shown), index))
        self.shown = index
        return [Gate(members, f"{_label(job)} shows what the lines above leave", job.strict)] if members else []


def _tasks(job: Draft) -> tuple[Task, ...]:
    return tuple(dict.fromkeys(task_of(command.words) for command in roles.work_in(job)))


def _first_launches_after(barriers: Iterable[int], launches: Sequence[Invocation]) -> set[int]:
    positions = (bisect_left(launches, index, key=lambda launch: launch.jobs[0]) for index in barriers)
    return {launches[position].jobs[0] for position in positions if position < len(launches)}


def _label(job: Draft) -> str:
    return printable(f"`{shorten(main_program(job).partition(' ')[0] or str(job), 30)}` on line {job.place.line}")
