"""Collects jobs as bash meets them. A scope is a chain, a call or a group, which shapes its jobs when it ends."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gpuqueue.scripts import joining
from gpuqueue.scripts.jobs import Command, Event, Job, Role, Wait
from gpuqueue.scripts.sites import Site

SPLIT_CURE = "Join the commands with && or ||, or put them in a script of their own and launch it with `bash -c`."


@dataclass
class Scope:
    site: Site
    events: list[Event] = field(default_factory=list)
    around: Job | None = None  # the folder and environment in which it was entered
    stages: Sequence[Command] = ()  # its redirections, and the pipeline that its output goes to
    is_script: bool = False
    is_log: bool = False  # it takes all of the script's output, whose own messages are left out
    # For a chain whose job has begun: its elements so far, and the operator after each.
    elements: list[list[Event]] = field(default_factory=list)
    operators: list[str] = field(default_factory=list)

    @property
    def takes_output(self) -> bool:
        return len(self.stages) > 1 or any(not r.is_input for c in self.stages for r in c.redirects)


def jobs_in(events: Sequence[Event], least: Role = Role.READ) -> list[Job]:
    return [event for event in events if isinstance(event, Job) and event.role.value >= least.value]


class Scopes:
    def __init__(self, root: Site) -> None:
        self.stack = [Scope(root)]

    @property
    def chain(self) -> Scope | None:
        """The chain that a job has begun in, so that what follows belongs to that job."""
        return next((scope for scope in reversed(self.stack) if scope.operators), None)

    def as_written(self, job: Job) -> Job:
        """The job, with the redirections that the open scopes will give it."""
        outer = [replace(c, cwd=s.around.cwd) for s in self.stack if s.around and s.takes_output for c in s.stages]
        return replace(job, commands=[*job.commands, *outer]) if outer else job

    def add(self, event: Event) -> None:
        self.stack[-1].events.append(event)

    def then(self, site: Site, status: int, operator: str, effect: str) -> int:
        """Between two elements of a chain. Returns the status that steers bash to the next one, or past it."""
        self.close_above(site.number)
        scope = self.stack[-1]
        jobs = jobs_in(scope.events)
        if not scope.operators and not jobs:
            return status
        if not scope.operators and (len(jobs_in(jobs, Role.LAUNCH)) > 1 or not _can_join(scope.events)):
            # A loop or a function with several launches stays split.
            if operator == "||" and effect != "tell":
                raise site.place.refusal("`||` needs the exit status of several launches at once.", SPLIT_CURE)
            if operator == "&&":
                scope.events.append(Wait(f"`&&` on line {site.place.line}", True))
            for job in jobs:
                job.strict = True
            return status
        if operator == "||" and effect == "state":
            raise site.place.refusal(
                "what follows `||` changes the script's variables, so it needs a job's exit status at once.",
                "Drop that part: `gpuqueue wait` reports the jobs that fail.",
            )
        if status and scope.operators and not jobs_in(scope.events, Role.PRINT):  # a test that has failed already
            scope.events.append(_builtin("false", scope.elements[0]))
            operator = "||"
        scope.elements.append(scope.events)
        scope.operators.append(operator)
        scope.events = []
        return int(operator == "||")

    def close_above(self, number: int) -> None:
        while len(self.stack) > 1 and self.stack[-1].site.number != number:
            self.close_top()

    def close_top(self) -> None:
        events = self.pop()
        self.stack[-1].events += events

    def pop(self) -> list[Event]:
        scope = self.stack.pop()
        events = _chained(scope) if scope.operators else scope.events
        if scope.site.text == "&" and _is_one_job(events):
            events = [joining.in_sequence(jobs_in(events))]
        if scope.site.options or scope.site.background:
            for job in jobs_in(events):
                job.options = {**scope.site.options, **job.options} if job.role is Role.LAUNCH else job.options
                job.background |= scope.site.background
        if scope.is_script:
            events = [replace(event, is_apart=True) if isinstance(event, Job) else event for event in events]
        if scope.is_log:
            events = [event for event in events if isinstance(event, Wait) or event.role is not Role.PRINT]
        if scope.around and scope.takes_output:
            return joining.share_output(events, scope.stages, scope.around)
        if scope.around and scope.stages[0].redirects:
            inputs, cwd = scope.stages[0].redirects, scope.around.cwd
            return [joining.redirected(e, inputs, (), cwd) if isinstance(e, Job) else e for e in events]
        return events

    def finish(self) -> list[Event]:
        self.close_above(-1)
        return [e for e in self.stack[0].events if isinstance(e, Wait) or e.role is not Role.PRINT]


def _can_join(events: Sequence[Event]) -> bool:
    return not any(isinstance(event, Wait) for event in events)


def _is_one_job(events: Sequence[Event]) -> bool:
    """`( a; b ) &` is. A loop or another script in the background is a lane of a sweep, which packs better split."""
    jobs = jobs_in(events)
    places = [job.place for job in jobs if job.role is Role.LAUNCH]
    repeats = len({id(place) for place in places}) < len(places)
    return len(jobs) > 1 and _can_join(events) and not repeats and not any(job.is_apart for job in jobs)


def _builtin(name: str, like: Sequence[Event]) -> Job:
    command = Command([name])
    return replace(jobs_in(like)[0], parts=[command], commands=[command], role=Role.PRINT)


def _chained(scope: Scope) -> list[Event]:
    done: list[Event] = []
    jobs = [joining.in_sequence(jobs_in(scope.elements[0]))]
    operators: list[str] = []
    for operator, events in zip(scope.operators, [*scope.elements[1:], scope.events], strict=True):
        pieces = jobs_in(events, Role.PRINT)
        if operator == "&&" and (done or len(jobs_in(events, Role.LAUNCH)) > 1 or not _can_join(events)):
            done += [Wait(f"`&&` on line {scope.site.place.line}", True), *events]
        elif done and jobs_in(events, Role.LAUNCH):
            raise scope.site.place.refusal("`||` needs the exit status of several launches at once.", SPLIT_CURE)
        elif not done and (pieces or operator == "||"):
            jobs.append(joining.in_sequence(pieces) if pieces else _builtin("true", jobs))
            operators.append(operator)
    while operators[-1:] == ["&&"] and str(jobs[-1]) == "false":
        del jobs[-1], operators[-1]
    return [joining.join(jobs, operators), *done]
