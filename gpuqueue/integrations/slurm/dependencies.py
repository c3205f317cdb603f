"""Reads `--dependency`, and turns it into the jobs that a new one waits for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from gpuqueue import config
from gpuqueue.errors import InputError
from gpuqueue.integrations.slurm.allocation import Allocation
from gpuqueue.integrations.slurm.notation import read_tasks
from gpuqueue.integrations.slurm.rows import Row, RowFinder
from gpuqueue.model.dependencies import AFTER, Dependency
from gpuqueue.model.units import format_ids
from gpuqueue.planner.plan import Plan

KINDS = ("afterok", "afternotok", "afterany", "aftercorr")
MAX_SPANS_SHOWN = 5


@dataclass
class Dependencies:
    """What a new job waits for."""

    shared: list[Dependency] = field(default_factory=list)  # by all tasks of an array
    by_task: dict[int, list[Dependency]] = field(default_factory=dict)

    def applied_to(self, plan: Plan, allocation: Allocation) -> Plan:
        """Return the plan with these dependencies. It has a step for each task of the array, or else one step."""
        steps = [
            replace(step, dependencies=(*self.by_task.get(task, ()), *self.shared))
            for step, task in zip(plan.steps, read_tasks(allocation.array) or [0], strict=True)
        ]
        return replace(plan, steps=steps)


def read_dependencies(queue: RowFinder, allocation: Allocation) -> Dependencies:
    """Return what the job's `--dependency` asks for. An unknown job or kind of dependency is an error."""
    found = Dependencies()
    # Jobs are pooled, or a long list of them would be repeated for each task of an array.
    succeeding: list[Row] = []
    ending: list[Row] = []
    failing: dict[bool, list[Row]] = defaultdict(list)
    corresponding: dict[int, list[Row]] = defaultdict(list)  # by array
    for kind, rows, is_whole_array in _named_jobs(queue, allocation):
        if kind == "afterany":
            ending += rows
        elif kind == "afternotok" and is_whole_array:
            found.shared.append(_failure_of(rows, one_is_enough=True))
        elif kind == "afternotok":
            failing[_pends_if_never_satisfied(rows[0])] += rows
        elif kind == "aftercorr" and allocation.array and rows[0].array_id:
            corresponding[rows[0].array_id] += rows
        else:
            succeeding += rows
    if succeeding:
        found.shared.append(_success_of(succeeding))
    if ending:
        found.shared.append(Dependency(_ids(ending), "after any end"))
    found.shared += (_failure_of(rows, one_is_enough=False) for rows in failing.values())
    for rows in corresponding.values():
        for task, dependency in _corresponding(rows, read_tasks(allocation.array)):
            found.by_task.setdefault(task, []).append(dependency)
    return found


def _named_jobs(queue: RowFinder, allocation: Allocation) -> Iterator[tuple[str, list[Row], bool]]:
    """Yield for each id in the option its kind of dependency, its jobs, and whether it names a whole array."""

    @cache  # a script may list every task of an array
    def tasks_of(array: str) -> dict[str, list[Row]]:
        return {str(row.task): [row] for row in queue.named([array]) if str(row.array_id) == array}

    for clause in filter(None, allocation.dependency.split(",")):
        if clause == "singleton":
            if rows := [row for row in queue.open([config.user_name()]) if row.name == allocation.name]:
                yield "afterany", rows, False
            continue
        kind, *words = ("afterany", clause) if clause[0].isdigit() else clause.split(":")
        if kind not in KINDS or "?" in clause or not words:
            raise InputError(f"--dependency={clause} is not supported.\nUse {', '.join(KINDS)} or singleton.")
        for word in words:
            job, _, task = word.partition("_")
            if not (rows := (task.isdecimal() and tasks_of(job).get(task)) or queue.named([word])):
                raise InputError(f"Job dependency problem: there is no job {word}.\nSee `sacct`.")
            yield kind, rows, not task and len(rows) > 1


def _corresponding(array: Sequence[Row], tasks: Iterable[int]) -> Iterator[tuple[int, Dependency]]:
    """Yield each task with its `aftercorr`. As in Slurm, one whose index the other array lacks waits for all of it."""
    by_index, whole = {row.task: row for row in array}, _success_of(array)
    for task in tasks:
        yield task, _success_of([by_index[task]]) if task in by_index else whole


def _success_of(rows: Iterable[Row]) -> Dependency:
    return Dependency(_ids(rows), AFTER, needs_success=True)


def _failure_of(rows: Sequence[Row], one_is_enough: bool) -> Dependency:
    """Return the dependency that is met once all these jobs have ended, one or each of them without success."""
    ids = _ids(rows)
    shown = format_ids(ids, MAX_SPANS_SHOWN)
    which = f"job {shown}" if len(ids) == 1 else f"{'one' if one_is_enough else 'each'} of jobs {shown}"
    return Dependency(
        ids,
        f"it runs only if {which} fails",
        failures_needed=1 if one_is_enough else len(ids),
        ignores_skipped=_pends_if_never_satisfied(rows[0]),
    )


def _pends_if_never_satisfied(row: Row) -> bool:
    """Return whether Slurm would leave the job pending, and not cancel it, if its own dependency could not be met.

    Such a job has not failed, so a chain of `afternotok` ends at its first success.
    """
    return row.has_runner and not row.allocation.kill_on_invalid_dependency


def _ids(rows: Iterable[Row]) -> list[int]:
    return sorted({row.id for row in rows})
