"""Follows each container through a script's lines, and makes one job of those that must run beside it.

Separate jobs may get different nodes and cards, and one that waits for a server's job to end may wait for ever.
"""

import secrets
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gpuqueue.planner import roles
from gpuqueue.planner.commands import Barrier, Draft, Frame, FrameKind, Item, Role
from gpuqueue.planner.containers import engine_commands, is_chore
from gpuqueue.planner.evaluate import container_ids, spans
from gpuqueue.planner.evaluate.spans import Span
from gpuqueue.planner.messages import Notes
from gpuqueue.shell.container_commands import ENDING_VERBS, RUNNING_VERBS, STARTING_VERBS, ContainerCommand


@dataclass(eq=False)
class Life:
    """One container, from the line that makes it to the last that names it."""

    start: ContainerCommand
    first: int  # the position of the job that makes it
    gpus: set[str]
    has_ended: bool  # the script has waited for it, or stopped it
    needs_one_job: bool
    id_key: str | None = None  # that of the stand-in for its id
    uses: list[int] = field(default_factory=list)

    @property
    def last(self) -> int:
        return self.uses[-1] if self.uses else self.first

    def add_use(self, command: ContainerCommand) -> None:
        is_waiting = command.verb in ("wait", "attach") or (command.verb == "logs" and command.has("-f", "--follow"))
        is_cut_short = command.verb in ENDING_VERBS and (command.verb != "rm" or command.has("-f", "--force"))
        self.needs_one_job |= command.verb in RUNNING_VERBS | STARTING_VERBS or (is_cut_short and not self.has_ended)
        self.has_ended |= is_waiting or is_cut_short


def join_lives(items: Sequence[Item], notes: Notes) -> list[Item]:
    """Return the items with the lines of each container's life as one job, unless it trains on its own."""
    jobs = {n: item for n, item in enumerate(items) if isinstance(item, Draft) and item.role is not Role.PRINT}
    lives = _lives(jobs)
    _take_strictness(jobs, lives)
    if names := _names_for_ids(jobs, lives):
        named = [container_ids.with_names(item, names) if isinstance(item, Draft) else item for item in items]
        return join_lives(named, notes)
    uses = Counter(position for life in lives for position in life.uses)
    kept, waiting, joined = list(items), deque(lives), []
    for span in spans.merged(_span(life, jobs, uses) for life in lives):
        inside = []
        while waiting and waiting[0].first <= span.last:
            inside.append(life := waiting.popleft())
            for position in life.uses:
                if position > span.last and life.start.has("--rm"):
                    kept[position] = _after_removal(jobs[position], jobs[life.first])
        joined.append((span, _joined(kept[span.first : span.last + 1], inside, notes)))
    return [_finished(item) if isinstance(item, Draft) else item for item in spans.replaced(kept, joined)]


def _lives(jobs: dict[int, Draft]) -> list[Life]:
    lives: list[Life] = []
    known: dict[str, Life] = {}  # by name, and by the key of its id
    for position, job in jobs.items():
        used = _exported(job, known)
        for command in job.commands:
            for found in engine_commands(command):
                if found.makes_container:
                    gpus = found.gpus([*((n, v) for n, v in job.env.items() if v), *command.assigns])
                    has_ended = not found.is_detached and not job.background
                    lives.append(Life(found, position, gpus, has_ended, needs_one_job=found.verb != "run"))
                    known.update(dict.fromkeys(found.names, lives[-1]))
                else:
                    used += _note_use(found, known)
            if key := container_ids.printed_id(command):
                lives[-1].id_key, known[key] = key, lives[-1]
        used += [known[key] for key in container_ids.ids_in(str(job)) if key in known]
        for life in dict.fromkeys(used):
            if position > life.first:
                life.uses.append(position)
    return lives


def _exported(job: Draft, known: dict[str, Life]) -> list[Life]:
    """Return the running containers whose ids a launch has in its environment. An engine does not read those."""
    if job.role is not Role.LAUNCH or roles.names_engine(job):
        return []
    keys = container_ids.ids_in(" ".join(filter(None, job.env.values())))
    return [known[key] for key in keys if key in known and not known[key].has_ended]


def _note_use(command: ContainerCommand, known: dict[str, Life]) -> list[Life]:
    """Return the containers that the command acts on, and forget the names that it sets free."""
    names = [key for name in command.names for key in container_ids.ids_in(name) or [name]]
    if command.is_instance and command.has("-a", "--all"):
        names = [name for name, life in known.items() if life.start.is_instance]
    lives = {name: known[name] for name in names if name in known}
    for name, life in lives.items():
        life.add_use(command)
        if command.verb in ("rm", "instance-stop") and name != life.id_key:
            del known[name]
    return list(lives.values())


def _take_strictness(jobs: dict[int, Draft], lives: Sequence[Life]) -> None:
    """Bash hides `set -e` from the commands in a $(...), so a start in one takes it from the line that uses its id."""
    for life in lives:
        if life.id_key and life.uses:
            jobs[life.first].strict |= jobs[life.uses[0]].strict


def _names_for_ids(jobs: dict[int, Draft], lives: Sequence[Life]) -> dict[str, str]:
    """Return a name for each id that a loop of detached trainers collects. By ids, they could only be one job."""
    trainers = [life for life in lives if life.id_key and not life.needs_one_job]
    last_use: dict[object, int] = {}
    overlapping = set()
    for life in trainers:
        place = jobs[life.first].place
        if life.first < last_use.get(place, 0):
            overlapping.add(place)
        last_use[place] = life.last
    return {
        str(life.id_key): (life.start.names or [f"gpuqueue-{secrets.token_hex(6)}"])[0]
        for life in trainers
        if jobs[life.first].place in overlapping
    }


def _span(life: Life, jobs: dict[int, Draft], uses: Counter[int]) -> Span:
    """Return the lines that must be one job. A trainer takes along only its own chores that come right after it."""
    if life.needs_one_job or life.id_key:
        return Span(life.first, life.last)
    last = life.first
    for position in range(life.first + 1, life.last + 1):
        if position in life.uses and uses[position] == 1 and _only_chores(jobs[position]):
            last = position
        elif position in jobs and jobs[position].role is Role.LAUNCH:
            break
    return Span(life.first, last)


def _joined(items: Sequence[Item], lives: Sequence[Life], notes: Notes) -> Draft:
    jobs = [item for item in items if isinstance(item, Draft)]
    job = jobs[0]
    if len(items) > 1:
        if other := next((other for other in jobs if _slurm_job(other) != _slurm_job(job)), None):
            cause = f"this uses the container of line {job.place.line}, but `sbatch` makes them separate jobs."
            raise other.place.error(cause, "Start, use and stop the container in one batch script.")
        job = spans.as_one_job(items, lambda job: _is_work(job, lives))
        text = "a container and the lines that use it are one job, in which they run as they do in bash."
        notes.add("container", job.place, text)
    # Containers that run side by side on different cards need them all.
    gpus = {gpu for life in lives if life.start.is_detached for gpu in life.gpus}
    if (count := max(len(gpus), *(len(life.gpus) for life in lives))) > job.hints.get("gpus", 1):
        job = replace(job, hints={**job.hints, "gpus": count})
    keys = [life.id_key for life in lives if life.id_key]
    return container_ids.with_real_ids(job, keys) if keys else job


def _slurm_job(job: Draft) -> tuple[Frame, ...]:
    ends = (n + 1 for n, frame in enumerate(job.frames) if frame[:2] == (FrameKind.BACKGROUND, "sbatch"))
    return job.frames[: max(ends, default=0)]


def _only_chores(job: Draft) -> bool:
    return job.role is Role.LAUNCH and all(map(is_chore, roles.launches_in(job)))


def _is_work(job: Draft, lives: Sequence[Life]) -> bool:
    """Return whether the job's result counts. A chore's does not, nor does that of a server in the background."""
    if job.role is not Role.LAUNCH or _only_chores(job):
        return False
    found = engine_commands(job.commands[0]) if job.background and len(job.commands) == 1 else []
    return not any(life.needs_one_job and life.start in found for life in lives)


def _finished(job: Draft) -> Draft:
    job = container_ids.without_stale_ids(job)
    return replace(job, hints={**job.hints, "gpus": 0}) if _only_chores(job) else job


def _after_removal(job: Draft, start: Draft) -> Item:
    """Return what becomes of a later line about a container that `--rm` has removed as its own job ended."""
    verbs = {found.verb for command in job.commands for found in engine_commands(command)}
    if verbs == {"wait"} and len(job.commands) == 1:
        return Barrier(f"`{roles.main_program(job)}` on line {job.place.line}", job.strict)
    if verbs <= ENDING_VERBS:
        return job
    cause = f"this runs after the job of line {start.place.line}, whose container is gone by then because of --rm."
    raise job.place.error(cause, "Drop --rm and remove the container further down, or use `gpuqueue logs`.")
