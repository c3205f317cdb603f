"""Queues jobs. Every caller makes a `Plan`, wraps it in a `Submission`, and hands that to `publish`."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain
from statistics import fmean
from typing import Any, TypeVar, cast

from gpuqueue import config
from gpuqueue.client import code, keys, select, services, syncing
from gpuqueue.client.code import StoredCode
from gpuqueue.client.jobs import MAX_AFTER_SHOWN
from gpuqueue.errors import Full, GpuqueueError, InputError
from gpuqueue.local.checkout import code_version
from gpuqueue.memory.fingerprint import Kind, Kinds
from gpuqueue.memory.kinds import takes_whole_gpu
from gpuqueue.model.begin import describe_begin
from gpuqueue.model.dependencies import AFTER, Dependency
from gpuqueue.model.environment import MAKE_TMPDIR, limit_lines, portable, to_stored
from gpuqueue.model.jobs import Job, Queue, Request, Spec
from gpuqueue.model.options import BATCH_KEYS, DEFAULTS, MESSAGE_KEYS, parse_settings
from gpuqueue.model.output import output_path
from gpuqueue.model.states import JobState
from gpuqueue.model.stored_options import queue_with, spec_fields
from gpuqueue.model.text import printable
from gpuqueue.model.units import plural
from gpuqueue.planner.plan import Plan, Step
from gpuqueue.scheduling import host
from gpuqueue.scheduling.reasons import Reasons
from gpuqueue.scheduling.snapshot import Snapshot, Waiting
from gpuqueue.security.envelope import Context, Envelopes, Private
from gpuqueue.snapshots.packs import Progress
from gpuqueue.snapshots.sending import ProjectTaker, parent_job
from gpuqueue.snapshots.taking import JobCode, SnapshotTaker
from gpuqueue.store import batches, health, nodes, queues
from gpuqueue.store.connection import Store
from gpuqueue.store.staging import NewJob, Staging

Value = TypeVar("Value", bound=str | None)

MAX_WARNINGS = 3
PLANNED_KEYS = ("parallel", "watch", "sync", "service", "uses")  # the options that change a plan
LONG_PROBE_S = 600  # a longer probe time is likely to be meant as Slurm's -t


@dataclass(frozen=True)
class SubmitOptions:
    """The checked options of one submit. A script's hints overrule the defaults, and give way to what is given."""

    given: Mapping[str, Any]
    defaults: Mapping[str, Any]

    def value(self, key: str) -> Any:
        """Return the value that holds unless a script says otherwise."""
        return {**self.defaults, **self.given}.get(key, DEFAULTS.value(key))

    @property
    def for_planner(self) -> dict[str, Any]:
        """Return the given options, and the defaults that change a plan."""
        return {key: value for key, value in self.defaults.items() if key in PLANNED_KEYS} | dict(self.given)


def check_options(options: Mapping[str, Any], sequential: bool = False) -> SubmitOptions:
    """Check a submit's options. Call it before planning, so that bad input is refused before a script's set-up runs."""
    checked = SubmitOptions(parse_settings(options), default_options())
    if sequential and checked.given.get("parallel"):
        raise InputError("--parallel and --sequential contradict each other.\nGive one of the two.")
    check_messages(checked)
    return checked


def check_messages(options: SubmitOptions) -> None:
    """Raise unless the messages that are asked for have an address that they can be sent to."""
    if address := options.value("notify"):
        from gpuqueue.messages import check_address

        try:
            check_address(address)
        except InputError as error:
            if "notify" in options.given:
                raise
            raise InputError(f"[defaults] in the config file: {error}") from None
    elif "notify_on" in options.given and "notify" not in options.given:
        raise InputError(
            f"--notify-on: there is no address to send messages to.\nGive --notify URL, or {set_address()}."
        )


def silent_unless_asked(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options for a program that makes batch after batch, which would flood the default address."""
    is_asked = any(options.get(key) is not None for key in MESSAGE_KEYS)
    return dict(options) if is_asked else {**options, "notify": "none"}


def set_address() -> str:
    """Return how to give all one's batches an address, to follow a comma or an "or"."""
    return f'write notify = "URL" under [defaults] in {config.config_file()}'


def default_options() -> dict[str, Any]:
    """Return the checked `[defaults]` of the config file."""
    given = config.table("defaults")
    try:
        return parse_settings(given)
    except InputError as error:
        raise InputError(f"[defaults] in the config file: {error}") from None


def check_ready(store: Store) -> None:
    """Raise unless a Python program can submit here. Warn it if its jobs would wait where no worker looks."""
    keys.check(store)
    if store.private_by_default and all(node.state == "offline" for node in nodes.read(store).nodes):
        _warn_once(f"gpuqueue: {config.no_lab_note()}")


@cache
def _warn_once(warning: str) -> None:
    logging.getLogger("gpuqueue").warning("%s", warning)


def working_directory() -> str:
    """Return the folder as the shell spells it: a link is more often the same on every node than its target."""
    try:
        real, typed = os.getcwd(), os.environ.get("PWD", "")
    except FileNotFoundError:
        raise InputError("the current directory no longer exists.\nChange to one that does.") from None
    return typed if os.path.isabs(typed) and os.path.realpath(typed) == real else real


def _read_umask() -> int:
    with open("/proc/self/status") as status:  # os.umask can only read it by changing it, which other threads would see
        return next((int(line.split()[1], 8) for line in status if line.startswith("Umask:")), 0o022)


@dataclass(frozen=True)
class Inherited:
    """What jobs take over beside the environment: from this process or, for a copy, from the original job."""

    umask: int = field(default_factory=_read_umask)
    ulimits: Sequence[str] = field(default_factory=limit_lines)  # lines of bash
    sealed_late: bool = False  # the original was stored unsealed, so its copy is trusted no more than it was
    code: StoredCode | None = None  # the original's, for a copy that is to run the same
    project: JobCode | None = None  # for a copy of a job with `--sync`, the original's project as it is now


class Submission:
    """A plan with every job's options and name worked out. Making one queues nothing."""

    def __init__(
        self,
        plan: Plan,
        options: SubmitOptions,
        env: Mapping[str, str],
        name: str,
        pool: str = "",
        inherited: Inherited | None = None,
        taker: SnapshotTaker | None = None,
        held: bool = False,
        cwd: str = "",
    ) -> None:
        """`cwd` is the folder that it is submitted from. Without one, `--sync` has no project to send."""
        self.plan, self.env, self.name, self.pool = plan, portable(env), name, pool
        self.user, self.inherited, self.held = config.user_name(), inherited or Inherited(), held
        defaults, given = options.defaults, options.given
        self._cwd, self._parent = cwd, parent_job(cwd) if cwd else None
        if self._parent:  # its folder will be gone when these jobs start
            defaults = {**defaults, "sync": True}
        plain = DEFAULTS.with_values({**defaults, **given})
        self.options = [
            DEFAULTS.with_values({**defaults, **step.hints, **given, **step.options})
            if step.hints or step.options
            else plain
            for step in plan.steps
        ]
        self.names = [self._job_name(step, own.name) for step, own in zip(plan.steps, self.options, strict=True)]
        self.notes = [*plan.notes, *services.check_services(plan.steps, self.options, bool(given.get("ready")))]
        hinted, written = _for_batch(step.hints for step in plan.steps), _for_batch(step.options for step in plan.steps)
        self.batch_options = DEFAULTS.with_values(_for_batch([defaults, hinted, given, written]))
        if "notify_on" in hinted | written and not self.batch_options.notify and "notify" not in given:
            self.notes.append(
                f"the script asks for messages, but has no address: give --notify URL, or {set_address()}"
            )
        self.codes: dict[int, JobCode] = {}
        if any(one.sync for one in self.options):
            self._take_projects(is_asked_for=bool(given.get("sync")))
        self.take_code(taker or SnapshotTaker())
        if given.get("probe_time", 0) > LONG_PROBE_S and "time_limit" not in given:
            self.notes.append(
                "-t is how long a job is measured, with a GPU to itself. For a time limit, use --time-limit"
            )

    def _take_projects(self, is_asked_for: bool) -> None:
        """Read the projects of the jobs with `--sync`."""
        if self.pool or not self._cwd:
            if is_asked_for and not self.pool:
                raise InputError("--sync is for commands and scripts; these jobs need a shared disk.\nLeave it out.")
            self.notes += ["--sync has nothing to send: `run` uses this machine, and the folder itself"] * is_asked_for
            self.options = [replace(one, sync=False) for one in self.options]
            return
        syncing.check(self.plan, self.options)
        wanted = [index for index, one in enumerate(self.options) if one.sync]
        if self.inherited.code or self.inherited.project:
            self.codes = dict.fromkeys(wanted, self.inherited.project) if self.inherited.project else {}
            return
        parent = self._parent
        waits = parent and all(any(parent.job in span for span in self.options[index].after) for index in wanted)
        taker = ProjectTaker(parent, bool(waits))
        taken = taker.take([self.plan.steps[index] for index in wanted], self.env, self._cwd, self.plan.set_up)
        self.codes = dict(zip(wanted, taken, strict=True))
        self.plan, notes = syncing.with_set_up(self.plan, self.codes)
        self.notes += taker.notes + notes
        if parent:
            self.plan, self.env = syncing.as_of_parent(self.plan, self.env, parent)

    def take_code(self, taker: SnapshotTaker) -> None:
        """Read the code of the other jobs that are to have a snapshot."""
        steps = self.plan.steps if self.inherited.code is None else ()
        options = self.options[: len(steps)]
        wanted = [index for index, one in enumerate(options) if one.snapshot and one.watch and not one.sync]
        taken = taker.take([steps[index] for index in wanted], self.env)
        self.codes |= {index: found for index, found in zip(wanted, taken, strict=True) if found}
        self.notes += taker.notes

    def follow_remembered_order(self, store: Store) -> None:
        if any(step.sequence for step in self.plan.steps):
            from gpuqueue.client import ordering

            self.plan, notes = ordering.as_remembered(store, self.user, self.plan)
            self.notes += notes

    def _job_name(self, step: Step, chosen: str) -> str:
        if not chosen:
            return step.name
        # One name for many jobs would not tell them apart.
        return chosen if len(self.plan.steps) == 1 or "name" in step.options else f"{chosen} {step.name}"

    def preview(self) -> list[Job]:
        """Return the jobs as they would be queued, numbered from 1."""
        gates = [[member + 1 for member in gate.members[:MAX_AFTER_SHOWN]] for gate in self.plan.gates]
        return [
            Job(
                id=index + 1,
                batch=0,
                name=self.names[index],
                user=self.user,
                command=step.command,
                cwd=step.cwd,
                state=JobState.QUEUED.value,
                reason="; ".join(self.plan.gates[gate].reason for gate in step.after),
                priority=options.priority,
                after=sorted({member for gate in step.after for member in gates[gate]}),
                gpus=options.gpus,
                nodes=options.ranks,
                ready=False if options.service else None,
                uses=options.uses,
                mem_mib=options.mem_mib if options.gpus else None,
                mem_source="declared" if options.mem_mib and options.gpus else None,
                code=self.codes.get(index, self.inherited.code or StoredCode()).code,
                **cast(Mapping[str, Any], options.asked),
            )
            for index, (step, options) in enumerate(zip(self.plan.steps, self.options, strict=True))
        ]


def _for_batch(layers: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the options of a whole batch that these have. The last to have one wins."""
    return {key: layer[key] for layer in layers if layer for key in BATCH_KEYS if key in layer}


@dataclass(frozen=True)
class Receipt:
    """What a submit has queued, and what its user should read."""

    batch: int
    ids: range
    notes: Sequence[str]
    begin_note: str = ""  # when its jobs may start, if `--begin` keeps some back


def publish(store: Store, submission: Submission, progress: Progress | None = None) -> Receipt:
    """Queue all of the submission's jobs as one batch, or none. `progress` hears how much of their code is sent."""
    submission.follow_remembered_order(store)
    try:
        return _publish(store, submission, progress)
    except Full:
        if not submission.codes:
            raise
        if any(options.sync for options in submission.options):
            raise GpuqueueError(code.NO_ROOM_TO_SYNC) from None
    submission.take_code(SnapshotTaker(past_limit=code.NO_ROOM))
    return _publish(store, submission, progress)


def _publish(store: Store, submission: Submission, progress: Progress | None) -> Receipt:
    plan, inherited, roster = submission.plan, submission.inherited, nodes.read(store)
    roster.limits.check_time(max(options.time_limit_s or 0 for options in submission.options))
    dependencies = _dependencies(store, submission)
    if used := {options.uses for options in submission.options if options.uses}:
        services.check_used(store, submission.user, used)
        services.check_waits(store, submission.options, dependencies)
    in_use = keys.ensure(store)
    notes = [*submission.notes, *in_use.notes]
    notes += syncing.notes_on_awaited(store, dependencies, submission.options, submission.codes.values())
    if store.private_by_default:
        notes.append(config.no_lab_note())
    kinds = list(_kinds(submission))
    remeasured = {kind for kind, options in zip(kinds, submission.options, strict=True) if options.remeasure}
    programs = {kind.signature.program for kind in remeasured if kind.signature}
    queues.forget_estimates(store, {kind.name for kind in remeasured}, programs)
    is_frozen = inherited.code or len(submission.codes) == len(plan.steps)
    details = {
        "name": printable(submission.name),
        "pool": submission.pool,
        "key": in_use.key.fingerprint,
        "label": plan.label,
        **batches.option_fields({key: submission.batch_options.value(key) for key in BATCH_KEYS}),
        "cwd": to_stored(plan.steps[0].cwd),
        "code_version": None if is_frozen else code_version(plan.steps[0].cwd),
        "expected_s": _expected_s(store, [kind.name for kind in kinds]),
    }

    # The plan's own gates come first, and then those on jobs of earlier batches.
    distinct = dict.fromkeys(chain.from_iterable(dependencies))
    numbers = {dependency: number for number, dependency in enumerate(distinct, start=len(plan.gates))}
    staging = Staging(store, submission.user, len(plan.steps), len(plan.gates) + len(numbers), details, submission.held)
    gates = [Dependency([staging.ids[i] for i in gate.members], gate.reason, gate.needs_success) for gate in plan.gates]
    gates += numbers
    gates_by_step = [
        (*step.after, *(numbers[dependency] for dependency in own)) if own else step.after
        for step, own in zip(plan.steps, dependencies, strict=True)
    ]

    envelopes = Envelopes(submission.user, staging.token, in_use.key)
    context = Context(
        _stored_env(submission.env), inherited.umask, submission.batch_options.notify, inherited.sealed_late
    )
    shared_outputs = _jobs_sharing_output(submission, staging.ids)
    if shared_outputs:
        notes.append("several jobs append to one --output file; put {id} in it to give each its own")
    jobs = list(_new_jobs(submission, staging, envelopes, kinds, shared_outputs, gates_by_step, roster.now))
    # All that is read from Redis comes first: once the batch is published, nothing may keep its ids from the user.
    notes += health.warnings(store) + _lasting_obstacles(roster, jobs)
    if used:
        notes += services.lasting_obstacles(store, roster, {job.queue for job in jobs if job.queue.uses})
    with staging.abandoned_on_error():
        code.send(store, staging.batch, staging.token, submission.codes.values(), in_use.key, progress)
        if inherited.code:
            code.hold_again(store, staging.batch, staging.token, inherited.code, len(jobs))
    staging.publish(envelopes.pack_context(context), gates, jobs, plan.premises)
    return Receipt(staging.batch, staging.ids, notes, _begin_note(roster.now, jobs))


def _dependencies(store: Store, submission: Submission) -> list[tuple[Dependency, ...]]:
    """Return each job's dependencies on earlier batches. An unknown id in `--after` is an error."""

    @cache
    def after(spans: tuple[range, ...]) -> Dependency:
        return Dependency(select.existing(store, select.resolve(store, spans).spans), AFTER, needs_success=True)

    return [
        (*step.dependencies, after(options.after)) if options.after else step.dependencies
        for step, options in zip(submission.plan.steps, submission.options, strict=True)
    ]


def _kinds(submission: Submission) -> Iterator[Kind]:
    """Yield each job's kind. That of a job which is not measured has no name."""
    kinds = Kinds(submission.user, submission.env)
    for step, options in zip(submission.plan.steps, submission.options, strict=True):
        if not options.gpus:
            kinds.note_file_step(step.command)
        measured = options.gpus and options.probe != "off"
        yield kinds.of(step.measured_as or step.command, step.cwd, step.prelude, step.env) if measured else Kind("")


def _jobs_sharing_output(submission: Submission, ids: range) -> set[int]:
    """Return the ids of the jobs whose `--output` file is also another's."""
    rows = zip(ids, submission.plan.steps, submission.options, submission.names, strict=True)
    paths = {
        job_id: os.path.normpath(os.path.join(step.cwd, output_path(options.output, job_id, name, 1)))
        for job_id, step, options, name in rows
        if options.output
    }
    writers = Counter(paths.values())
    return {job_id for job_id, path in paths.items() if writers[path] > 1}


def _new_jobs(
    submission: Submission,
    staging: Staging,
    envelopes: Envelopes,
    kinds: Sequence[Kind],
    shared_outputs: set[int],
    gates_by_step: Sequence[Sequence[int]],
    now: float,
) -> Iterator[NewJob]:
    """Yield the jobs as Redis stores them. What follows from options that many share is worked out once."""
    known_queues: dict[tuple[int, str, str, bool], Queue] = {}
    known_fields: dict[int, dict[str, Any]] = {}
    stored_code = cache(lambda new: code.as_stored(new, envelopes.key))
    set_up, private = None, Private()
    rows = zip(staging.ids, submission.plan.steps, submission.options, submission.names, kinds, strict=True)
    for index, (job_id, step, options, name, kind) in enumerate(rows):
        new_code = submission.codes.get(index)
        stored = stored_code(new_code) if new_code else submission.inherited.code or StoredCode()
        by_estimate = options.mem_mib is None
        unmeasurable = by_estimate and takes_whole_gpu(step.measured_as or step.command)
        key = (id(options), step.cwd, kind.name if by_estimate else "", unmeasurable)
        if key not in known_queues:
            request = Request(submission.user, pool=submission.pool)
            signature = kind.signature if by_estimate else None
            folder = to_stored(new_code.needed_folder(step.cwd) if new_code and not options.sync else step.cwd)
            plain = Queue(staging.batch, request, folder, sealed=True, signature=signature, uses=options.uses or 0)
            known_queues[key] = queue_with(plain, options.stored_at(now), kind.name, unmeasurable)
            known_fields[id(options)] = spec_fields(options)
        fields: dict[str, Any] = known_fields[id(options)] | stored.spec_fields | {"name": name}
        spec = Spec(
            command=to_stored(step.command),
            cwd=to_stored(step.cwd),
            kind=kind.name,
            configs=tuple(map(to_stored, kind.configs)),
            sequence=step.sequence,
            shares_output=job_id in shared_outputs,
            synced_from=config.host_name() if options.sync else "",
            **fields,
        )
        if (step.prelude, step.env, stored) != set_up:  # neighbours mostly have the same
            set_up = (step.prelude, step.env, stored)
            private = replace(_private_part(submission, step), snapshot_keys=stored.keys)
        queue = replace(known_queues[key], service=job_id) if options.service else known_queues[key]
        yield NewJob(job_id, spec, queue, gates_by_step[index], envelopes.pack_job(job_id, spec, private))


def _private_part(submission: Submission, step: Step) -> Private:
    """Return the bash and the variables that set the job's shell up as the submitter's was."""
    lines = list(submission.inherited.ulimits)
    if step.env.get("TMPDIR", submission.env.get("TMPDIR")):
        lines.append(MAKE_TMPDIR)
    return Private(to_stored("\n".join(filter(None, [*lines, step.prelude]))), _stored_env(step.env))


def _stored_env(env: Mapping[str, Value]) -> dict[str, Value]:
    return {to_stored(name): cast(Value, value and to_stored(str(value))) for name, value in env.items()}


def _expected_s(store: Store, kinds: Sequence[str]) -> float | None:
    """Return a job's mean time, if earlier runs tell it for more than half of the jobs."""
    known = queues.estimates(store, set(kinds) - {""})
    times = [seconds for kind in kinds if kind in known and (seconds := known[kind].seconds)]
    return fmean(times) if 2 * len(times) > len(kinds) else None


def _begin_note(now: float, jobs: Sequence[NewJob]) -> str:
    """Return a note with the first time that `--begin` has come to, since "18:00" may be tomorrow's."""
    times = [at for job in jobs if (at := job.queue.request.begin_at) and at > now]
    return f"{plural(len(times), 'job')} will start {describe_begin(min(times), now)}" if times else ""


def _lasting_obstacles(roster: nodes.Roster, jobs: Sequence[NewJob]) -> list[str]:
    """Return warnings about requests that the nodes or the lab's limits rule out, however long the jobs wait."""
    reasons = Reasons(Snapshot(roster.nodes, limits=roster.limits, now=roster.now))
    distinct = {id(job.queue): job.queue for job in jobs}  # hashing each job's request would be slow
    by_request = {queue.request: queue for queue in distinct.values()}
    found = (reasons.lasting(Waiting(queue)) for queue in by_request.values())
    capped = dict.fromkeys(note for request in by_request for note in host.capped_wishes(request, roster.nodes))
    return [*(f"cannot start for now: {text}" for text in dict.fromkeys(found) if text), *capped][:MAX_WARNINGS]
