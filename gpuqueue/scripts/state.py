"""What the planner knows while bash evaluates a script."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuqueue.errors import InputError
from gpuqueue.scripts import programs
from gpuqueue.scripts.disk import Disk
from gpuqueue.scripts.hints import DEVICES, give_way, unpinned
from gpuqueue.scripts.jobs import NOTHING, Command, Job, Notes, Place, Role, Wait, piped
from gpuqueue.scripts.loops import Counts
from gpuqueue.scripts.programs import main_program
from gpuqueue.scripts.scopes import SPLIT_CURE, Scopes
from gpuqueue.scripts.secrets import secrets_in
from gpuqueue.scripts.shell import Request, exported
from gpuqueue.scripts.sites import Site
from gpuqueue.scripts.sweeps import Sweep

# Bash's own variables, and those that the queue sets.
NOISE = programs.table("_ SHLVL PWD OLDPWD SHELLOPTS BASHOPTS FUNCNEST BASH_XTRACEFD MASTER_PORT") | {DEVICES}


@dataclass
class Script:
    """What belongs to one bash process."""

    hints: Mapping[str, Any] = field(default_factory=dict)
    limits: list[str] = field(default_factory=list)  # its `ulimit` and `umask` lines
    functions: dict[str, str] = field(default_factory=dict)
    is_batch: bool = False  # it has #SBATCH lines
    said: str = ""  # its last message, which may say why it stops
    has_ended: bool = False
    has_exited: bool = False


class State:
    def __init__(self, shadow: str, env: Mapping[str, str], notes: Notes, sweep: Sweep, dry_run: bool) -> None:
        self.shadow = shadow
        self.inherited = env
        self.notes = notes
        self.sweep = sweep
        self.dry_run = dry_run
        self.script = Script()
        self.secrets = secrets_in(env)
        self.dump = b""
        self.env: Mapping[str, str | None] = NOTHING
        self.counts = Counts()
        self.promised: dict[int, int] = {}  # by site, the jobs that the lists around it are sure to make
        self.has_pretended = False
        self.rehearse: Callable[[], None] = lambda: None  # is called before set-up changes a file that exists
        self.restart()

    def restart(self) -> None:
        """For each task of an array."""
        self.scopes = Scopes(Site(-1, Place("", 0)))
        self.disk = Disk(self.shadow, self.notes)
        self.last: Job | Wait | None = None  # if `$?` would be its status
        self.background: Job | None = None  # the last launch that still runs beside the script
        self.server: Job | None = None

    def job_of(
        self, site: Site, request: Request, commands: Sequence[Command], role: Role, hints: Mapping[str, Any] = NOTHING
    ) -> Job:
        """A pipeline, with the folder and environment that the script has now."""
        now, before = exported(request.dump), self.inherited
        if request.dump != self.dump:
            changes: dict[str, str | None] = {name: value for name, value in now.items() if before.get(name) != value}
            changes |= {name: None for name in before if name not in now and name.isidentifier() and name.isascii()}
            self.env = {name: value for name, value in changes.items() if name not in NOISE and name[:4] != "__gq"}
            self.dump = request.dump
        self.secrets.update(secret.partition("=")[::2] for secret in request.secrets)
        pairs = [unpinned(command) for command in commands]
        commands = [command for command, _ in pairs]
        job = Job(piped(commands), commands, site.place, request.cwd, role, self.env, inherited=before)
        job.prelude, job.strict, job.background = tuple(self.script.limits), "e" in request.flags, site.background
        job.options = site.options if role is Role.LAUNCH or not site.enclosing else NOTHING
        if role is Role.LAUNCH:
            job.hints = {**self.script.hints, **hints} if hints else self.script.hints
            give_way(job, next((choice for _, choice in pairs if choice is not None), now.get(DEVICES)), self.notes)
        return job

    def is_condition(self, site: Site) -> bool:
        return site.is_condition or any(scope.site.is_condition for scope in self.scopes.stack)

    def look(self, site: Site, request: Request, words: Sequence[str], how: str) -> None:
        """Checks words that bash is about to use at submit: as paths (see `Disk.check_read`), or as a `value`."""
        if self.sweep.keys_in(words) or any('\ud800"$' in word for word in words):
            cause = "this needs, at submit, a value that differs from job to job."
            raise site.place.refusal(cause, "Use it only in launches, or write a for loop in place of --sweep.")
        if how != "value":
            self.disk.check_read(site.place, request.cwd, words, how)

    def check_status(self, site: Site, use: str) -> None:
        """The script reads `$?`: to `stop` on a failure, or in some `other` way."""
        if self.last and use != "stop" and self.disk.jobs:
            raise needs_status(site.place, self.last if isinstance(self.last, Job) else self.disk.jobs[-1])
        if self.last:
            self.scopes.add(Wait(f"line {site.place.line} checks the exit status", True))

    def note_queries(self, site: Site) -> None:
        if self.dry_run:
            self.notes.add("queries", site.place, "$(...) and `source` run even in a dry run: the jobs depend on them.")


def needs_status(place: Place, job: Job) -> InputError:
    cause = f"the script needs the exit status of `{main_program(job)}` at once, but it runs later, as a job."
    return place.refusal(cause, SPLIT_CURE)


def returning(status: int) -> str:
    """Code that only sets `$?`."""
    return f"__gq_return {status}" if status else ""
