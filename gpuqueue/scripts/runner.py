"""Decides what becomes of each command that bash meets: it runs now, it is dropped, or it is a job."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gpuqueue.scripts import paths, programs, slurm
from gpuqueue.scripts.disk import LATER_CURE, Disk
from gpuqueue.scripts.hints import DEVICES, give_way, unpinned
from gpuqueue.scripts.jobs import (
    MOST_JOBS,
    NOTHING,
    Command,
    Job,
    Notes,
    Place,
    Role,
    Wait,
    piped,
    quote,
    too_many,
    weightiest,
)
from gpuqueue.scripts.links import main_program
from gpuqueue.scripts.rewrite import MOST_PID
from gpuqueue.scripts.scopes import SPLIT_CURE, Scope, Scopes, jobs_in, role_with_output
from gpuqueue.scripts.secrets import hide_secrets, secrets_in
from gpuqueue.scripts.shell import Request, exported
from gpuqueue.scripts.sites import Expanded, Site
from gpuqueue.scripts.sweeps import Sweep
from gpuqueue.text import shorten

NOISE = programs.table("_ SHLVL PWD OLDPWD SHELLOPTS BASHOPTS FUNCNEST BASH_XTRACEFD MASTER_PORT") | {DEVICES}
DROPPED_PREFIXES = programs.table("nohup setsid command builtin exec")
GLOB_OPTIONS = ("nullglob", "dotglob", "globstar", "nocaseglob")
SILENT = programs.table(": true echo printf") | programs.IDLE
MONITORS = programs.table("nvidia-smi gpustat yes")
READS_ALL_WORDS = programs.table("cat ls head tail wc")


@dataclass
class Script:
    """What belongs to one bash process."""

    hints: Mapping[str, Any] = field(default_factory=dict)
    limits: list[str] = field(default_factory=list)  # its `ulimit` and `umask` lines
    functions: dict[str, str] = field(default_factory=dict)
    said: str = ""  # its last message, which may say why it stops
    has_ended: bool = False
    has_exited: bool = False


def returning(status: int) -> str:
    return f"__gq_return {status}" if status else ""


def _text(commands: Sequence[Command]) -> str:
    return "".join(map(str, piped(commands)))


class Runner:
    def __init__(self, shadow: str, env: Mapping[str, str], notes: Notes, sweep: Sweep, dry_run: bool) -> None:
        self.shadow = shadow
        self.inherited = env
        self.notes = notes
        self.sweep = sweep
        self.dry_run = dry_run
        self.script = Script()
        self.secrets = secrets_in(env)
        self.env: tuple[bytes, Mapping[str, str | None]] = (b"", NOTHING)
        self.count = self.naps = 0
        self.has_pretended = False
        self.restart()

    def restart(self) -> None:
        self.scopes = Scopes(Site(-1, Place("", 0)))
        self.disk = Disk(self.shadow, self.notes)
        self.last_job: Job | Wait | None = None  # if `$?` would be its status
        self.server: Job | None = None

    def strip(self, site: Site, request: Request, expanded: Expanded) -> None:
        """Drops words such as `nohup` and `srun`, whose work the queue does."""
        for command in expanded.commands:
            words = command.words
            while len(words) > 1 and words[0] not in self.script.functions:
                if words[0] in DROPPED_PREFIXES and not words[1].startswith("-"):
                    expanded.ends |= words[0] == "exec" and len(expanded.commands) == 1 and not site.background
                    words = words[1:]
                elif words[0] == "time" and not words[1].startswith("-"):
                    words = words[1:]
                elif words[0] == "srun" and not request.in_query:
                    flags, words = slurm.split_flags(words[1:])
                    batch = slurm.Batch()
                    batch.add(flags, site.place, self.notes)
                    expanded.hints = batch.hints
                else:
                    break
            command.words = words

    def run(self, site: Site, request: Request, expanded: Expanded) -> str:
        """For a pipeline of programs and builtins."""
        commands = expanded.commands
        last, self.last_job = self.last_job, None if not request.in_query else self.last_job
        if len(commands) == 1 and (answer := self._builtin(site, request, commands[0], last)) is not None:
            return answer
        if request.in_query:
            return self.query(site, request, commands, expanded.inner)
        for command in commands:
            words = programs.unwrapped(command.words)
            if words and programs.base(words[0]) in programs.TERMINALS:
                cause = f"launches typed into {programs.base(words[0])} cannot be seen."
                raise site.place.refusal(cause, "Write the commands as plain lines: the queue keeps them running.")
        role = weightiest(map(programs.role_of, [*commands, *expanded.inner]))
        job = self.job_of(site, request, commands, role, expanded)
        if role is Role.LAUNCH and self._is_condition(site):
            if not all(map(programs.is_query, commands)):
                raise self._needs_status(site.place, job)
            return self.query(site, request, commands)
        if role is Role.LAUNCH and math.prod(map(int, expanded.sizes)) > MOST_JOBS * len(expanded.sizes or [1]):
            raise too_many(site.place)
        return self.settle(site, request, job) + ("\nexit 0" if expanded.ends and not self.scopes.chain else "")

    def job_of(
        self, site: Site, request: Request, commands: Sequence[Command], role: Role, expanded: Expanded | None = None
    ) -> Job:
        now = exported(request.dump)
        if request.dump != self.env[0]:
            before = self.inherited
            changes: dict[str, str | None] = {n: v for n, v in now.items() if before.get(n) != v}
            changes |= {name: None for name in before if name not in now and name.isidentifier() and name.isascii()}
            self.env = request.dump, {n: v for n, v in changes.items() if n not in NOISE and not n.startswith("__gq")}
        self.secrets.update(secret.split("=", 1) for secret in request.secrets)
        pairs = [unpinned(command) for command in commands]
        commands = [command for command, _ in pairs]
        job = Job(piped(commands), [*commands, *(expanded.inner if expanded else ())], site.place, request.cwd, role)
        job.env, job.inherited, job.prelude = self.env[1], self.inherited, tuple(self.script.limits)
        job.strict, job.background = "e" in request.flags, site.background
        job.options = site.options if role is Role.LAUNCH or not site.enclosing else NOTHING
        if role is Role.LAUNCH:
            job.hints = {**self.script.hints, **expanded.hints} if expanded and expanded.hints else self.script.hints
            give_way(job, next((choice for _, choice in pairs if choice is not None), now.get(DEVICES)), self.notes)
        return job

    def settle(self, site: Site, request: Request, job: Job) -> str:
        """Runs it now, drops it or defers it."""
        stages = [part for part in job.parts if isinstance(part, Command)]
        name = stages[0].words[0] if stages[0].words else ":"
        only_prints = job.role.value <= Role.READ.value
        job.role = role_with_output(job.role, job.commands)
        is_tested = site.is_tested or any(scope.site.is_tested and scope.around for scope in self.scopes.stack)
        if name in programs.IDLE or (name == "tail" and {"-f", "-F"} & set(stages[0].words)):
            self.naps += 1
            if name in ("trap", "tensorboard"):
                self.notes.add(name, site.place, f"`{name}` is left out: it has no meaning once the jobs are queued.")
            return ""
        if job.role is Role.LAUNCH or (self.scopes.chain and not self._is_condition(site)):
            return self._defer(site, request, job)
        if job.role.value >= Role.LOG.value:
            return self._file_step(site, request, job, only_prints)
        if name in ("echo", "printf"):
            self.script.said = " ".join(stages[0].words[1:]).strip()
        is_test = name in programs.TESTS or name == "false" or self._is_condition(site)
        if not is_test and any(scope.takes_output for scope in self.scopes.stack):
            self.scopes.add(self._finished(request, replace(job, role=Role.PRINT), site))
            if not is_tested:
                return ""
        elif not is_test and job.role is Role.READ and self.disk.jobs:
            if not is_tested or any(self.disk.writer(path, job.cwd, site.place) for path in paths.access(job).reads):
                return self._defer(site, request, job)
        if not is_test and not is_tested and (job.strict or site.background or name in MONITORS):
            return ""
        return "" if name in SILENT and len(stages) == 1 else self.query(site, request, stages)

    def _file_step(self, site: Site, request: Request, job: Job, only_prints: bool) -> str:
        is_mkdir = all(command.words[:1] == ["mkdir"] for command in job.commands)
        if is_mkdir and self.disk.jobs:
            moved = any(self.disk.is_moved(path, job.cwd) for path in paths.access(job).writes)
            later = moved or (self.disk.is_pretended(job.cwd) and not self.dry_run)
        else:
            later = bool(self.disk.jobs) or any(programs.is_slow(command.words) for command in job.commands)
        if self._is_condition(site) and later:
            if self.disk.jobs and not all(programs.is_slow(command.words) for command in job.commands):
                raise self._needs_status(site.place, job)
            return self.query(site, request, job.commands)
        if later or "GPUQUEUE_" in "".join(t for c in job.commands for t in c.texts() if "\ud800" in t):
            return self._defer(site, request, job)
        steps = self.sweep.spread(job, count=False)
        if any("GPUQUEUE_JOB_ID" in str(step) for step in steps):
            raise site.place.refusal("set-up runs at submit, when {id} is not known yet.", "Let the launch do this.")
        if not self.dry_run:
            return "\n".join(map(str, steps))
        self.has_pretended = True
        text = f"a dry run skips set-up such as `{shorten(str(job), 40)}`, which a real submit runs at once."
        self.notes.add("set-up", site.place, text)
        return "\n".join(self.disk.pretend(step, only_prints) for step in steps)

    def _finished(self, request: Request, job: Job, site: Site) -> Job:
        texts = " ".join(text for command in job.commands for text in command.texts())
        if "__gq" in texts:
            cause = "this <(...) or >(...) cannot be handed to a job."
            raise site.place.refusal(cause, "Use a file, or put the whole command in bash -c '...'.")
        if "\ud800" in texts:
            options = [option for option in GLOB_OPTIONS if option in request.shopts]
            options += ["extglob"] if re.search("\ud800[?*+@!]+\\(", texts) else []
            job.prelude += (f"shopt -s {' '.join(options)}",) if options else ()
        if self.script.functions and any(
            programs.base(c.words[0]) in programs.CALLERS for c in job.commands if c.words
        ):
            job.prelude += self._functions_in(texts)
        now = exported(request.dump)
        return hide_secrets(job, self.secrets, now)

    def _functions_in(self, text: str) -> tuple[str, ...]:
        """For `bash -c`, `xargs` and `parallel`, which can call a function that the script has exported."""
        needed: dict[str, str] = {}
        while new := (set(re.findall(r"[\w-]+", text)) & self.script.functions.keys()) - needed.keys():
            needed |= {name: self.script.functions[name] for name in sorted(new)}
            text = " ".join(needed.values())
        return tuple(f"{definition}\nexport -f {name}" for name, definition in needed.items())

    def _defer(self, site: Site, request: Request, job: Job) -> str:
        job = self._finished(request, job, site)
        if job.role is Role.LAUNCH:
            if self.server and self.server.place is not job.place:
                cause = f"`{main_program(self.server)}` looks like a server in the background, which later lines use."
                cure = "Jobs may run on different nodes. Run the whole script as one: gpuqueue submit -- bash FILE"
                raise self.server.place.refusal(cause, cure)
            in_background = job.background or any(scope.site.background for scope in self.scopes.stack)
            if in_background and programs.named(programs.SERVER, main_program(job)):
                self.server = job
        elif job.role is Role.FILES and not self.scopes.chain and "loop" in site.enclosing:
            text = "this file step waits for the jobs above it and holds up those below, so the loop runs in turn."
            self.notes.add("in turn", site.place, f"{text} To run rounds side by side, join it to its launch with &&.")
        self.scopes.add(job)
        if job.role is not Role.PRINT:
            self.disk.jobs.append(job)
            self.count += not self.scopes.chain
            self.last_job = None if site.background else job
        if self.count > MOST_JOBS:
            raise too_many(site.place)
        return ""

    def close(self, site: Site, request: Request) -> str:
        """Ends a scope, and those that a jump or an error has left open inside it."""
        if not any(scope.site.number == site.number for scope in self.scopes.stack):
            return returning(request.status)
        self.scopes.close_above(site.number)
        scope = self.scopes.stack[-1]
        printed_only = scope.takes_output and not jobs_in(scope.events, Role.LAUNCH)
        events = self.scopes.pop()
        output = events.pop() if printed_only else None
        self.scopes.stack[-1].events += events
        if scope.takes_output:
            self.disk.jobs += jobs_in(events)
        if scope.operators:
            return "__gq_failure="
        if isinstance(output, Job):
            output.role = weightiest(map(programs.role_of, output.commands))
            if output.role is Role.LAUNCH or paths.access(output).writes:
                return self.settle(site, request._replace(dump=self.env[0]), output)
            self.scopes.add(replace(output, role=Role.PRINT))
        # Under `set -e`, a loop that ends on `[ a ] && b` does not stop the script, as a function would.
        is_group = any(shape.body for shape in site.stages) and not site.is_subshell
        return returning(0 if is_group and not site.is_tested else request.status)

    def query(
        self,
        site: Site,
        request: Request,
        commands: Sequence[Command],
        inner: Sequence[Command] = (),
        feeds: bool = False,
    ) -> str:
        """Code that runs the commands now, because the script needs their answer."""
        role = Role.PRINT
        for command in (*commands, *inner):
            if not programs.is_query(command) or (feeds and programs.role_of(command) is Role.LAUNCH):
                cause = f"the script needs the output of `{shorten(str(command), 60)}` at once, but that is a launch."
                raise site.place.refusal(cause, "Send its output to a file, and let a later launch read the file.")
            words = programs.unwrapped(command.words) or [":"]
            role = weightiest([role, own := programs.role_of(command)])
            self.look(site, request, [r.file for r in command.redirects if r.file and r.is_input], "read")
            if words[0] in programs.TESTS:
                self.look(site, request, words[1:], "value")
                for flag, word in zip(words, words[1:], strict=False):
                    self.look(site, request, [word] * bool(programs.FILE_TEST.fullmatch(flag)), flag)
            elif own is Role.PRINT:
                self.look(site, request, words[1:] if words[0] != "echo" or len(commands) > 1 else (), "value")
            else:
                files = [word for word in words[1:] if not word.lstrip("+").isdecimal()]
                self.look(site, request, files, "read" if words[0] in READS_ALL_WORDS else "text")
                for word in words[1:] if own is Role.LAUNCH else ():  # paths inside `python -c`
                    self.look(site, request, re.findall(r"""['"]([^'"\s]+)['"]""", word), "text")
            if words[0] in MONITORS - {"yes"}:
                text = f"`{words[0]}` ran here at submit, not on the job's node. Let the queue pick GPUs: see --gpus."
                self.notes.add("nvidia-smi", site.place, text)
        if self.dry_run and request.in_query:
            self.note_dry_run(site)
        name = commands[0].words[0] if commands[0].words else ""
        if name == "pwd" and self.disk.is_pretended(request.cwd):
            return 'builtin printf "%s\\n" "$PWD"'
        if name == "scontrol" and "localhost" in commands[0].words:
            commands = [Command(["echo", "localhost"]), *commands[1:]]
        changes = [c for c in commands if programs.role_of(c) is Role.FILES and not programs.is_slow(c.words)]
        if changes or any(map(paths.outputs, commands)):
            if self.dry_run:
                job = self.job_of(site, request, commands, role)
                return self.disk.pretend(job, only_prints=not changes)
            if self.disk.jobs and name not in ("mkdir", "mktemp") and changes:
                raise site.place.refusal("this changes files at submit, before the jobs above have run.", LATER_CURE)
        return _text([self.disk.located(command, request.cwd) for command in commands])

    def note_dry_run(self, site: Site) -> None:
        self.notes.add("queries", site.place, "$(...) and `source` run even in a dry run, as the jobs depend on them.")

    def look(self, site: Site, request: Request, words: Sequence[str], how: str) -> None:
        """Checks words that bash is about to use at submit: as paths, or with `value` just as text."""
        if self.sweep.keys_in(words) or any('\ud800"$' in word for word in words):
            cause = "this needs, at submit, a value that differs from job to job."
            raise site.place.refusal(cause, "Use it only in launches, or write a for loop in place of --sweep.")
        if how != "value":
            self.disk.check_read(site.place, request.cwd, words, how)

    def check_status(self, site: Site) -> None:
        if isinstance(self.last_job, Wait):
            self.scopes.add(self.last_job._replace(strict=True))
        elif self.last_job:
            raise self._needs_status(site.place, self.last_job)

    def _is_condition(self, site: Site) -> bool:
        return site.is_condition or any(scope.site.is_condition for scope in self.scopes.stack)

    def _needs_status(self, place: Place, job: Job) -> Exception:
        cause = f"the script needs the exit status of `{main_program(job)}` at once, but it runs later, as a job."
        return place.refusal(cause, SPLIT_CURE)

    def _builtin(self, site: Site, request: Request, command: Command, last: Job | Wait | None) -> str | None:
        """The answer for a command that acts on the shell itself; None for any other."""
        name, *rest = command.words or [""]
        bare = replace(command, redirects=[r for r in command.redirects if r.is_input or not r.file])
        if name in programs.STATE or (name == "printf" and rest[:1] == ["-v"]) or name == "command":
            if name == "command" and rest and rest[0] not in ("-v", "-V"):
                return None
            return str(bare if self.dry_run else command)
        if not name and not paths.outputs(command):
            return str(command)
        if name in programs.JUMPS:
            self.last_job = last
            return self._jump(site, request, bare)
        if name in programs.FOLDERS:
            return self._change_folder(site, request, name, [word for word in rest if not re.match(r"-.", word)])
        if name in programs.ACTIVATORS and programs.NOT_ACTIVATING.isdisjoint(rest[:1]):
            return str(replace(bare, words=["__gq_activate", *command.words]))
        if name in programs.LIMITS:
            if rest and not rest[-1].startswith("-") and not request.in_query:
                self.script.limits.append(str(Command(command.words)))
            return str(bare) if name == "umask" or request.in_query else ""
        if name == "exec":
            outputs = [r for r in command.redirects if not r.is_input]
            if outputs and not request.in_query:
                around = self.job_of(site, request, [], Role.PRINT)
                self.scopes.stack.append(Scope(replace(site, number=-2), [], around, [Command([], (), outputs)]))
            return str(replace(command, redirects=[r for r in command.redirects if r.is_input]))
        if name == "wait":
            if "-n" not in rest and not request.in_query:  # `wait -n` only paces launches
                self.last_job = Wait(f"`wait` on line {site.place.line}", "e" in request.flags or site.is_tested)
                self.scopes.add(self.last_job)
            return ""
        if name in programs.KILLERS:
            if "-0" in rest:
                return "false"  # has the job ended? The queue will see to that.
            if any(word.isdecimal() and int(word[:9]) > MOST_PID for word in rest):
                cure = "Run the whole script as one job: gpuqueue submit -- bash FILE"
                raise site.place.refusal("this ends a background launch, such as a server that later lines use.", cure)
            self.notes.add("kill", site.place, f"`{name}` is left out. End jobs with `gpuqueue cancel`.")
            return ""
        return None

    def _jump(self, site: Site, request: Request, command: Command) -> str:
        name, *rest = command.words
        if request.in_query:
            return str(command)
        left: list[Scope] = []
        if name == "exit":
            for scope in reversed(self.scopes.stack):
                if scope.site.is_subshell:
                    break
                left.append(scope)
        else:
            loops = math.inf if name == "return" else int(rest[0]) if rest and rest[0].isdecimal() else 1
            for mark in reversed(site.enclosing):
                if not (loops := loops - (mark == "loop")):
                    break
                left += [scope for scope in self.scopes.stack if scope.site.number == mark][-1:]
        if chain := next((scope for scope in left if scope.operators), None):
            if chain.operators[-1] == "&&" or name in ("break", "continue"):
                raise self._needs_status(site.place, jobs_in(chain.elements[0])[0])
            job = self.job_of(site, request, [Command(["exit", *rest])], Role.PRINT)
            self.scopes.add(replace(job, strict=True))
            return ""
        closing = ""
        if name == "exit":
            self.script.has_exited = True
        elif left:
            closing = self.close(left[-1].site, request._replace(status=0))
        return f"{closing}\n__gq_return {request.status} && :; {command}"

    def _change_folder(self, site: Site, request: Request, name: str, words: list[str]) -> str:
        home = exported(request.dump).get("HOME", "")
        target = request.pushed_cwd if name == "popd" else request.last_cwd if words == ["-"] else (words or [home])[0]
        folder = paths.absolute(request.cwd, target) if '\ud800"' not in target else os.path.join(request.cwd, target)
        if not os.path.isdir(folder) and not self.disk.is_pretended(folder):
            writer = self.disk.writer(folder, request.cwd)
            is_coming = writer or self.scopes.chain or any(job.role is Role.FILES for job in self.disk.jobs)
            if not is_coming and not self.sweep.keys_in([folder]) and not self.has_pretended:
                if self.disk.jobs and not request.in_query and self.disk.jobs[-1].place.line < site.place.line:
                    cause = f"the folder {target} is not there at submit."
                    raise site.place.refusal(cause, "Correct the name, or make it with `mkdir -p` first.")
                return f"builtin cd -- {quote(target)}"
            if writer and not self.scopes.chain and not request.in_query:
                self.scopes.add(Wait(f"`cd` on line {site.place.line} enters a folder that is written first", True))
        if name == "popd":
            return f"{self.disk.enter(folder)} && unset '__gq_dirs[-1]'" if target else "false"
        return self.disk.enter(folder) + (f" && __gq_dirs+=({quote(request.cwd)})" if name == "pushd" else "")
