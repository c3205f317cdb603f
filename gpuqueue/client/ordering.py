"""Orders a plan's jobs from the start, where runs of their programs have been seen to need that."""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

from gpuqueue.model.environment import to_stored
from gpuqueue.planner.plan import Gate, Plan
from gpuqueue.shell.launchers import program_in
from gpuqueue.store import reruns
from gpuqueue.store.connection import Store


def as_remembered(store: Store, user: str, plan: Plan) -> tuple[Plan, list[str]]:
    """Return the plan with the runs of such programs one after another, and a note that says so."""
    if not (remembered := reruns.ordered_programs(store, user)):
        return plan, []
    keys = (reruns.program_key(to_stored(step.cwd), to_stored(step.command)) for step in plan.steps)
    shared_files = list(map(remembered.get, keys))
    sequences: dict[int, list[int]] = defaultdict(list)
    for index, step in enumerate(plan.steps):
        if step.sequence and shared_files[index]:
            sequences[step.sequence].append(index)
    steps, gates, notes = list(plan.steps), list(plan.gates), list[str]()
    for before, index in (pair for indexes in sequences.values() for pair in pairwise(indexes)):
        step = steps[index]
        if any(before == gates[gate].members[-1] for gate in step.after):
            continue
        path = shared_files[index]
        steps[index] = replace(step, after=(*step.after, len(gates)))
        gates.append(Gate((before,), f"in the script's order, since such runs have shared {path}", False))
        runs = f"the runs of {program_in(step.command)} go one after another"
        notes = notes or [f"{runs}, since earlier ones shared {path}. --parallel lifts that."]
    return replace(plan, steps=steps, gates=gates), notes
