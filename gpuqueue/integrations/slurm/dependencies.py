"""Reads `--dependency`, and turns it into the jobs that a new one waits for."""

from dataclasses import dataclass, field, replace

from gpuqueue import config
from gpuqueue.errors import InputError
from gpuqueue.integrations.slurm.allocation import Allocation
from gpuqueue.integrations.slurm.notation import read_tasks
from gpuqueue.integrations.slurm.rows import RowFinder
from gpuqueue.model.units import spans_of
from gpuqueue.planner.plan import Plan


@dataclass
class Dependencies:
    """The jobs that a new one waits for."""

    succeed: list[int] = field(default_factory=list)
    end: list[int] = field(default_factory=list)
    # The jobs that must succeed first, by the task of an array.
    by_task: dict[int, list[int]] = field(default_factory=dict)

    def applied_to(self, plan: Plan, allocation: Allocation) -> Plan:
        """Return the plan with these dependencies. It has a step for each task of the array, or else one step."""
        steps = []
        for step, task in zip(plan.steps, read_tasks(allocation.array) or [0], strict=True):
            after = self.succeed + self.by_task.get(task, [])
            steps.append(replace(step, options={**step.options, "after": tuple(spans_of(after))}) if after else step)
        return replace(plan, steps=steps, after_any=sorted(set(self.end)))


def read_dependencies(queue: RowFinder, allocation: Allocation) -> Dependencies:
    found = Dependencies()
    for clause in filter(None, allocation.dependency.split(",")):
        kind, *words = ("afterany", clause) if clause[0].isdigit() else clause.split(":")
        if clause == "singleton":
            found.end += (row.id for row in queue.open([config.user_name()]) if row.name == allocation.name)
            continue
        if kind not in ("afterok", "afterany", "aftercorr") or "?" in clause or not words:
            raise InputError(f"--dependency={clause} is not supported.\nUse afterok, afterany, aftercorr or singleton.")
        for word in words:
            if not (rows := queue.named([word])):
                raise InputError(f"Job dependency problem: there is no job {word}.\nSee `sacct`.")
            for row in rows:
                if kind == "aftercorr" and allocation.array and row.task is not None:
                    found.by_task.setdefault(row.task, []).append(row.id)
                else:
                    (found.end if kind == "afterany" else found.succeed).append(row.id)
    return found
