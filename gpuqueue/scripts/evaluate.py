"""Lets bash evaluate a script and the scripts that it calls, and answers its questions about their structure."""

import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuqueue.scripts import paths, programs, slurm
from gpuqueue.scripts.decode import MOST_SCRIPT_BYTES, decode
from gpuqueue.scripts.hints import DEVICES
from gpuqueue.scripts.jobs import Command, Event, Notes, Place, Role, quote, unmarked
from gpuqueue.scripts.parser import Parser
from gpuqueue.scripts.rewrite import CHECKED_ROUNDS, DO, Rewriter
from gpuqueue.scripts.runner import Runner, Script, returning
from gpuqueue.scripts.scopes import Scope, Scopes
from gpuqueue.scripts.shell import MOST_SILENCE_S, Outcome, Request, check_syntax, exported, late, run_shell, to_bytes
from gpuqueue.scripts.sites import Expanded, Site, expand
from gpuqueue.scripts.sweeps import Sweep
from gpuqueue.text import shorten

MOST_DEPTH = 20
MOST_ERROR_NOTES = 3
SCRIPT_NAME = re.compile(r".*\.(?:sh|bash|slurm|sbatch)")
OTHER_LANGUAGE = re.compile(r"#!.*\b(?:python[\d.]*|perl|Rscript|ruby|node|t?csh|fish)\b")
# Files and hooks that only set an environment up. They run as they are, with all that they call.
TRUSTED_FILE = re.compile(
    r"(?:^|/)(?:(?:de)?activate|conda\.sh|mamba\.sh|\.bashrc|\.bash_profile|\.profile|\.zshrc|setvars\.sh|nvm\.sh"
    r"|virtualenvwrapper\.sh|setup-env\.sh|set_env\.sh)$|^/etc/|/profile\.d/|/(?:lmod|[Mm]odules)/.*init/|^/opt/ros/"
)
TRUSTED_HOOK = re.compile(r"[(`].*(?:conda|mamba|pyenv|direnv|modulecmd|lmod|spack|brew|pixi)", re.IGNORECASE)
CHANGING = re.compile(rb"^declare -\S+ (?:BASH\w*|S?RANDOM|SECONDS|EPOCH\w+|LINENO|PIPESTATUS|_|__gq\w*)=.*\n", re.M)


def evaluate(
    text: str,
    source: str,
    args: Sequence[str],
    cwd: str,
    env: Mapping[str, str],
    notes: Notes,
    sweep: Sweep,
    dry_run: bool,
) -> list[list[Event]]:
    """The script's jobs: one list for each task of a Slurm array, or else one in all."""
    if OTHER_LANGUAGE.match(text):
        cure = "To run it as one job, write: gpuqueue submit -- PROGRAM FILE"
        raise Place(source, 1).refusal("this is not a bash script.", cure)
    env = {name: value for name, value in env.items() if name != DEVICES}
    with tempfile.TemporaryDirectory(prefix="gpuqueue-") as folder:
        evaluation = Evaluation(folder, env, notes, sweep, dry_run)
        batch = slurm.read_batch(text, source, cwd, notes)
        runs = []
        try:
            for task in batch.tasks or [None]:
                evaluation.runner.restart()
                evaluation.run(text, source, args, cwd, env, batch, task, "")
                runs.append(evaluation.scopes.finish())
        except RecursionError:
            raise evaluation.place.refusal("the script is nested too deeply.", "Flatten it.") from None
        return runs


class Evaluation:
    def __init__(self, folder: str, env: Mapping[str, str], notes: Notes, sweep: Sweep, dry_run: bool) -> None:
        self.folder = folder
        self.sites: list[Site] = []
        self.files: dict[tuple[str, Place], str] = {}  # rewritten, by text and origin
        self.runner = Runner(os.path.join(folder, "root"), env, notes, sweep, dry_run)
        self.place = Place("", 0)
        self.rounds: dict[int, tuple[object, ...]] = {}
        self.depth = 0

    @property
    def scopes(self) -> Scopes:
        return self.runner.scopes

    def rewritten(self, text: str, start: Place, ending: str = "") -> str:
        """The path of a file that holds the rewritten text."""
        if (text, start) not in self.files:
            self.place = self.place if self.place.source else start
            check_syntax(text, *start)
            swept = bool(self.runner.sweep.values)
            rewriter = Rewriter(Parser(text, *start), self.sites, swept=swept)
            self.files[text, start] = path = os.path.join(self.folder, f"{len(self.files)}.sh")
            with open(path, "wb") as file:
                file.write(to_bytes(rewriter.rewritten() + ending))
        return self.files[text, start]

    def run(
        self,
        text: str,
        source: str,
        args: Sequence[str],
        cwd: str,
        env: Mapping[str, str],
        batch: slurm.Batch,
        task: int | None,
        flags: str,
    ) -> int:
        path = self.rewritten(text, Place(source, 1), ending=f"__gq end 0; {DO} && :; exit")
        variables = batch.variables | {name: late(name) for name in ("GPUQUEUE_JOB_ID", "GPUQUEUE_ATTEMPT")}
        setup = [f"unset {' '.join(variables)}", *(f"{name}={quote(value)}" for name, value in variables.items())]
        setup += [] if task is None else [f"export SLURM_ARRAY_TASK_ID={task}"]
        setup += [self.runner.disk.enter(paths.absolute(cwd, batch.folder))]
        if match := re.match(r"#!\S*sh +-([eux]+)", text):
            flags += match[1]
        setup += [f"set -{flags}"] if flags else []
        outer = self.runner.script
        self.runner.script = script = Script({**outer.hints, **batch.hints}, list(outer.limits))
        self.depth += 1
        try:
            outcome = run_shell("; ".join([*setup, f"source {quote(path)}"]), [source, *args], "/", env, self.answer)
        except TimeoutError:
            cause = f"what runs at submit from here on gave no answer in {MOST_SILENCE_S} s."
            raise self.place.refusal(cause, "Take slow work out of $(...) and the set-up lines.") from None
        self.depth -= 1
        self.runner.script = outer
        self._report(outcome, script)
        return outcome.status

    def _report(self, outcome: Outcome, script: Script) -> None:
        errors = [self._error(line) for line in outcome.errors if re.match(r"\S+: ", line)]
        if outcome.status and not script.has_ended:
            place, said = errors[-1] if errors and not script.has_exited else (None, script.said)
            cause = f"the script stops here with status {outcome.status}" + (f": {shorten(said, 200)}" if said else ".")
            raise (place or self.place).refusal(cause, "Nothing was queued. Correct that, or end it with `exit 0`.")
        for place, message in list(dict.fromkeys(errors))[:MOST_ERROR_NOTES]:
            text = f"at submit, bash went on after: {shorten(message, 200)}. Correct it if it matters."
            if sum(kind.startswith("error") for kind in self.runner.notes.texts) < MOST_ERROR_NOTES:
                self.runner.notes.add(f"error {message}", place, text)

    def _error(self, line: str) -> tuple[Place | None, str]:
        """Bash's own message, with the script's line in place of the rewritten one."""
        match = re.fullmatch(r"(\S+): (?:eval: )?line (\d+): (.*)", line)
        for (_, start), path in self.files.items() if match else ():
            if match and path == match[1]:
                with open(path, "rb") as file:
                    above = b"".join(file.readlines()[: int(match[2])])
                marks = re.findall(rb"^#@(\d+)$", above, re.MULTILINE)
                return Place(start.source, int(marks[-1]) if marks else start.line), match[3]
        return None, match[3] if match else line

    def answer(self, request: Request) -> str:
        """The code that bash is to run next."""
        runner, kind, words = self.runner, request.kind, request.words
        if kind == "end":
            runner.script.has_ended = True
            return returning(request.status)
        site = self.sites[request.site]
        self.place = site.place
        if kind == "run":
            return self._pipeline(site, request, expand(site, request))
        if kind == "child":
            return returning(self._child(site, request))
        if kind == "input":
            runner.look(site, request, words, "read")
            return f"builtin printf %s {quote(runner.disk.locate(' '.join(words), request.cwd))}"
        if kind == "look":
            runner.look(site, request, words[1:], words[0])
        elif kind == "define":
            runner.script.functions[words[0]] = site.text
        elif kind in ("round", "endless"):
            self._check_loop(site, request)
        elif request.in_query:
            pass
        elif kind == "status":
            runner.check_status(site)
        elif kind == "open":
            self.scopes.stack.append(Scope(site))
        elif kind == "then":
            status = self.scopes.then(site, request.status, *words)
            failure = f"__gq_failure={late('?')}; " if self.scopes.stack[-1].operators else ""
            return failure + returning(status)
        elif kind == "close":
            return runner.close(site, request)
        return returning(request.status)

    def _check_loop(self, site: Site, request: Request) -> None:
        count = int(request.words[0])
        cure = "Give it a list to go through, as in: for seed in {1..100}"
        if request.kind == "endless":
            raise site.place.refusal(f"this loop is endless, or has more than {count:,} rounds.", cure)
        state = (CHANGING.sub(b"", request.dump), request.words[1], self.runner.count, self.runner.naps)
        last, self.rounds[site.number] = self.rounds.get(site.number, state), state
        if count == CHECKED_ROUNDS[0] and state[2] == last[2] and state[3] != last[3]:
            cause = "this loop is endless at submit: it waits for something that jobs or time would bring."
            raise site.place.refusal(cause, "Drop it: the queue waits for free GPUs, and `wait` for earlier lines.")
        if count == CHECKED_ROUNDS[1] and state[:2] == last[:2]:
            raise site.place.refusal("this loop is endless: nothing changes from round to round.", cure)

    def _pipeline(self, site: Site, request: Request, expanded: Expanded) -> str:
        """Steps into the stage that is the script's own code, if there is one."""
        self.runner.strip(site, request, expanded)
        commands = expanded.commands
        bodies = [shape.body or self._call(site, request, c) for shape, c in zip(site.stages, commands, strict=True)]
        if not any(bodies):
            return self.runner.run(site, request, expanded)
        self.runner.last_job = None
        last = len(commands) - 1 if request.in_query else max(n for n, body in enumerate(bodies) if body)
        stages = []
        for index, (command, body) in enumerate(zip(commands[: last + 1], bodies, strict=False)):
            if not body:
                stages.append(self.runner.query(site, request, [command], feeds=not request.in_query))
                continue
            kept = [r for r in command.redirects if r.is_input or (request.in_query and not r.file)]
            self.runner.look(site, request, [r.file for r in kept if r.file], "read")
            redirects = self.runner.disk.located(Command([], (), kept), request.cwd)
            stages.append(f"{{ {'__gq_enter; ' * (index < last)}{body}\n}} {redirects}")
        if request.in_query:
            return " | ".join(stages)
        own = [r for r in commands[last].redirects if not (r.is_input and site.stages[last].body)]
        scope = Scope(site, stages=[Command([], (), own), *commands[last + 1 :]])
        scope.around = self.runner.job_of(site, request, [], Role.PRINT)
        self.scopes.stack.append(scope)
        text = " | ".join(stages)
        return (
            f"{f'( {text} )' if len(commands) > 1 else text}; __gq close {site.number}; {DO}" + "\nexit" * expanded.ends
        )

    def _call(self, site: Site, request: Request, command: Command) -> str:
        """Code that runs a function, `eval`, `source` or another script. Empty for any other command."""
        if not command.words:
            return ""
        name, *rest = command.words
        call = replace(command, redirects=())
        if name in self.runner.script.functions:
            return str(call)
        if name == "eval":
            text = to_text(" ".join(rest))
            if TRUSTED_HOOK.search(site.text) and not re.search(r"\.py\b", text):
                return f"eval {quote(text)}"
            body = Rewriter(Parser(text, *site.place), self.sites, swept=bool(self.runner.sweep.values)).rewritten()
            return str(replace(call, words=["eval", body]))
        if name in ("source", ".") and rest:
            self.runner.look(site, request, rest[:1], "text")
            path = self.runner.disk.locate(rest[0], request.cwd)
            if self.runner.dry_run:
                self.runner.note_dry_run(site)
            if TRUSTED_FILE.search(rest[0]):
                return str(replace(call, words=["source", path, *rest[1:]]))
            folders = (
                [request.cwd] if "/" in path else [*exported(request.dump).get("PATH", "").split(":"), request.cwd]
            )
            for folder in folders:
                if (text := self._read(paths.absolute(folder, path), rest[0])) is not None:
                    return str(replace(call, words=["source", self.rewritten(text, Place(rest[0], 1)), *rest[1:]]))
            return f"echo {quote(f'source: {rest[0]}: No such file')} >&2; false"
        if not request.in_query and self._script_of(command.words, request):
            child = replace(call, words=["__gq", "child", str(site.number), *command.words])
            return f"{child}; {DO}"
        return ""

    def _read(self, path: str, name: str) -> str | None:
        try:
            if not os.path.isfile(path):
                return None
            with open(path, "rb") as file:
                return decode(file.read(MOST_SCRIPT_BYTES + 1), name)
        except OSError:
            return None

    def _script_of(self, words: Sequence[str], request: Request) -> tuple[str, Sequence[str], Sequence[str]] | None:
        """The text, the flags and the words of a shell script that the command runs, if it can be read now."""
        name, rest = programs.base(words[0]), words
        if name == "sbatch":
            rest = slurm.split_flags(words[1:])[1]
        elif name in programs.SHELLS:
            rest = programs.after_flags(words[1:], programs.table("-o -eo -euo"))
        elif not ("/" in words[0] and SCRIPT_NAME.fullmatch(name)):
            return None
        flags = words[1 : len(words) - len(rest)]
        if not rest or (name != "sbatch" and any(re.fullmatch(r"-\w*[cns]\w*", flag) for flag in flags)):
            return None
        path = paths.absolute(request.cwd, rest[0])
        if self.runner.disk.is_moved(path, request.cwd):
            return None
        text = self._read(self.runner.disk.locate(path, request.cwd), rest[0])
        return None if text is None or OTHER_LANGUAGE.match(text) else (text, flags, rest)

    def _child(self, site: Site, request: Request) -> int:
        if not (found := self._script_of(request.words, request)):
            return 127
        text, flags, (source, *args) = found
        if self.depth >= MOST_DEPTH:
            raise site.place.refusal(f"scripts call each other more than {MOST_DEPTH} deep.", "End the recursion.")
        batch = slurm.Batch()
        if is_batch := programs.base(request.words[0]) == "sbatch":
            batch = slurm.read_batch(text, source, request.cwd, self.runner.notes)
            batch.add(slurm.split_flags(flags)[0], site.place, self.runner.notes)
        env = {n: v for n, v in self.runner.inherited.items() if not n.isidentifier()} | exported(request.dump)
        env |= dict(re.findall(r"(\w+)=([^,]*)", slurm.split_flags(flags)[0].get("--export", ""))) if is_batch else {}
        letters = "" if is_batch else "".join(set("eu") & set("".join(f for f in flags if re.match(r"-\w", f))))
        status = 0
        for task in batch.tasks or [None]:
            self.scopes.stack.append(scope := Scope(replace(site, is_subshell=True), is_script=True))
            status = self.run(text, source, args, request.cwd, env, batch, task, letters)
            while self.scopes.stack[-1] is not scope:
                self.scopes.stack[-2].events += self.scopes.pop()
            events = self.scopes.pop()
            self.scopes.stack[-1].events += events
        return status


def to_text(word: str) -> str:
    """A word as bash would hold it: patterns are text again, and late variables their stand-ins."""
    return unmarked(re.sub('\ud800"\\$\\{([\\w?]+)\\}"\ud801', lambda match: late(match[1]), word))
