"""Makes a plan from jobs in the order of their lines, by adding sweeps, hints, links and names."""

from collections import Counter
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from functools import cache
from typing import Any

from gpuqueue.model.parsers import MAX_NAME_CHARS
from gpuqueue.model.resources import RESOURCES
from gpuqueue.model.text import shorten
from gpuqueue.planner import ranks
from gpuqueue.planner.commands import Barrier, Draft, Item, Role
from gpuqueue.planner.gpus import GpuAssigner
from gpuqueue.planner.link.linker import Entry, Linker
from gpuqueue.planner.messages import MAX_COMMAND_BYTES, MAX_JOBS, Notes, too_many_jobs
from gpuqueue.planner.names import name_jobs
from gpuqueue.planner.plan import Gate, Plan, Step
from gpuqueue.planner.program_source import ProgramSources
from gpuqueue.planner.quoting import code_in, quote
from gpuqueue.planner.sweeps import Sweep

Env = Mapping[str, str | None]
# A file step does not take the options that were meant for the launches.
ON_ONE_NODE = {"nodes": 1} | {resource.option: None for resource in RESOURCES}


class Ordering(Enum):
    """What decides which jobs wait for which."""

    NONE = auto()
    SCRIPT = auto()
    LIST = auto()  # the same, for a file that holds nothing but launches
    SEQUENTIAL = auto()


def build(
    runs: Sequence[Sequence[Item]], notes: Notes, sweep: Sweep, ordering: Ordering, options: Mapping[str, Any]
) -> Plan:
    """Return the plan. Each evaluation of the script is linked alone, as the tasks of a Slurm array are independent."""
    sources = ProgramSources()
    linker = Linker(notes, sources, options.get("parallel", False))
    jobs: list[Draft] = []
    for run in runs:
        entries: list[Entry] = []
        for item in run:
            entries.append(entry := sweep.expand(item) if isinstance(item, Draft) else item)
            if not isinstance(entry, Barrier):
                jobs += entry
            if len(jobs) > MAX_JOBS:
                raise too_many_jobs(jobs[-1].place)
        if ordering in (Ordering.SCRIPT, Ordering.LIST):
            linker.link(entries, only_launches=ordering is Ordering.LIST)
    sweep.check_used()
    gates, after = list(linker.gates), linker.after or [()] * len(jobs)
    if ordering is Ordering.SEQUENTIAL:
        gates = [Gate((index,), "--sequential", True) for index in range(len(jobs) - 1)]
        after = [(), *((index,) for index in range(len(gates)))]
    if linker.keeps_order:
        notes.add("width", None, _describe_parallelism(jobs, gates, after))
    assigner = GpuAssigner(notes, sources, options.get("gpus"))
    jobs = [assigner.assign(job) if job.role is Role.LAUNCH else job for job in jobs]
    nodes, gpus = options.get("nodes"), options.get("gpus")
    jobs = [ranks.assign_nodes(job, nodes, gpus, notes) if job.role is Role.LAUNCH else job for job in jobs]
    envs: dict[object, tuple[Env, list[str]]] = {}
    steps = []
    for job, name, waits in zip(jobs, name_jobs(jobs), after, strict=True):
        command = str(job)
        key = tuple((name, value, type(value)) for name, value in job.env.items())
        env, exports = envs.get(key) or envs.setdefault(key, _split_env(job.env, job.inherited.get("BASH_ENV")))
        prelude = "\n".join([*job.prelude, *exports])
        _check(job, prelude + command)
        hints = job.hints if job.role is Role.LAUNCH else {}
        if "name" in hints and len(jobs) > 1:
            hints = {**hints, "name": shorten(f"{hints['name']} {name}", MAX_NAME_CHARS)}
        options = job.options if job.role is Role.LAUNCH else {"gpus": 0, **ON_ONE_NODE, **job.options}
        steps.append(Step(command, job.cwd, name, job.place.line, prelude, env, options, hints, waits))
    return Plan(steps, gates, list(notes.texts.values()))


def _describe_parallelism(jobs: Sequence[Draft], gates: Sequence[Gate], after: Sequence[Sequence[int]]) -> str:
    """Return a sentence on how many launches can run at once."""
    waves: list[int] = []  # for each job, the most launches that must run in a row up to it
    wave_of = cache(lambda gate: max(waves[member] for member in gates[gate].members))
    for job, waits in zip(jobs, after, strict=True):
        waves.append(max(map(wave_of, waits), default=0) + (job.role is Role.LAUNCH))
    sizes = Counter(wave for wave, job in zip(waves, jobs, strict=True) if job.role is Role.LAUNCH).values()
    how = f"in {len(sizes)} waves, up to {max(sizes)} side by side" if max(sizes) > 1 else "one after another"
    return f"the {sum(sizes)} launches run {how}, to keep the script's order. --parallel lifts that order."


def _split_env(env: Env, start_up: str | None) -> tuple[Env, list[str]]:
    """Return the changes to the environment, and the lines that make those that must wait until the job's bash runs.

    These are values that hold the job's id, and BASH_ENV, whose file must not be read again over the script's settings.
    """
    late = {name: value for name, value in env.items() if value and code_in(value)}
    early = {name: value for name, value in env.items() if name not in late}
    if start_up := env.get("BASH_ENV", start_up):
        early["BASH_ENV"], late["BASH_ENV"] = None, start_up
    return early, [f"export {name}={quote(value)}" for name, value in late.items()]


def _check(job: Draft, text: str) -> None:
    """Refuse a job that a worker could not start."""
    if len(text) * 4 > MAX_COMMAND_BYTES and len(text.encode(errors="replace")) > MAX_COMMAND_BYTES:
        cause = f"the command is longer than {MAX_COMMAND_BYTES:,} bytes."
        raise job.place.error(cause, "Put the long part in a file, and name the file.")
    if code_in(job.cwd):
        raise job.place.error("the job's folder depends on its id.", "Pass the folder as an argument instead.")
