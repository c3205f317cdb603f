"""Lets bash evaluate a script and the scripts that it calls, and answers its questions."""

import contextlib
import functools
import os
import re
import tempfile
from collections.abc import Mapping
from dataclasses import replace

from gpuqueue.scripts import paths, programs, runner, slurm
from gpuqueue.scripts.builtins import builtin
from gpuqueue.scripts.files import OTHER_LANGUAGE, TRUSTED_FILE, TRUSTED_HOOK, Call, Sources, called_script, read_script
from gpuqueue.scripts.hints import DEVICES
from gpuqueue.scripts.jobs import Command, Event, FileFault, Notes, Place, Role, Wait, quote
from gpuqueue.scripts.loops import LoopWatch
from gpuqueue.scripts.queries import query
from gpuqueue.scripts.scopes import Scope
from gpuqueue.scripts.shell import DO, MOST_SILENCE_S, Outcome, Request, as_text, ask, exported, late, run_shell
from gpuqueue.scripts.sites import Expanded, Site, expand
from gpuqueue.scripts.state import Script, State, returning
from gpuqueue.scripts.sweeps import Sweep
from gpuqueue.text import shorten

MOST_DEPTH = 20
MOST_ERROR_NOTES = 3


def evaluate(
    call: Call, cwd: str, env: Mapping[str, str], notes: Notes, sweep: Sweep, dry_run: bool
) -> tuple[list[list[Event]], str]:
    """The script's jobs, in one list for each task of a Slurm array or else one in all; and its last message."""
    if OTHER_LANGUAGE.match(call.text):
        cure = "To run it as one job, write: gpuqueue submit -- PROGRAM FILE"
        raise Place(call.source, 1).refusal("this is not a bash script.", cure)

    @functools.cache
    def rehearse() -> None:
        """A script that will be refused must not delete or overwrite anything first."""
        with contextlib.suppress(FileFault):
            evaluate(call, cwd, env, Notes(), Sweep(sweep.values), dry_run=True)

    with tempfile.TemporaryDirectory(prefix="gpuqueue-") as folder:
        state = State(os.path.join(folder, "root"), env, notes, sweep, dry_run)
        state.rehearse = rehearse
        evaluation = Evaluation(state, Sources(folder, bool(sweep.values)), Place(call.source, 1))
        batch = slurm.read_batch(call.text, call.source, cwd, notes)
        runs = []
        try:
            for task in batch.tasks:
                state.restart()
                evaluation.run(call, cwd, {name: value for name, value in env.items() if name != DEVICES}, batch, task)
                runs.append(state.scopes.finish())
        except RecursionError:
            raise evaluation.place.refusal("the script is nested too deeply.", "Flatten it.") from None
        return runs, evaluation.said


class Evaluation:
    def __init__(self, state: State, sources: Sources, place: Place) -> None:
        self.state = state
        self.sources = sources
        self.place = place  # of the latest question
        self.loops = LoopWatch()
        self.depth = 0
        self.said = ""
        self.errors: set[str] = set()

    def run(
        self, call: Call, cwd: str, env: Mapping[str, str], batch: slurm.Batch, task: int | None, may_fail: bool = False
    ) -> int:
        state = self.state
        path = self.sources.file(call.text, call.source, ending=f"__gq end 0; {DO} && :; exit")
        variables = batch.variables | {name: late(name) for name in ("GPUQUEUE_JOB_ID", "GPUQUEUE_ATTEMPT")}
        if DEVICES in state.inherited and DEVICES not in env:  # the script may read it, but it is not its choice
            variables[DEVICES] = state.inherited[DEVICES]
        setup = [f"unset {' '.join(variables)}", *(f"{name}={quote(value)}" for name, value in variables.items())]
        setup += [] if task is None else [f"export SLURM_ARRAY_TASK_ID={task}"]
        setup += [state.disk.enter(paths.absolute(cwd, batch.folder))]
        flags = [*call.flags, *re.findall(r"\A#!\S*sh +(-\w+)", call.text)]
        setup += [f"set -{letter}" for letter in "eu" if any(re.match(rf"-\w*{letter}", flag) for flag in flags)]
        outer, state.script = state.script, Script({**state.script.hints, **batch.hints}, list(state.script.limits))
        state.script.is_batch = outer.is_batch or "#SBATCH" in call.text
        self.depth += 1
        try:
            code = "; ".join([*setup, f"source {quote(path)}"])
            outcome = run_shell(code, [call.source, *call.args], env, self.answer)
        except TimeoutError:
            cause = f"what runs at submit from here on gave no answer in {MOST_SILENCE_S} s."
            raise self.place.refusal(cause, "Take slow work out of $(...) and the set-up lines.") from None
        self.depth -= 1
        script, state.script = state.script, outer
        self._report(outcome, script, may_fail)
        return outcome.status

    def _report(self, outcome: Outcome, script: Script, may_fail: bool) -> None:
        errors = [self.sources.error(line) for line in dict.fromkeys(outcome.errors) if re.match(r"\S+: ", line)]
        place, self.said = errors[-1] if errors and not (script.has_exited and script.said) else (None, script.said)
        if any("nesting level exceeded" in message for _, message in errors):
            raise self.place.refusal("functions are nested without end.", "End the recursion.")
        if outcome.status and not script.has_ended and not may_fail:
            said = f" after: {shorten(self.said, 200)}" if self.said else "."
            cure = "Nothing was queued. Correct that, or end the script with `exit 0` where it is meant to stop."
            raise (place or self.place).refusal(
                f"the script stops here with status {outcome.status}{said}", cure, FileFault
            )
        for place, message in errors:
            if len(self.errors) < MOST_ERROR_NOTES:
                self.errors.add(message)
                text = f"bash went on after `{shorten(message, 200)}`. Cancel the jobs if they need that line."
                self.state.notes.add(message, place, text)

    def answer(self, request: Request) -> str:
        """The code that bash is to run next."""
        state, kind, words = self.state, request.kind, request.words
        if kind == "end":
            state.script.has_ended = True
            return returning(request.status)
        site = self.sources.sites[request.site]
        self.place = site.place
        state.counts.questions += 1
        if kind == "run":
            return self._pipeline(site, request, expand(site, request))
        if kind == "child":
            return returning(self._child(site, request))
        if kind == "input":
            state.look(site, request, words, "read")
            return f"builtin printf %s {quote(state.disk.locate(' '.join(words), request.cwd))}"
        if kind == "define":
            state.script.functions[words[0]] = site.text
            return ""
        if kind == "look":
            state.look(site, request, words[1:], words[0])
        elif kind in ("round", "compare", "foreseen"):
            if self.loops.answer(site, request, state.counts):
                left = '"${__gq_left:-0}"'
                spool = quote(os.path.join(self.sources.folder, f"spool{state.counts.questions}"))
                return f"__gq_spool={spool}; {site.text}; {ask('foreseen', site.number, words[0], left)}"
        elif request.in_query:
            pass
        elif kind == "stage":
            state.scopes.add(Wait(f"a new stage on line {site.place.line}", "e" in request.flags))
        elif kind == "status":
            state.check_status(site, words[0])
        elif kind == "open":
            state.scopes.stack.append(Scope(site))
        elif kind == "then":
            status = state.scopes.then(site, request.status, *words)
            return (f"__gq_failure={late('?')}; " if state.scopes.stack[-1].operators else "") + returning(status)
        elif kind == "close":
            return runner.close(state, site, request)
        return returning(request.status)

    def _pipeline(self, site: Site, request: Request, expanded: Expanded) -> str:
        state, commands = self.state, expanded.commands
        if not request.in_query:
            runner.drop_prefixes(state, site, expanded)
        bodies = [
            shape.body or self._call(site, request, c, expanded) for shape, c in zip(site.stages, commands, strict=True)
        ]
        last = state.last
        if any(bodies):
            answer = self._step_into(site, request, commands, bodies) + "\nexit" * expanded.ends
        elif (found := builtin(state, site, request, expanded)) is None:
            answer = runner.run(state, site, request, expanded)
        else:
            answer = found
        if state.last is last and programs.JUMPS.isdisjoint(commands[0].words[:1]):
            state.last = None
        return answer

    def _step_into(self, site: Site, request: Request, commands: list[Command], bodies: list[str]) -> str:
        """Runs the last stage that is the script's own code. Those before it feed it; those after it get its jobs."""
        state = self.state
        last = len(commands) - 1 if request.in_query else max(n for n, body in enumerate(bodies) if body)
        stages = []
        for index, (command, body) in enumerate(zip(commands[: last + 1], bodies, strict=False)):
            if not body:
                stages.append(query(state, site, request, [command]) or ":")
                continue
            is_query = request.in_query or index < last
            kept = [r for r in command.redirects if r.is_input or (is_query and not (r.file and state.dry_run))]
            state.look(site, request, [r.file for r in kept if r.file and r.is_input], "read")
            redirects = state.disk.located(Command([], (), kept), request.cwd)
            stages.append(f"{{ {'__gq_enter; ' * (index < last)}{body}\n}} {redirects}")
        text = " | ".join(stages)
        if request.in_query:
            return text
        own = [r for r in commands[last].redirects if not (r.is_input and (site.stages[last].body or not r.file))]
        around = state.job_of(site, request, [], Role.PRINT)
        state.scopes.stack.append(Scope(site, [], around, [Command([], (), own), *commands[last + 1 :]]))
        return f"{f'( {text} )' if len(commands) > 1 else text}; __gq close {site.number}; {DO}"

    def _call(self, site: Site, request: Request, command: Command, expanded: Expanded) -> str:
        """Code that runs a function, `eval`, `source` or another script. Empty for any other command."""
        state = self.state
        name, *rest = command.words or [""]
        if name in state.script.functions and not expanded.skips_functions:
            return str(replace(command, redirects=()))
        if name == "eval":
            text = as_text(" ".join(rest))
            words = ["eval", text if TRUSTED_HOOK.search(text) else self.sources.code(text, site.place)]
        elif name in ("source", ".") and rest:
            words = self._source(site, request, rest[0], rest[1:])
        elif name and not request.in_query and called_script(command.words, request.cwd, state.disk):
            return f"{Command(['__gq', 'child', str(site.number), *command.words], command.assigns)}; {DO}"
        else:
            return ""
        return str(Command(words, command.assigns))

    def _source(self, site: Site, request: Request, name: str, args: list[str]) -> list[str]:
        self.state.look(site, request, [name], "text")
        self.state.note_queries(site)
        if TRUSTED_FILE.search(name):
            return ["source", self.state.disk.locate(name, request.cwd), *args]
        for folder in [*([] if "/" in name else exported(request.dump).get("PATH", "").split(":")), request.cwd]:
            path = self.state.disk.locate(paths.absolute(folder, name), request.cwd)
            if (text := read_script(path, name)) is not None:
                return ["source", self.sources.file(text, name), *args]
        return ["__gq_fail", f"source: {name}: No such file"]

    def _child(self, site: Site, request: Request) -> int:
        state, scopes = self.state, self.state.scopes
        if not (call := called_script(request.words, request.cwd, state.disk)):
            return 127
        if self.depth >= MOST_DEPTH:
            raise site.place.refusal(f"scripts call each other more than {MOST_DEPTH} deep.", "End the recursion.")
        env = {n: v for n, v in state.inherited.items() if not n.isidentifier()} | exported(request.dump)
        batch = slurm.Batch()
        if programs.base(request.words[0]) == "sbatch":
            flags = slurm.split_flags(call.flags)[0]
            env |= dict(re.findall(r"(\w+)=([^,]*)", flags.pop("--export", "")))
            batch = slurm.read_batch(call.text, call.source, request.cwd, state.notes)
            batch.add(flags, site.place, state.notes)
            call = call._replace(flags=())
        status = 0
        for task in batch.tasks:
            scopes.stack.append(scope := Scope(replace(site, is_subshell=True), is_script=True))
            status = self.run(call, request.cwd, env, batch, task, may_fail=site.is_tested)
            while any(open_scope is scope for open_scope in scopes.stack):
                scopes.close_top()
        return status
