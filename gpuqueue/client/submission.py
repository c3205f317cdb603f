"""Turns a plan into a published batch."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any, TypeVar, cast

from gpuqueue import config
from gpuqueue.client import keys, selection
from gpuqueue.client.submit_options import SubmitOptions
from gpuqueue.client.views import MOST_AFTER_SHOWN
from gpuqueue.errors import InputError
from gpuqueue.local.checkout import code_version
from gpuqueue.memory.fingerprint import Kind, Kinds
from gpuqueue.memory.kinds import takes_whole_gpu
from gpuqueue.model.environment import MAKE_TMPDIR, limit_lines, portable, to_stored
from gpuqueue.model.jobs import Job, Queue, Request, Spec
from gpuqueue.model.nodes import MAX_RUNNING
from gpuqueue.model.options import Options
from gpuqueue.model.output import output_path
from gpuqueue.model.stored_options import queue_with, spec_fields
from gpuqueue.model.text import printable
from gpuqueue.planner.plan import Plan, Step
from gpuqueue.scheduling import host
from gpuqueue.scheduling.reasons import Reasons
from gpuqueue.scheduling.snapshot import Snapshot, Waiting
from gpuqueue.security.envelope import Context, Envelopes, Private
from gpuqueue.snapshots.commands import as_typed
from gpuqueue.snapshots.plans import PlanSnapshots, StoredSnapshot
from gpuqueue.store import batches, health, nodes, queues
from gpuqueue.store.connection import Store
from gpuqueue.store.staging import AFTER, NewGate, NewJob, Staging

Value = TypeVar("Value", bound=str | None)

MOST_WARNINGS = 3
LONG_PROBE_S = 600  # a longer probe time is likely to be meant as Slurm's -t


def working_directory() -> str:
    """Return the folder as the shell spells it: a link is more often the same on every node than its target."""
    try:
        real, typed = os.getcwd(), os.environ.get("PWD", "")
    except FileNotFoundError:
        raise InputError("the current directory no longer exists.\nChange to one that does.") from None
    return typed if os.path.isabs(typed) and os.path.realpath(typed) == real else real


def _umask() -> int:
    with open("/proc/self/status") as status:  # os.umask can only read it by changing it, under other threads' feet
        return next((int(line.split()[1], 8) for line in status if line.startswith("Umask:")), 0o022)


@dataclass(frozen=True)
class Receipt:
    batch: int
    ids: range
    notes: Sequence[str]


class Submission:
    """A plan with every job's options worked out. Nothing is queued until `publish`."""

    def __init__(self, plan: Plan, asked: SubmitOptions, env: Mapping[str, str], name: str, pool: str = "") -> None:
        self.plan, self.env, self.name, self.notify, self.pool = plan, portable(env), name, asked.notify, pool
        self.user, self.limits, self.umask = config.user_name(), limit_lines(), _umask()
        self.sealed_late = False  # set for the copy of such a job, which is no more its owner's word than that was
        usual, given = asked.usual, asked.given
        plain = Options(**usual | given)
        self.options = [
            Options(**{**usual, **step.hints, **given, **step.options}) if step.hints or step.options else plain
            for step in plan.steps
        ]
        self._limit_is_arrays = "max_running" not in given and any("max_running" in one.hints for one in plan.steps)
        self.names = [self._name(index) for index in range(len(plan.steps))]
        self._snapshots = PlanSnapshots(plan.steps, [options.snapshot for options in self.options], self.env)
        self.notes = [*plan.notes, *self._snapshots.notes]
        if given.get("probe_time", 0) > LONG_PROBE_S and "time_limit" not in given:
            self.notes.append(
                "-t is how long a job is measured, with a GPU to itself. For a time limit, use --time-limit"
            )

    def _name(self, index: int) -> str:
        step, chosen = self.plan.steps[index], self.options[index].name
        if not chosen:
            return step.name
        # One name for many jobs would not tell them apart.
        return chosen if len(self.plan.steps) == 1 or "name" in step.options else f"{chosen} {step.name}"

    def preview(self) -> list[Job]:
        """Return the jobs as they would be queued, numbered from 1."""
        gates = [[member + 1 for member in gate.members[:MOST_AFTER_SHOWN]] for gate in self.plan.gates]
        return [
            Job(
                id=index + 1,
                batch=0,
                name=self.names[index],
                user=self.user,
                command=step.command,
                cwd=step.cwd,
                state="queued",
                reason="; ".join(self.plan.gates[gate].reason for gate in step.after),
                priority=options.priority,
                after=sorted({member for gate in step.after for member in gates[gate]}),
                gpus=options.gpus,
                nodes=options.nodes,
                cpus=options.cpus or options.wished_cpus or None,
                ram_mib=options.ram or options.wished_ram or None,
                mem_mib=options.mem if options.gpus else None,
                mem_source="declared" if options.mem and options.gpus else None,
                code=self._snapshots.code(index),
            )
            for index, (step, options) in enumerate(zip(self.plan.steps, self.options, strict=True))
        ]

    def publish(self, store: Store) -> Receipt:
        steps, roster = self.plan.steps, nodes.read(store)
        self._drop_array_limit(roster)
        roster.limits.check_time(max(options.time_limit or 0 for options in self.options))
        outside = {
            after: selection.existing(store, selection.resolve(store, after).spans)
            for after in {options.after for options in self.options if options.after}
        }
        in_use = keys.ensure(store)
        self.notes += in_use.notes
        if store.private_by_default:
            self.notes.append(config.no_lab_note())
        kinds = list(self._kinds())
        again = {kind for kind, options in zip(kinds, self.options, strict=True) if options.remeasure}
        programs = {kind.signature.program for kind in again if kind.signature}
        queues.forget_estimates(store, {kind.name for kind in again}, programs)
        queue_name = f"{store.address} from {config.host_name()}"  # localhost is another Redis on each machine
        snapshots, leases = self._snapshots.store(self.user, queue_name, partial(batches.leases, store))
        details = {
            "name": printable(self.name),
            "pool": self.pool,
            "key": in_use.key.fingerprint,
            "label": self.plan.label,
            "notify": int(bool(self.notify)),  # the address itself is in the sealed context
            "cwd": to_stored(steps[0].cwd),
            "code_version": None if all(snapshots) else code_version(steps[0].cwd),
            "leases": json.dumps(leases) if leases else None,
            "expected_s": _expected_s(store, [kind.name for kind in kinds]),
        }
        earlier = [NewGate(self.plan.after_any, "after any end", False)] if self.plan.after_any else []
        staging = Staging(store, self.user, len(steps), len(self.plan.gates) + len(outside) + len(earlier), details)
        gates = [NewGate([staging.ids[i] for i in g.members], g.reason, g.needs_success) for g in self.plan.gates]
        outside_gates = {after: len(gates) + number for number, after in enumerate(outside)}
        gates += [NewGate(members, AFTER, True) for members in outside.values()]
        envelopes = Envelopes(self.user, staging.token, in_use.key)
        context = envelopes.pack_context(Context(_stored(self.env), self.umask, self.notify, self.sealed_late))
        # All that is read from Redis comes first: once the batch is published, nothing may keep its ids from the user.
        jobs = list(self._jobs(staging, envelopes, kinds, snapshots, outside_gates))
        if earlier:
            jobs = [replace(job, gates=(*job.gates, len(gates))) for job in jobs]
        self.notes += health.warnings(store) + _lasting_obstacles(roster, jobs)
        staging.publish(context, gates + earlier, jobs)
        return Receipt(staging.batch, staging.ids, self.notes)

    def _drop_array_limit(self, roster: nodes.Roster) -> None:
        """Ignore an array's `%N` if every worker is of the first release, which ran such a script without the limit."""
        if self._limit_is_arrays and roster.nodes and not any(MAX_RUNNING in node.features for node in roster.nodes):
            self.options = [replace(options, max_running=None) for options in self.options]
            self.notes.append("the array's limit on running tasks is ignored, since every worker is too old for it")

    def _kinds(self) -> Iterator[Kind]:
        namer = Kinds(self.user, self.env)
        for step, options in zip(map(as_typed, self.plan.steps), self.options, strict=True):
            if not options.gpus:
                namer.note_file_step(step.command)
            measured = options.gpus and options.probe != "off"
            yield namer.of(step.measured_as or step.command, step.cwd, step.prelude, step.env) if measured else Kind("")

    def _jobs(
        self,
        staging: Staging,
        envelopes: Envelopes,
        kinds: Sequence[Kind],
        snapshots: Sequence[StoredSnapshot | None],
        outside_gates: Mapping[tuple[range, ...], int],
    ) -> Iterator[NewJob]:
        outputs = [self._output(index, job_id) for index, job_id in enumerate(staging.ids)]
        shared = {output for output, count in Counter(outputs).items() if output and count > 1}
        if shared:
            self.notes.append("several jobs append to one --output file; put {id} in it to give each its own")
        used: dict[tuple[int, str, str, bool], Queue] = {}
        rows = zip(staging.ids, self.plan.steps, self.options, kinds, self.names, outputs, strict=True)
        for job_id, step, options, kind, name, output in rows:
            telling = step.measured_as or step.command
            unmeasurable = options.mem is None and takes_whole_gpu(telling)
            key = (id(options), step.cwd, kind.name if options.mem is None else "", unmeasurable)
            if key not in used:
                request = Request(self.user, pool=self.pool)
                plain = Queue(staging.batch, request, to_stored(step.cwd), sealed=True)
                plain = replace(plain, signature=kind.signature) if options.mem is None else plain
                used[key] = queue_with(plain, options, kind.name, unmeasurable)
            as_stored: dict[str, Any] = {"name": name}
            spec = Spec(
                command=to_stored(step.command),
                cwd=to_stored(step.cwd),
                kind=kind.name,
                configs=tuple(map(to_stored, kind.configs)),
                shares_output=output in shared,
                **spec_fields(options) | as_stored,
            )
            if snapshot := snapshots[job_id - staging.ids.start]:
                step, spec = snapshot.turned(step, spec)
            gates = (*step.after, outside_gates[options.after]) if options.after else step.after
            yield NewJob(job_id, name, used[key], gates, envelopes.pack_job(job_id, spec, self._private(step)))

    def _private(self, step: Step) -> Private:
        """Return what sets the job's shell up as the submitter's was. It is bash, so that every worker can run it."""
        lines = [*self.limits, MAKE_TMPDIR] if step.env.get("TMPDIR", self.env.get("TMPDIR")) else self.limits
        return Private(to_stored("\n".join(filter(None, [*lines, step.prelude]))), _stored(step.env))

    def _output(self, index: int, job_id: int) -> str:
        pattern = self.options[index].output
        path = pattern and output_path(pattern, job_id, self.names[index], 1)
        return path and os.path.normpath(os.path.join(self.plan.steps[index].cwd, path))


def _stored(env: Mapping[str, Value]) -> dict[str, Value]:
    return {to_stored(name): cast(Value, value and to_stored(str(value))) for name, value in env.items()}


def _expected_s(store: Store, kinds: Sequence[str]) -> float | None:
    """Return a job's mean time, if history knows most of them."""
    known = queues.estimates(store, set(kinds) - {""})
    times = [seconds for kind in kinds if kind in known and (seconds := known[kind].seconds)]
    return fmean(times) if 2 * len(times) > len(kinds) else None


def _lasting_obstacles(roster: nodes.Roster, jobs: Sequence[NewJob]) -> list[str]:
    reasons = Reasons(Snapshot(roster.nodes, now=roster.now))
    by_request = {job.queue.request: job.queue for job in jobs}
    found = (reasons.lasting(Waiting(queue)) for queue in by_request.values())
    capped = dict.fromkeys(note for request in by_request for note in host.capped_wishes(request, roster.nodes))
    return [*(f"cannot start for now: {text}" for text in dict.fromkeys(found) if text), *capped][:MOST_WARNINGS]
