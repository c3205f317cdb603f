"""Lets bash evaluate a script and the scripts that it calls, and answers its questions."""

import contextlib
import functools
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpuqueue.model.text import shorten
from gpuqueue.planner import paths, roles, slurm
from gpuqueue.planner.commands import Barrier, Command, Draft, Frame, FrameKind, Item, Role
from gpuqueue.planner.evaluate import branches, pipelines, polls
from gpuqueue.planner.evaluate.bash import (
    DO,
    MAX_MEMORY_MIB,
    MAX_SILENCE_S,
    BashResult,
    Question,
    as_text,
    ask,
    exported,
    late,
    run_shell,
)
from gpuqueue.planner.evaluate.builtins import builtin
from gpuqueue.planner.evaluate.joining import CLEANUP, without_pacing, without_printed
from gpuqueue.planner.evaluate.looks import Looks
from gpuqueue.planner.evaluate.loops import LoopWatch
from gpuqueue.planner.evaluate.process import BashProcess
from gpuqueue.planner.evaluate.queries import query
from gpuqueue.planner.evaluate.scopes import Scope
from gpuqueue.planner.evaluate.sites import ChoiceSite, Expanded, Site, WaitSite, expand, read_frames
from gpuqueue.planner.evaluate.sources import (
    OTHER_LANGUAGE,
    TRUSTED_FILE,
    TRUSTED_HOOK,
    ScriptCall,
    Sources,
    called_script,
    read_script,
)
from gpuqueue.planner.evaluate.standard_input import READS
from gpuqueue.planner.evaluate.state import ScriptState, returning
from gpuqueue.planner.messages import MissingFileError, Notes
from gpuqueue.planner.plan import SetUp
from gpuqueue.planner.quoting import quote
from gpuqueue.planner.sweeps import Sweep
from gpuqueue.shell import programs
from gpuqueue.shell.flags import GPU_VARIABLE
from gpuqueue.shell.launchers import ENGINE_NAME
from gpuqueue.shell.location import Location
from gpuqueue.shell.slurm import parse_export, split_flags

MAX_DEPTH = 20
MAX_ERROR_NOTES = 3
NEEDS_ANSWERS = re.compile(r"\$[(?]|`|\bif\b")  # such a trap would get the whole script refused


class Evaluated(NamedTuple):
    runs: Sequence[Sequence[Item]]  # one for each task of a Slurm array, or else one in all
    only_launches: bool  # the file holds nothing else
    said: str  # its last message
    looks: Looks


def evaluate(
    call: ScriptCall, cwd: str, env: Mapping[str, str], notes: Notes, sweep: Sweep, dry_run: bool, set_up: SetUp
) -> Evaluated:
    """Return the jobs that the script comes to. Unless `dry_run`, its set-up is carried out, and noted in `set_up`."""
    if OTHER_LANGUAGE.match(call.text):
        advice = "To run it as one job, write: gpuqueue submit -- PROGRAM FILE"
        raise Location(call.source, 1).error("this is not a bash script.", advice)

    @functools.cache
    def rehearse() -> None:
        """Evaluate the script in a dry run, so that one that will be refused deletes or overwrites nothing."""
        with contextlib.suppress(MissingFileError):
            evaluate(call, cwd, env, Notes(), Sweep(sweep.values), dry_run=True, set_up=SetUp())

    with tempfile.TemporaryDirectory(prefix="gpuqueue-") as folder:
        state = ScriptState(os.path.join(os.path.realpath(folder), "root"), cwd, env, notes, sweep, dry_run)
        exported = {name: value for name, value in state.inherited.items() if name != GPU_VARIABLE}
        state.rehearse, state.set_up = rehearse, set_up
        evaluation = Evaluation(state, Sources(folder, bool(sweep.values), notes), Location(call.source, 1))
        batch = slurm.read_options(call.text, call.source, cwd, notes)
        runs = []
        try:
            for task in batch.tasks:
                state.restart()
                evaluation.run(call, cwd, exported, batch, task)
                items = state.scopes.finish()
                state.background.leave(0, state.scopes.stack[0].kills_at_exit, is_apart=False)
                if state.has_containers or state.background.found() or state.background.assumptions:
                    from gpuqueue.planner.evaluate.lives import join_script

                    items = join_script(items, state.background, notes)
                runs.append(without_pacing(without_printed(items)))
        except RecursionError:
            raise evaluation.place.error("the script is nested too deeply.", "Flatten it.") from None
        if not dry_run:
            state.clock.keep()
        launch_lines = [item.place.line for item in runs[0] if isinstance(item, Draft) and _is_plain_launch(item)]
        only_launches = len(launch_lines) == len(runs[0]) and launch_lines == evaluation.sources.top_lines
        return Evaluated(runs, only_launches and "#SBATCH" not in call.text, evaluation.said, state.looks)


def _is_plain_launch(job: Draft) -> bool:
    return (
        job.role is Role.LAUNCH and not job.strict and all(frame.kind is FrameKind.BACKGROUND for frame in job.frames)
    )


def _may_launch(command: Command, expanded: Expanded) -> bool:
    """Return whether an inherited function of this name must be followed. `module` and its like run as they are."""
    is_known = roles.activates(command.words) or roles.role_of(command) is not Role.LAUNCH
    return not is_known and not expanded.skips_functions


class Evaluation:
    def __init__(self, state: ScriptState, sources: Sources, place: Location) -> None:
        self.state = state
        self.sources = sources
        self.place = place  # the place in the script of the latest question
        self.loops = LoopWatch()
        self.depth = 0
        self.starting: list[str] = []  # the site and rounds of the latest $(...) that has started a launch
        self.said = ""
        self.errors: set[str] = set()

    def run(
        self,
        call: ScriptCall,
        cwd: str,
        env: Mapping[str, str],
        batch: slurm.SlurmOptions,
        task: int | None,
        may_fail: bool = False,
    ) -> int:
        state = self.state
        path = self.sources.file(call.text, call.source, ending=f"__gq end 0; {DO} && :; exit")
        of_slurm = batch.variables_of(task) or state.script.of_slurm
        variables = {
            name: value
            for name, value in state.readable.items()
            if name not in env and not (of_slurm and name.startswith("SLURM"))
        }
        variables |= of_slurm | {name: late(name) for name in ("GPUQUEUE_JOB_ID", "GPUQUEUE_ATTEMPT")}
        setup = [f"unset {' '.join(variables)}", *(f"{name}={quote(value)}" for name, value in variables.items())]
        if GPU_VARIABLE not in env:  # inside a job, the library sets it again as bash starts
            setup.insert(0, f"unset {GPU_VARIABLE}")
        setup += [] if task is None else [f"export SLURM_ARRAY_TASK_ID={task}"]
        setup += [state.disk.enter(paths.absolute(cwd, batch.folder))]
        flags = [*call.flags, *re.findall(r"\A#!\S*sh +(-\w+)", call.text)]
        setup += [f"set -{letter}" for letter in "euP" if any(re.match(rf"-\w*{letter}", flag) for flag in flags)]
        outer, state.script = (
            state.script,
            BashProcess({**state.script.hints, **batch.hints}, list(state.script.prelude)),
        )
        state.script.of_slurm, state.script.text = of_slurm, call.text
        if start_up := env.get("BASH_ENV"):  # it is read like any other file, so that its functions are known
            source = self._source_words(os.path.expanduser(start_up), cwd, "") if "$" not in start_up else []
            setup += [f"export BASH_ENV={quote(start_up)}", *([str(Command(source))] if source else [])]
            env = {name: value for name, value in env.items() if name != "BASH_ENV" or not source}
        self.depth += 1
        try:
            code = "; ".join([*setup, f"source {quote(path)}"])
            outcome = run_shell(code, [call.source, *call.args], env, self.answer)
        except TimeoutError:
            cause = f"what runs at submit from here on gave no answer in {MAX_SILENCE_S} s."
            raise self.place.error(cause, "Take slow work out of $(...) and the set-up lines.") from None
        except MemoryError:
            cause = f"from here on the script builds lists or text of over {MAX_MEMORY_MIB} MiB."
            raise self.place.error(cause, "Make them shorter, or submit it in parts.") from None
        self.depth -= 1
        script, state.script = state.script, outer
        self._report(outcome, script, may_fail)
        return outcome.status

    def _report(self, outcome: BashResult, script: BashProcess, may_fail: bool) -> None:
        self.state.unknowns.check(outcome.errors)
        errors = [self.sources.error(line) for line in dict.fromkeys(outcome.errors) if re.match(r"\S+: ", line)]
        place, self.said = errors[-1] if errors and not (script.has_exited and script.said) else (None, script.said)
        if any("nesting level exceeded" in message for _, message in errors):
            raise self.place.error("functions are nested without end.", "End the recursion.")
        if outcome.status and not script.has_ended and not may_fail:
            said = f" after: {shorten(self.said, 200)}" if self.said else "."
            advice = "Nothing was queued. Correct that, or end the script with `exit 0` where it is meant to stop."
            raise (place or self.place).error(
                f"the script stops here with status {outcome.status}{said}", advice, MissingFileError
            )
        for place, message in errors:
            if len(self.errors) < MAX_ERROR_NOTES:
                self.errors.add(message)
                text = f"bash went on after `{shorten(message, 200)}`. Cancel the jobs if they need that line."
                self.state.notes.add(message, place, text)

    def answer(self, question: Question) -> str:
        """Return the code that bash is to run next."""
        code = self._answer(question)
        if self.state.doubts:  # a file that a job is yet to make is no cause for complaints
            return f"__gq_doubt=1; {{ {code or ':'}\n}} 2>/dev/null"
        return code

    def _answer(self, question: Question) -> str:
        state, kind, words = self.state, question.kind, question.words
        if kind == "end":
            state.script.has_ended = True
            return returning(question.status)
        site = self.sources.sites[question.site]
        self.place = site.place
        state.counts.questions += 1
        outer: tuple[Frame, ...] = ()
        if question.around and (site.detaches or (isinstance(site, WaitSite) and question.around == self.starting)):
            # In `pid=$(start_server)`, the server and its poll are none of the output that the script reads.
            number, *rounds = self.starting = question.around
            outer = read_frames(self.sources.sites[int(number)], iter(rounds))
            question = question._replace(in_query=False, around=[])
        state.spawned = state.background.spawn(state.shell) if site.spawns and kind in ("run", "open") else 0
        if kind in ("run", "test", "describe"):
            expanded = expand(site, question)
            state.frames = expanded.frames = outer + expanded.frames
            if kind == "test":
                state.last = None
                return query(state, site, question, expanded.commands)
            if kind == "describe":
                return branches.describe(state, site, question, expanded)
            return f"__gq_pid={state.spawned}; " * bool(state.spawned) + self._pipeline(site, question, expanded)
        if isinstance(site, WaitSite):
            state.frames = outer
            return (polls.ask_for_values if kind == "wait" else polls.take_wait)(state, site, question)
        if isinstance(site, ChoiceSite):
            return (branches.choose if kind == "choose" else branches.next_arm)(state, site, question)
        if kind == "child":
            return returning(self._child(site, question))
        if kind == "input":
            state.look(site, question, words, "read")
            return f"builtin printf %s {quote(state.disk.locate(' '.join(words), question.cwd))}"
        if kind == "define":
            state.script.functions[words[0]] = site.text
            state.dump = b""  # an exported function is part of the environment
            return ""
        if kind == "look":
            rest = iter(words[1:])
            state.frames = read_frames(site, rest)
            state.look(site, question, list(rest), words[0])
        elif kind in ("round", "compare", "foreseen"):
            if self.loops.answer(site, question, state.counts):
                left = '"${__gq_left:-0}"'
                spool = quote(os.path.join(self.sources.folder, f"spool{state.counts.questions}"))
                return f"__gq_spool={spool}; {site.text}; {ask('foreseen', site.number, words[0], left)}"
        elif question.in_query:
            pass
        elif kind == "status":
            state.check_status(site, words[0])
        elif kind == "open":
            state.scopes.stack.append(Scope(site, pid=state.spawned, serial=state.counts.questions))
        elif kind == "then":
            status = state.scopes.then(site, question.status, *words)
            return (f"__gq_failure={late('?')}; " if state.scopes.stack[-1].operators else "") + returning(status)
        elif kind == "close":
            pids = [scope.pid for scope in state.scopes.stack if scope.site is site and scope.pid]
            return "".join(f"__gq_pid={pid}; " for pid in pids[-1:]) + pipelines.close(state, site, question)
        return returning(question.status)

    def _pipeline(self, site: Site, question: Question, expanded: Expanded) -> str:
        state, commands = self.state, expanded.commands
        if not question.in_query:
            pipelines.drop_prefixes(state, site, expanded)
        bodies = [
            shape.body or self._call(site, question, c, expanded)
            for shape, c in zip(site.stages, commands, strict=True)
        ]
        last = state.last
        if any(bodies):
            answer = self._step_into(site, question, expanded, bodies) + "\nexit" * expanded.ends
        elif question.around and (found := self._container_id(question, expanded)):
            answer = found
        elif (found := builtin(state, site, question, expanded)) is None:
            answer = pipelines.run(state, site, question, expanded)
        else:
            answer = found
        if state.last is last and programs.JUMP_BUILTINS.isdisjoint(commands[0].words[:1]):
            state.last = None
        return answer

    def _container_id(self, question: Question, expanded: Expanded) -> str | None:
        """Make a job of the `docker run -d` in a $(...), and return code that prints a stand-in for its output."""
        if not ENGINE_NAME.search(" ".join(expanded.commands[0].words)):
            return None
        from gpuqueue.planner.evaluate.container_ids import defer_start

        number, *rounds = question.around
        around = self.sources.sites[int(number)]
        return defer_start(self.state, around, read_frames(around, iter(rounds)), question, expanded.commands)

    def _step_into(self, site: Site, question: Question, expanded: Expanded, bodies: list[str]) -> str:
        """Run the last stage that is the script's own code. Those before it feed it; those after it get its jobs."""
        state, commands = self.state, expanded.commands
        last = len(commands) - 1 if question.in_query else max(n for n, body in enumerate(bodies) if body)
        stages = []
        for index, (command, body) in enumerate(zip(commands[: last + 1], bodies, strict=False)):
            if not body:
                stages.append(query(state, site, question, [command]) or ":")
                continue
            is_query = question.in_query or index < last
            kept = [r for r in command.redirects if r.is_input or (is_query and not (r.file and state.dry_run))]
            state.look(site, question, [r.file for r in kept if r.file and r.is_input], "read")
            redirects = state.disk.located(Command([], (), kept), question.cwd)
            stages.append(f"{{ {'__gq_enter; ' * (index < last)}{body}\n}} {redirects}")
        text = " | ".join(stages)
        if question.in_query:
            return text
        outputs = Command([], (), [r for r in commands[last].redirects if not r.is_input])
        around = state.job_of(site, question, [], Role.PRINT)
        state.scopes.stack.append(scope := Scope(site, [], around, [outputs, *commands[last + 1 :]]))
        scope.pid, scope.serial, state.spawned = state.spawned, state.counts.questions, 0
        name = "".join(commands[last].words[:1])
        code = site.stages[last].body or state.script.functions.get(name, "")
        scope.feed = state.feed_of(site, question, commands[: last + 1], code, is_code=any(bodies[:last]))
        if not site.stages[last].body:
            scope.frames = (*expanded.frames, self._call_frame(commands[last].words))
        return f"{f'( {text} )' if len(commands) > 1 else text}; __gq close {site.number}; {DO}"

    def _call_frame(self, words: Sequence[str]) -> Frame:
        name, kind = words[0], FrameKind.SCRIPT
        if name in self.state.script.functions:
            kind = FrameKind.WRAPPER if any(map(roles.starts_command, words[1:])) else FrameKind.FUNCTION
        return Frame(FrameKind.WRAPPER if name == "eval" else kind, name, self.state.counts.questions)

    def _call(self, site: Site, question: Question, command: Command, expanded: Expanded) -> str:
        """Return code that runs a function, `eval`, `source` or another script. Empty for any other command."""
        state = self.state
        name, *rest = command.words or [""]
        if name in state.script.functions and not expanded.skips_functions:
            return str(replace(command, redirects=()))
        if (body := exported(question.dump).get(f"BASH_FUNC_{name}%%")) and _may_launch(command, expanded):
            return f"{self.sources.code(f'function {name} {body}', site.place)}{replace(command, redirects=())}"
        if name == "eval":
            text = " ".join(map(as_text, rest))
            words = ["eval", text if TRUSTED_HOOK.search(text) else self.sources.code(text, site.place)]
        elif name == "trap" and not question.in_query and (code := self._cleanup(site, rest)):
            words = ["trap", code, "EXIT"]
        elif name in ("source", ".") and rest:
            words = self._source(site, question, rest[0], rest[1:])
        elif name and not question.in_query and called_script(command.words, question.cwd, state.disk):
            return f"{Command(['__gq', 'child', str(site.number), *command.words], command.assigns)}; {DO}"
        else:
            return ""
        return str(Command(words, command.assigns))

    def _cleanup(self, site: Site, words: Sequence[str]) -> str:
        """Return what bash is to run at its exit for a `trap` that ends containers. Other traps are left out."""
        if {"EXIT", "exit", "0"}.isdisjoint(words[1:]):
            return ""
        code = as_text(words[0])
        if code == "-":
            return code if self.state.has_containers else ""
        text = self.state.script.functions.get(code.strip(), code)
        if not ENGINE_NAME.search(text) or NEEDS_ANSWERS.search(text):
            return ""
        return self.sources.code(f"function {CLEANUP} {{ {code}\n}}; {CLEANUP}", site.place)

    def _source(self, site: Site, question: Question, name: str, args: list[str]) -> list[str]:
        state = self.state
        path = paths.absolute(question.cwd, name)
        is_missing = name.endswith("/bin/activate") and not os.path.isfile(path)
        if is_missing and (state.disk.writer(path, question.cwd) or any(j.role is Role.FILES for j in state.disk.jobs)):
            state.script.prelude.append(f"source {quote(path)} || exit")  # a job above is to make it
            return [":"]
        state.look(site, question, [name], "read" if "/" in name and not TRUSTED_FILE.search(name) else "text")
        state.note_queries(site)
        words = self._source_words(name, question.cwd, exported(question.dump).get("PATH", ""))
        return [*words, *args] if words else ["__gq_fail", f"source: {name}: No such file"]

    def _source_words(self, name: str, cwd: str, search_path: str) -> list[str]:
        """Return the command that reads the file into the shell, or nothing if the file is not there."""
        if TRUSTED_FILE.search(name):
            return ["source", self.state.disk.locate(name, cwd)]
        for folder in [*([] if "/" in name else filter(None, search_path.split(":"))), cwd]:
            if (text := read_script(self.state.disk.locate(paths.absolute(folder, name), cwd), name)) is not None:
                return ["source", self.sources.file(text, name)]
        return []

    def _child(self, site: Site, question: Question) -> int:
        state, scopes = self.state, self.state.scopes
        if not (call := called_script([*map(as_text, question.words)], question.cwd, state.disk)):
            return 127
        if self.depth >= MAX_DEPTH:
            raise site.place.error(f"scripts call each other more than {MAX_DEPTH} deep.", "End the recursion.")
        env = {n: v for n, v in state.inherited.items() if not n.isidentifier()} | state.exported(question)
        if scopes.stack[-1].feed and READS.search(call.text):
            cause = f"{call.source} reads its standard input at submit, which cannot be handed to it."
            raise site.place.error(cause, "Pass it arguments, or run the line as one job with bash -c '...'.")
        batch = slurm.SlurmOptions()
        is_sbatch, waits = programs.basename(question.words[0]) == "sbatch", False
        if is_sbatch:
            flags = split_flags(call.flags)[0]
            waits = flags.pop("--wait", None) is not None
            if dependency := flags.pop("--dependency", ""):
                scopes.add(Barrier(f"`--dependency` on line {site.place.line}", "afterok" in dependency))
            env |= parse_export(flags.pop("--export", "")).values
            batch = slurm.read_options(call.text, call.source, question.cwd, state.notes, is_sbatch=True)
            batch.add(flags, site.place, state.notes)
            call = call._replace(flags=())
        status = 0
        for task in batch.tasks:
            scopes.stack.append(scope := Scope(replace(site, is_subshell=True), is_script=True))
            scope.serial = state.counts.questions
            scope.frames = (Frame(FrameKind.BACKGROUND, "sbatch", task or 0),) if is_sbatch else ()
            status = self.run(call, question.cwd, env, batch, task, may_fail=site.is_tested)
            while any(open_scope is scope for open_scope in scopes.stack):
                scopes.close_top()
        if waits:
            scopes.add(Barrier(f"`sbatch --wait` on line {site.place.line}", "e" in question.flags))
        return status
