"""From jobs in the order of their lines to a plan: sweeps, hints, links and names."""

from collections.abc import Mapping, Sequence

from gpuqueue.options import MOST_NAME_CHARS
from gpuqueue.scripts.hints import Adviser
from gpuqueue.scripts.jobs import MOST_COMMAND_BYTES, MOST_JOBS, Event, Job, Notes, Role, quote, too_many
from gpuqueue.scripts.links import Linker
from gpuqueue.scripts.names import name_jobs
from gpuqueue.scripts.plan import Gate, Plan, Step
from gpuqueue.scripts.sweeps import Sweep
from gpuqueue.text import shorten

Env = Mapping[str, str | None]


def build(runs: Sequence[Sequence[Event]], notes: Notes, sweep: Sweep, *, link: bool, sequential: bool) -> Plan:
    """Each run is linked on its own, as the tasks of a Slurm array are independent."""
    gates: dict[Gate, int] = {}
    jobs: list[Job] = []
    after: list[tuple[int, ...]] = []
    for run in runs:
        first = len(jobs)
        events: list[Event] = []
        for event in run:
            if not isinstance(event, Job):
                events.append(event)
                continue
            spread = sweep.spread(event)
            events += spread
            jobs += spread
            if len(jobs) > MOST_JOBS:
                raise too_many(event.place)
        after += Linker(gates, first).link(events) if link and not sequential else [()] * (len(jobs) - first)
    sweep.check_used()
    if sequential:
        gates = {Gate((index,), "--sequential", True): index for index in range(len(jobs) - 1)}
        after = [(), *((index,) for index in gates.values())]
    adviser = Adviser(notes)
    envs: dict[object, tuple[Env, list[str]]] = {}
    steps = []
    for job, name, waits in zip(jobs, name_jobs(jobs), after, strict=True):
        command = str(job)
        key = tuple(job.env.items())
        env, exports = envs.get(key) or envs.setdefault(key, _split_env(job.env))
        prelude = "\n".join([*job.prelude, *exports])
        _check(job, prelude + command)
        hints = adviser.hints(job, command) if job.role is Role.LAUNCH else {}
        if "name" in hints and len(jobs) > 1:
            hints = {**hints, "name": shorten(f"{hints['name']} {name}", MOST_NAME_CHARS)}
        options = job.options if job.role is Role.LAUNCH else {"gpus": 0, **job.options}
        steps.append(Step(command, job.cwd, name, job.place.line, prelude, env, options, hints, waits))
    return Plan(steps, list(gates), list(notes.texts.values()))


def _split_env(env: Env) -> tuple[Env, list[str]]:
    """A value that holds the job's id can only be set once the job runs."""
    late = {name: value for name, value in env.items() if value and "\ud800" in value}
    exports = [f"export {name}={quote(value)}" for name, value in late.items()]
    return {name: value for name, value in env.items() if name not in late}, exports


def _check(job: Job, text: str) -> None:
    if len(text) * 4 > MOST_COMMAND_BYTES and len(text.encode(errors="replace")) > MOST_COMMAND_BYTES:
        cause = f"the command is longer than {MOST_COMMAND_BYTES:,} bytes."
        raise job.place.refusal(cause, "Put the long part in a file, and name the file.")
    if "\ud800" in job.cwd:
        raise job.place.refusal("the job's folder depends on its id.", "Pass the folder as an argument instead.")
