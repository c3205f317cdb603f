"""Handles `cd`, `pushd` and `popd`. Bash runs them itself, unless they involve a folder that is not there yet."""

import os
import re
from dataclasses import replace

from gpuqueue.planner import paths
from gpuqueue.planner.commands import Barrier, Command, Role
from gpuqueue.planner.evaluate.bash import Question, exported
from gpuqueue.planner.evaluate.disk import LATER_ADVICE
from gpuqueue.planner.evaluate.sites import Site
from gpuqueue.planner.evaluate.state import ScriptState
from gpuqueue.planner.quoting import code_in, quote

STACK_ARGUMENT = re.compile(r"[-+]\d+|-n")


def change_folder(state: ScriptState, site: Site, question: Question, command: Command) -> str:
    """Return the code that bash runs in place of the command."""
    disk, (name, *rest) = state.disk, command.words
    state.unknowns.check(rest)
    words = [word for word in rest if not re.match(r"-.", word)]
    redirects = [redirect for redirect in command.redirects if not redirect.file]
    as_typed = str(replace(command, words=["builtin", *command.words], redirects=redirects))
    if name != "cd" and (not words or any(map(STACK_ARGUMENT.fullmatch, rest))):
        return f"{as_typed} && PWD=${{PWD#{quote(disk.shadow)}}}"  # the stack holds the stand-ins of folders to come
    target = question.last_cwd if words == ["-"] else (words or [exported(question.dump).get("HOME", "")])[0]
    if code_in(target) or len(words) > 1:
        state.look(site, question, words, "glob")
        return as_typed

    is_physical = _is_physical(question, rest)
    if is_physical and (job := disk.linker(os.path.normpath(os.path.join(question.cwd, target.partition("/..")[0])))):
        cause = f"this follows the link {target} at submit, but the job of line {job.place.line} is yet to make it."
        raise site.place.error(cause, LATER_ADVICE)
    cd_path = dict(command.assigns).get("CDPATH", question.cd_path)
    folder = _destination(question.cwd, target, cd_path, is_physical)
    if os.path.isdir(folder) and not disk.is_pretended(question.cwd):
        return as_typed
    if not os.path.isdir(folder) and not disk.is_pretended(folder) and not _is_coming(state, site, question, folder):
        if disk.jobs and not question.in_query:
            cause = f"the folder {target} is not there at submit."
            raise site.place.error(cause, "Correct the name, or make the folder with `mkdir -p` first.")
        return as_typed
    return disk.enter(folder, name)


def _is_physical(question: Question, arguments: list[str]) -> bool:
    """Return whether links are resolved, as with `cd -P` or after `set -P`. The last flag counts."""
    flags = "".join(word for word in arguments if re.fullmatch(r"-[LPe@]+", word))
    return bool(re.search(r"P[^L]*$", question.flags + flags))


def _destination(cwd: str, target: str, cd_path: str, is_physical: bool) -> str:
    """Return the folder that bash would enter, whether or not it is there."""
    is_searched = cd_path and target.partition("/")[0] not in ("", ".", "..")
    candidates = [os.path.join(cwd, base, target) for base in cd_path.split(":")] if is_searched else []
    path = next(filter(os.path.isdir, candidates), os.path.join(cwd, target))
    if is_physical:
        return os.path.realpath(path)
    logical = os.path.normpath(path)  # unlike a program, `cd` follows a link back
    physical = paths.absolute(cwd, path)
    return physical if not os.path.isdir(logical) and os.path.isdir(physical) else logical


def _is_coming(state: ScriptState, site: Site, question: Question, folder: str) -> bool:
    """Return whether a missing folder may be there for the jobs. If a job is told to write it, they wait for that."""
    writer = state.disk.writer(folder, question.cwd)
    is_joined = state.scopes.chain or state.scopes.branch
    if writer and not is_joined and not question.in_query:
        state.scopes.add(Barrier(f"`cd` on line {site.place.line} enters a folder that is written first", True))
    if writer or is_joined or state.sweep.keys_in([folder]) or state.has_pretended:
        return True
    return any(job.role is Role.FILES for job in state.disk.jobs)
