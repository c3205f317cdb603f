"""Holds what the planner knows while bash evaluates a script."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpuqueue.errors import InputError
from gpuqueue.model.environment import service_address
from gpuqueue.model.inheritance import users_own
from gpuqueue.planner import paths
from gpuqueue.planner.commands import EMPTY, Barrier, Command, Draft, Frame, FrameKind, Parts, Role, piped
from gpuqueue.planner.evaluate.background import Background
from gpuqueue.planner.evaluate.bash import OF_EACH_JOB, Question, exported
from gpuqueue.planner.evaluate.clock import Clock
from gpuqueue.planner.evaluate.disk import LATER_ADVICE, Disk
from gpuqueue.planner.evaluate.doubts import Doubt, Doubts, FileTest, seen_by_test
from gpuqueue.planner.evaluate.looks import Looks
from gpuqueue.planner.evaluate.loops import Counts
from gpuqueue.planner.evaluate.process import BashProcess
from gpuqueue.planner.evaluate.scopes import SPLIT_ADVICE, Scopes
from gpuqueue.planner.evaluate.sites import Site
from gpuqueue.planner.evaluate.standard_input import READS, READS_ALL, Feed
from gpuqueue.planner.evaluate.unknowns import Unknowns
from gpuqueue.planner.exports import following
from gpuqueue.planner.gpus import hint_gpu_count, take_gpu_choice
from gpuqueue.planner.messages import Notes
from gpuqueue.planner.plan import SetUp
from gpuqueue.planner.quoting import code_in
from gpuqueue.planner.roles import main_program
from gpuqueue.planner.secrets import hide_secrets, secrets_in
from gpuqueue.planner.sweeps import Sweep
from gpuqueue.shell import programs
from gpuqueue.shell.flags import GPU_VARIABLE
from gpuqueue.shell.location import Location

MAX_EXPORTS = 5_000
# Bash's own variables, and those that the queue sets.
NOISE = programs.word_set("_ SHLVL PWD OLDPWD SHELLOPTS BASHOPTS FUNCNEST BASH_XTRACEFD MASTER_PORT") | {
    GPU_VARIABLE,
    *service_address(""),
}
# Inside a job, the library would put these back as bash starts, and they would pass for the script's settings.
PUT_BACK = ("LD_PRELOAD", "CUDA_DEVICE_ORDER")


class ScriptState:
    def __init__(
        self, shadow: str, cwd: str, env: Mapping[str, str], notes: Notes, sweep: Sweep, dry_run: bool
    ) -> None:
        self.shadow = shadow
        self.inherited = users_own(env) | {name: env[name] for name in PUT_BACK if name in env}
        # The script may read these and does not export them: the submitter's choice of GPUs, and what describes the
        # job that submits it, unless each new job has a value of its own.
        self.readable = {
            name: value
            for name, value in env.items()
            if (name == GPU_VARIABLE if name in self.inherited else not OF_EACH_JOB.fullmatch(name))
        }
        self.notes = notes
        self.sweep = sweep
        self.dry_run = dry_run
        self.script = BashProcess()
        self.secrets = secrets_in(env)
        self.dump = b""
        self.env: Mapping[str, str | None] = EMPTY
        self.counts = Counts()
        self.clock = Clock(cwd)
        self.looks = Looks()
        self.promised: dict[int, int] = {}  # by site, the jobs that the lists around it are sure to make
        self.has_pretended = False
        self.set_up = SetUp()
        self.rehearse: Callable[[], None] = lambda: None  # is called before set-up changes a file that exists
        self.restart()

    def restart(self) -> None:
        """Forget the jobs so far, to start the next task of an array."""
        self.background = Background()
        self.scopes = Scopes(Site(-1, Location("", 0)), self.notes, self.background)
        self.disk = Disk(self.shadow, self.notes)
        self.doubter = Doubts(self.disk)
        self.looks.start_run(self.disk.jobs)
        self.doubts: list[Doubt] = []  # about the test that bash is making
        self.awaited: set[tuple[str, str]] = set()  # the folder and word of each missing file whose test is put off
        self.unknowns = Unknowns()
        self.frames: tuple[Frame, ...] = ()  # those of the latest command, within its function or file
        self.last: Draft | Barrier | None = None  # if `$?` would be its status
        self.spawned = 0  # the stand-in for `$!`, while the latest command is a whole statement with `&`
        self.daemon: Draft | None = None  # a server that puts itself into the background
        self.has_containers = False

    @property
    def is_activation_late(self) -> bool:
        """Return whether the script has activated an environment that only a job will make."""
        return any(line.startswith("source ") for line in self.script.prelude)

    @property
    def pids(self) -> tuple[int, ...]:
        """Return the stand-ins for `$!` of the statements with `&` around the latest command."""
        return (*self.scopes.pids, self.spawned) if self.spawned else self.scopes.pids

    @property
    def shell(self) -> int:
        return self.scopes.shells[-1].serial

    def exported(self, question: Question) -> dict[str, str]:
        """Return the environment that a program would get, with each function as it was before the rewrite."""
        env = dict(exported(question.dump))
        for key in [key for key in env if key.startswith("BASH_FUNC_")]:
            text = self.script.functions.get(key.removeprefix("BASH_FUNC_").removesuffix("%%"))
            env[key] = f"() {{ {text}\n}}" if text else self.inherited.get(key, env[key])
        return env

    def job_of(
        self,
        site: Site,
        question: Question,
        commands: Sequence[Command],
        role: Role,
        hints: Mapping[str, Any] = EMPTY,
    ) -> Draft:
        """Return the pipeline as a job, with the folder and environment that the script has now."""
        before = self.inherited
        if question.dump != self.dump:
            now = self.exported(question)
            changes: dict[str, str | None] = {name: value for name, value in now.items() if before.get(name) != value}
            changes |= {name: None for name in before if name not in now and name.isidentifier() and name.isascii()}
            changes = {name: value for name, value in changes.items() if name not in NOISE and name[:4] != "__gq"}
            if len(changes) > MAX_EXPORTS:
                cause = f"the script has exported more than {MAX_EXPORTS:,} variables, and each job stores them all."
                raise site.place.error(cause, "Give each launch only its own, as in: NAME=value python train.py")
            self.env = following(self.env, changes)
            self.dump = question.dump
        self.secrets.update(secret.partition("=")[::2] for secret in question.secrets if not code_in(secret))
        pairs = [take_gpu_choice(command) for command in commands]
        commands = [command for command, _ in pairs]
        for command, choice in pairs:
            command.devices = exported(question.dump).get(GPU_VARIABLE) if choice is None else choice
        job = Draft(piped(commands), commands, site.place, question.cwd, role, self.env, inherited=before)
        job.prelude, job.strict, job.background = tuple(self.script.prelude), "e" in question.flags, site.background
        job.first_position = job.last_position = self.looks.position
        job.serial, job.pids = self.counts.questions, self.pids
        job.options = site.options if role is Role.LAUNCH or not site.enclosing else EMPTY
        if role is Role.LAUNCH:
            job.hints = {**self.script.hints, **hints} if hints else self.script.hints
            hint_gpu_count(
                job,
                next((choice for _, choice in pairs if choice is not None), exported(question.dump).get(GPU_VARIABLE)),
                self.notes,
            )
        return job

    def control(self, site: Site, question: Question, parts: Parts) -> Draft:
        """Return a step that only a server's job keeps, such as a poll or a `kill`."""
        job = self.job_of(site, question, [], Role.PRINT)
        return replace(job, parts=parts, frames=self.scopes.frames + self.frames, strict=False, is_control=True)

    def feed_of(
        self, site: Site, question: Question, stages: Sequence[Command], code: str, is_code: bool
    ) -> Feed | None:
        """Return the input of the last stage, whose text is `code`. With `is_code`, code comes before it too."""
        inputs = [r for r in stages[-1].redirects if r.is_input and r.operator[0] in "<0" and r.target != os.devnull]
        if not inputs and len(stages) == 1:
            return None
        source = self.job_of(site, question, [Command([], (), inputs)] if inputs else stages[:-1], Role.READ)
        code += "".join(f"\n{text}" for name, text in self.script.functions.items() if name in code)
        reads = READS.search(code)
        if READS_ALL.search(code) or (reads and any("<<<" in r.operator and "\n" not in r.target for r in inputs)):
            return None  # it is the script's own list of settings
        source = hide_secrets(source, self.secrets, exported(question.dump))
        return Feed(source, not reads and not is_code and "__gq_enter" not in str(source))

    def is_condition(self, site: Site) -> bool:
        return site.is_condition or any(scope.site.is_condition for scope in self.scopes.stack)

    def is_tested(self, site: Site) -> bool:
        """Return whether the status of the site, or of a call around it, is looked at."""
        return site.is_tested or any(scope.site.is_tested and scope.around for scope in self.scopes.stack)

    def look(self, site: Site, question: Question, words: Sequence[str], how: str) -> None:
        """Check words that bash is about to use at submit.

        `how` is `value`, the flag of a test of files, or a way of reading paths: see `Disk.check_read`.
        """
        self.unknowns.check(words)
        if self.sweep.keys_in(words) or any(code.variable for word in words for code in code_in(word)):
            cause = "this needs, at submit, a value that differs from job to job."
            raise site.place.error(cause, "Use it only in launches, or write a for loop in place of --sweep.")
        if how.startswith("-"):
            for word in words:
                self._test(site, question, word, how)
        elif how != "value":
            for word in words if self.awaited else ():
                if (question.cwd, word) in self.awaited:
                    raise site.place.error(f"this reads {word} at submit, but a job is yet to write it.", LATER_ADVICE)
            self.disk.check_read(site.place, question.cwd, words, how)
            self.looks.add_read(site, question.cwd, words, how)

    def _test(self, site: Site, question: Question, word: str, flag: str) -> None:
        """Note any doubt about a test of files. Raise if the test must be put off, and cannot be."""
        if word.startswith("/proc/") and self.background.pids_in(word):
            raise site.place.error("a launch has no folder in /proc at submit.", "Test it with `kill -0 $pid`.")
        if not word or word == "]" or word.startswith(("-", "/dev/", "/proc/", "/sys/")):
            return
        if site.guards_mkdir and not site.test and flag in ("-d", "-e"):
            return
        frames = self.scopes.frames + self.frames
        if not site.test:
            frames += (Frame(FrameKind.TEST, str(site.number)),)
        is_per_round = not site.test or site.test.choice.is_per_round
        is_asked = question.in_query or not site.test or self.is_tested(site.test)
        doubt = self.doubter.about(FileTest(site.place, question.cwd, word, flag, frames, is_per_round, is_asked))
        if self.disk.jobs and not site.guards_mkdir:
            path = paths.absolute(question.cwd, word)
            self.looks.add(site, path, seen_by_test(self.disk.locate(path, question.cwd), flag))
        if doubt and site.test and not question.in_query:
            self.doubts.append(doubt)
        elif doubt:
            doubt.accept(self.notes, "the script needs its answer at once")

    def check_status(self, site: Site, use: str) -> None:
        """Handle a read of `$?`: it becomes a barrier if the script only stops on failure, or has a server."""
        if self.last and use != "stop" and self.disk.jobs:
            job = self.last if isinstance(self.last, Draft) else self.disk.jobs[-1]
            self.background.assume_success(self.last.serial or -1, needs_status(site.place, job))
        if self.last:
            self.scopes.add(Barrier(f"line {site.place.line} checks the exit status", True, (), self.last.serial))

    def note_queries(self, site: Site) -> None:
        if self.dry_run:
            self.notes.add("queries", site.place, "$(...) and `source` run even in a dry run: the jobs depend on them.")


def needs_status(place: Location, job: Draft) -> InputError:
    cause = f"the script needs the exit status of `{main_program(job)}` at once, but it runs later, as a job."
    return place.error(cause, SPLIT_ADVICE)


def returning(status: int) -> str:
    """Return code that only sets `$?`."""
    return f"__gq_return {status}" if status else ""
