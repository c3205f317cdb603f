"""Decides what becomes of a pipeline that bash meets: it runs now, it is dropped, or it is a job."""

import glob
import math
import os
import re
from dataclasses import replace

from gpuqueue.model.environment import to_stored
from gpuqueue.model.text import shorten
from gpuqueue.planner import paths, roles, slurm
from gpuqueue.planner.commands import Command, Draft, Role, highest_role
from gpuqueue.planner.evaluate import polls
from gpuqueue.planner.evaluate.bash import Question, exported
from gpuqueue.planner.evaluate.queries import check_query, query
from gpuqueue.planner.evaluate.scopes import jobs_in
from gpuqueue.planner.evaluate.sites import Expanded, Site
from gpuqueue.planner.evaluate.state import ScriptState, needs_status, returning
from gpuqueue.planner.messages import MAX_JOBS, too_many_jobs
from gpuqueue.planner.quoting import code_in
from gpuqueue.planner.roles import main_program
from gpuqueue.planner.secrets import hide_secrets
from gpuqueue.shell import launchers, programs
from gpuqueue.shell.launchers import unwrap
from gpuqueue.shell.slurm import split_flags

GLOB_OPTIONS = ("nullglob", "dotglob", "globstar", "nocaseglob")
SILENT = programs.word_set(": true echo printf")


def drop_prefixes(state: ScriptState, site: Site, expanded: Expanded) -> None:
    """Drop words such as `nohup` and `srun`, whose work the queue does."""
    for command in expanded.commands:
        words = command.words
        while len(words) > 1 and words[0] not in state.script.functions:
            if words[0] in launchers.NEEDLESS_PREFIXES and not words[1].startswith("-"):
                expanded.ends |= words[0] == "exec" and len(expanded.commands) == 1 and not site.background
                expanded.skips_functions |= words[0] != "time"
                words = words[1:]
            elif words[0] == "srun":
                flags, words = split_flags(words[1:], srun=True)
                batch = slurm.SlurmOptions()
                batch.add(flags, site.place, state.notes)
                expanded.hints = batch.hints | {slurm.IN_SRUN: True}
            else:
                break
        command.words = words


def run(state: ScriptState, site: Site, question: Question, expanded: Expanded) -> str:
    """Return the code that bash runs in place of a pipeline of programs."""
    commands = [*expanded.commands, *expanded.inner]
    if (answer := polls.answer_call(state, site, question, expanded.commands)) is not None:
        return answer
    role = highest_role(map(roles.role_of, commands))
    if question.in_query or (role is Role.LAUNCH and state.is_condition(site) and all(map(roles.is_query, commands))):
        for command in expanded.inner:
            check_query(state, site, question, command)
        return query(state, site, question, expanded.commands)
    for words in (unwrap(command.words) for command in commands):
        if words and programs.basename(words[0]) in programs.TERMINALS:
            cause = f"launches typed into {programs.basename(words[0])} cannot be seen."
            raise site.place.error(cause, "Write the commands as plain lines: the queue keeps them running.")
    job = state.job_of(site, question, expanded.commands, role, expanded.hints)
    job.commands, job.frames = [*job.commands, *expanded.inner], state.scopes.frames + expanded.frames
    if role is Role.LAUNCH and state.is_condition(site) and not site.background:
        state.background.assume_success(job.serial, needs_status(site.place, job))
        job.strict = True
    if role is Role.LAUNCH and expanded.sizes and site.number not in state.promised:
        state.promised[site.number] = math.prod(map(int, expanded.sizes))
        if sum(state.promised.values()) > MAX_JOBS:
            raise too_many_jobs(site.place)
    if expanded.ends and (branch := state.scopes.branch) and (error := branch.obstacle("`exec` ends the script")):
        raise error
    code = _settle(state, site, question, job)
    if job.role is Role.PRINT and not state.is_tested(site) and not state.scopes.takes_output:
        state.looks.drop_latest(lambda looker: looker.number in site.inner)  # it was only for the terminal
    return code + ("\nexit 0" if expanded.ends and not state.scopes.chain else "")


def close(state: ScriptState, site: Site, question: Question) -> str:
    """End a scope, and those that a jump or an error has left open inside it."""
    scopes = state.scopes
    if not any(scope.site is site for scope in scopes.stack):
        return returning(question.status)
    scopes.close_above(site.number)
    scope = scopes.stack[-1]
    only_printed = scope.takes_output and not jobs_in(scope.items, Role.LAUNCH)
    items = scopes.pop()
    output = items.pop() if only_printed else None
    scopes.stack[-1].items += items
    if scope.operators:
        return "__gq_failure="
    if isinstance(output, Draft):  # as in `{ echo a; echo b; } > file`
        output.role = highest_role(map(roles.role_of, output.commands))
        if output.role is Role.LAUNCH or paths.access(output).writes:
            return _settle(state, site, question._replace(dump=state.dump), output)
        scopes.add(replace(output, role=Role.PRINT))
    # Under `set -e`, a loop that ends on `[ a ] && b` does not stop the script, as a function would.
    is_group = any(shape.body for shape in site.stages) and not site.is_subshell
    return returning(0 if is_group and not site.is_tested else question.status)


def _settle(state: ScriptState, site: Site, question: Question, job: Draft) -> str:
    stages = [part for part in job.parts if isinstance(part, Command)]
    name, *words = stages[0].words or [":"]
    only_prints = job.role.value <= Role.READ.value
    if (files := [file for c in job.commands for file in paths.outputs(c)]) and only_prints:
        job.role = Role.LOG if job.role is Role.PRINT and all(map(paths.LOG_FILE.search, files)) else Role.FILES
    if name == "sleep" and (state.background.note_sleep(job) or state.has_containers):
        state.scopes.add(replace(job, strict=False, is_control=True))  # a server may need the time to start
    if name in SILENT and (pids := state.background.pids_in(" ".join(words))):
        _keep_pid_file(state, job, pids, files)
        return ""
    if _is_left_out(state, job, name, words):
        return ""
    if job.role is Role.LAUNCH or (state.scopes.chain and not state.is_condition(site)):
        return defer(state, site, question, job)
    if job.role.value >= Role.LOG.value:
        return _file_step(state, site, question, job, only_prints)
    if name in ("echo", "printf") and (said := " ".join(words).strip("=-*# \n")):
        state.script.said = said
    if name not in programs.TEST_BUILTINS and name != "false" and not state.is_condition(site):
        is_tested = state.is_tested(site)
        if is_collected := state.scopes.takes_output or (state.scopes.branch and job.role is Role.PRINT):
            state.scopes.add(finished(state, question, replace(job, role=Role.PRINT)))
        elif job.role is Role.READ and state.disk.jobs and (not is_tested or state.disk.is_ahead(job)):
            return defer(state, site, question, job)
        # What nobody reads need not run, and must not stop the script: the login node may lack the program.
        if not is_tested and (is_collected or job.strict or site.background or name in programs.GPU_MONITORS):
            return ""
    return "" if name in SILENT and len(stages) == 1 else query(state, site, question, stages)


def _is_left_out(state: ScriptState, job: Draft, name: str, words: list[str]) -> bool:
    if name.startswith("-") or name.isspace():
        text = f"`{name}` is no command, so the line is left out. Check that the line above ends in a backslash."
        state.notes.add("no command", job.place, text)
        return True
    if "\n" in name:
        cause = 'bash takes text between """ marks for a command, not a comment'
        if job.strict:
            raise job.place.error(f"{cause}, and `set -e` stops the script here.", "Start each of its lines with #.")
        state.notes.add("quoted block", job.place, f"{cause}. It is left out; to be safe, start its lines with #.")
        return True
    if not to_stored(name).isprintable():
        cause = f"the command {name!a} holds an invisible character."
        raise job.place.error(cause, "Type the line again: such characters come with pasted text.")
    if job.role is Role.LAUNCH:
        return False
    is_recorder = name in programs.GPU_MONITORS and job.role.value >= Role.LOG.value
    if is_recorder or name in programs.SKIPPED_WITH_NOTE:
        state.notes.add(
            name, job.place, f"`{name}` is left out, as the script ends once its jobs are queued. Run it by hand."
        )
    state.counts.sleeps += name == "sleep"
    return is_recorder or name in programs.SKIPPED or roles.follows_file([name, *words])


def _keep_pid_file(state: ScriptState, job: Draft, pids: list[int], files: list[str]) -> None:
    """Remember the ids that a message such as `echo $! > server.pid` writes. Only a server's job really writes them."""
    known = state.background.pid_files
    for path in (paths.absolute(job.cwd, file) for file in files):
        appends = any(redirect.operator == ">>" for command in job.commands for redirect in command.redirects)
        known[path] = [*known.get(path, []) * appends, *pids]
    if files and not state.scopes.chain:
        state.scopes.add(replace(job, role=Role.PRINT, commands=[], strict=False, is_control=True))


def _file_step(state: ScriptState, site: Site, question: Question, job: Draft, only_prints: bool) -> str:
    disk = state.disk
    is_slow = any(roles.is_slow(command.words) for command in job.commands)
    is_mkdir = all(command.words[:1] == ["mkdir"] for command in job.commands)
    if disk.jobs and is_mkdir:
        is_later = disk.must_make_later(job) or (disk.is_pretended(job.cwd) and not state.dry_run)
        if is_later and site.guards_mkdir and not state.scopes.branch:  # the test above it was made too early
            for command in job.commands:
                command.words = ["mkdir", "-p", *(word for word in command.words[1:] if word != "-p")]
        is_later |= bool(state.scopes.branch)
    else:
        is_later = bool(disk.jobs) or is_slow
    if is_later and state.is_condition(site):
        raise needs_status(site.place, job)
    if is_later:
        return defer(state, site, question, job)
    state.unknowns.check([str(job)])
    steps = state.sweep.expand(job, count=False)
    if any("${GPUQUEUE_" in str(step) or '"$GPUQUEUE_' in str(step) for step in steps):
        raise site.place.error(
            "set-up runs at submit, when the job has no id yet.", "Join it to its launch in bash -c."
        )
    written = [path for step in steps for path in paths.access(step).writes]
    if state.dry_run:
        state.has_pretended = True
        text = f"a dry run skips set-up such as `{shorten(str(finished(state, question, job)), 40)}`."
        state.notes.add("set-up", site.place, f"{text} A real submit runs it at once.")
    elif not is_mkdir and any(map(_is_there, written)):
        state.rehearse()
    (state.set_up.folders if is_mkdir else state.set_up.written).update(dict.fromkeys(written))
    is_for_nodes = is_mkdir and state.set_up.is_synced and len(job.commands) == 1 and not any(map(_can_make, written))
    codes = [disk.pretend(step, only_prints) if state.dry_run or is_for_nodes else str(step) for step in steps]
    return "\n".join(
        code if step.cwd == question.cwd else f"( {disk.enter(step.cwd)} && {{ {code or ':'}; }} )"
        for step, code in zip(steps, codes, strict=True)
    )


def _can_make(folder: str) -> bool:
    """Return whether this machine has a place for the folder. With `--sync`, it may be meant for the nodes' disks."""
    nearest = next(filter(os.path.exists, (folder, *paths.parents(folder))), "/")
    return nearest == folder or (nearest != "/" and os.access(nearest, os.W_OK))


def _is_there(path: str) -> bool:
    return os.path.lexists(path) or any(glob.iglob(path))


def defer(state: ScriptState, site: Site, question: Question, job: Draft) -> str:
    """Add the job to the plan. Bash has nothing to run in its place."""
    job = finished(state, question, job)
    state.has_containers |= roles.names_engine(job)
    _check_daemon(state, job)
    state.background.note_job(job, [shell.serial for shell in state.scopes.shells])
    is_joined = state.scopes.chain or state.scopes.branch
    if job.role is Role.FILES and "loop" in site.enclosing and not is_joined and _ends_on_launch(state):
        text = "this file step waits for all jobs above it and holds up all below, so the loop's rounds run in turn."
        state.notes.add("in turn", site.place, f"{text} Join it to its launch with && to run them side by side.")
    state.scopes.add(job)
    if job.role is not Role.PRINT:
        state.disk.jobs.append(state.scopes.as_written(job))
        state.counts.jobs += not state.scopes.chain
        state.counts.launches += job.role is Role.LAUNCH
        state.last = None if site.background else job
    if state.counts.jobs > MAX_JOBS:
        raise too_many_jobs(site.place)
    return ""


def _check_daemon(state: ScriptState, job: Draft) -> None:
    """Refuse a launch below `ray start`, whose daemons belong to the whole machine."""
    if job.role is Role.LAUNCH and state.daemon and state.daemon.place is not job.place:
        cause = f"`{main_program(state.daemon)}` leaves a server in the background, which later lines use."
        advice = "Jobs may run on different nodes. Run the whole script as one: gpuqueue submit -- bash FILE"
        raise state.daemon.place.error(cause, advice)
    if job.role is Role.LAUNCH and launchers.program_name(job.commands[0].words) == "ray start":
        state.daemon = job


def _ends_on_launch(state: ScriptState) -> bool:
    return bool(state.disk.jobs) and state.disk.jobs[-1].role is Role.LAUNCH


def finished(state: ScriptState, question: Question, job: Draft) -> Draft:
    """Return the job with the prelude that its words need."""
    if state.unknowns.marked and (job.role is not Role.PRINT or state.scopes.takes_output):
        state.unknowns.check([str(job), job.cwd, *(job.env.values() if job.role is Role.LAUNCH else ())])
    if codes := [code.text for command in job.commands for text in command.texts() for code in code_in(text)]:
        if any("__gq_enter" in code for code in codes):
            cause = "this <(...) or >(...) cannot be handed to a job."
            raise job.place.error(cause, "Use a file, or put the whole command in bash -c '...'.")
        options = [option for option in GLOB_OPTIONS if option in question.shopts]
        options += ["extglob"] if any(re.match(r"[?*+@!]+\(", code) for code in codes) else []
        job.prelude += (f"shopt -s {' '.join(options)}",) if options else ()
    return hide_secrets(job, state.secrets, exported(question.dump))
