"""Lets a script use the id that `$(docker run -d ...)` prints, although the container starts only in a job.

Bash gets a stand-in that looks like an id, so that it can test and shorten it. The job keeps the real one in a file,
since a variable would be lost in a pipeline or a subshell.
"""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from gpuqueue.planner.commands import Command, Draft, Frame, Redirect, Role
from gpuqueue.planner.evaluate.bash import STAND_IN, Question
from gpuqueue.planner.evaluate.pipelines import defer
from gpuqueue.planner.evaluate.sites import Site
from gpuqueue.planner.evaluate.state import ScriptState, needs_status
from gpuqueue.planner.quoting import Code, Template, substitute
from gpuqueue.shell.container_commands import container_command
from gpuqueue.shell.launchers import unwrap

ID_CHARS = 64
PRELUDE = """container_ids=$(mktemp -d) || exit; trap 'rm -r "$container_ids"' EXIT"""


def defer_start(
    state: ScriptState, around: Site, frames: tuple[Frame, ...], question: Question, commands: Sequence[Command]
) -> str | None:
    """If the pipeline prints a new container's id, make it a job of the line `around`, and return code in its place."""
    container = container_command(unwrap(commands[0].words))
    if not container or not container.is_detached or container.is_instance:
        return None
    *first, last = commands
    if any(redirect.operator in (">", ">>", "1>", "&>") for redirect in last.redirects):
        return None
    stand_in = f"c1d{len(state.disk.jobs):05x}".ljust(ID_CHARS, "e")
    last = replace(last, redirects=[Redirect(">", f"/dev/{stand_in}"), *last.redirects])
    job = state.job_of(around, question, [*first, last], Role.LAUNCH)
    job.frames, job.strict = state.scopes.frames + frames, job.strict or state.is_tested(around)
    if state.is_condition(around):
        raise needs_status(around.place, job)
    defer(state, around, question, job)
    return f"builtin echo {stand_in}"


def printed_id(command: Command) -> str | None:
    """Return the key of the stand-in for the command's output, if it has one."""
    matches = (STAND_IN.fullmatch(redirect.target) for redirect in command.redirects)
    return next((match["key"] for match in matches if match and match["sink"]), None)


def ids_in(text: str) -> list[str]:
    return [match["key"] for match in STAND_IN.finditer(text)]


def with_real_ids(job: Draft, keys: Collection[str]) -> Draft:
    """Return the job with code that saves and reads the real ids in place of these stand-ins."""
    files = {key: f'"$container_ids/{number}"' for number, key in enumerate(keys, 1)}

    def code(match: re.Match[str]) -> str:
        if not (file := files.get(match["key"])):
            return match[0]
        reader = "cat" if len(match["id"]) == ID_CHARS else f"head -c {len(match['id'])}"
        return Template(Code(file if match["sink"] else f'"$({reader} {file})"'))

    if not files.keys().isdisjoint(ids_in("\n".join(job.prelude))):
        cause = "a variable that is exported below holds this container's id among other text."
        raise job.place.error(cause, "Give the container a --name, and use that in the variable.")
    return replace(_edited(job, code), prelude=(*job.prelude, PRELUDE))


def without_stale_ids(job: Draft) -> Draft:
    """Return the job without the exported ids of other jobs' containers."""
    env = {name: value for name, value in job.env.items() if not STAND_IN.fullmatch(value or "")}
    return job if len(env) == len(job.env) else replace(job, env=env)


def with_names(job: Draft, names: Mapping[str, str]) -> Draft:
    """Return the job with their containers' names in place of these stand-ins, so that other jobs can use them."""

    def named(command: Command) -> Command:
        container = container_command(unwrap(command.words))
        if not container or container.names or not (name := names.get(printed_id(command) or "")):
            return command
        image = len(command.words) - len(container.operands)
        return replace(command, words=[*command.words[:image], "--name", name, *command.words[image:]])

    def name_of(match: re.Match[str]) -> str:
        return match[0] if match["key"] not in names else os.devnull if match["sink"] else names[match["key"]]

    parts = [named(part) if isinstance(part, Command) else part for part in job.parts]
    return _edited(replace(job, parts=parts, commands=list(map(named, job.commands))), name_of)


def _edited(job: Draft, replacement: Callable[[re.Match[str]], str]) -> Draft:
    edited = job.edited(lambda text: substitute(text, STAND_IN, replacement))
    # The file of an id is no output by which jobs could be linked.
    commands = [
        replace(new, redirects=new.redirects[1:]) if printed_id(old) and not printed_id(new) else new
        for old, new in zip(job.commands, edited.commands, strict=True)
    ]
    return replace(edited, commands=commands)
