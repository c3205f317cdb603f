"""From a plan to a published batch."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from gpuqueue import config, seal
from gpuqueue.checkout import code_version
from gpuqueue.client import selection
from gpuqueue.client.terms import Terms
from gpuqueue.client.views import MOST_AFTER_SHOWN
from gpuqueue.envelope import Context, Envelopes, Private
from gpuqueue.environment import portable
from gpuqueue.errors import InputError
from gpuqueue.fingerprint import Kind, Kinds
from gpuqueue.model import Job, Queue, Request, Spec
from gpuqueue.options import Options
from gpuqueue.scheduling.kinds import takes_whole_gpu
from gpuqueue.scheduling.reasons import Reasons
from gpuqueue.scheduling.snapshot import Snapshot, Waiting
from gpuqueue.scripts.plan import Plan
from gpuqueue.store import health, nodes, queues
from gpuqueue.store.connection import Store
from gpuqueue.store.staging import NewGate, NewJob, Staging
from gpuqueue.text import printable

MOST_WARNINGS = 3
LONG_PROBE_S = 600  # more is likely to be meant as Slurm's -t


def working_directory() -> str:
    """As the shell spells it: a link such as /home/x is more often the same on every node than its target."""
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

    def __init__(self, plan: Plan, terms: Terms, env: Mapping[str, str], name: str, pool: str = "") -> None:
        self.plan, self.env, self.name, self.notify, self.pool = plan, portable(env), name, terms.notify, pool
        self.user = config.user_name()
        usual, given = terms.usual, terms.given
        plain = Options(**usual | given)
        self.options = [
            Options(**{**usual, **step.hints, **given, **step.options}) if step.hints or step.options else plain
            for step in plan.steps
        ]
        self.names = [self._name(index) for index in range(len(plan.steps))]
        self.notes = list(plan.notes)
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
        """The jobs as they would be queued, numbered from 1."""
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
                mem_mib=options.mem if options.gpus else None,
                mem_source="declared" if options.mem and options.gpus else None,
            )
            for index, (step, options) in enumerate(zip(self.plan.steps, self.options, strict=True))
        ]

    def publish(self, store: Store) -> Receipt:
        steps, roster = self.plan.steps, nodes.read(store)
        outside = {
            after: selection.existing(store, selection.resolve(store, after).spans)
            for after in {options.after for options in self.options if options.after}
        }
        if not self.pool and any(node.user is None for node in roster.nodes) and seal.make_key():
            self.notes.append("this lab has a multi-user worker, so your key was made; see `gpuqueue key`")
        key = seal.own_key()
        kinds = list(self._kinds())
        again = {kind.name for kind, options in zip(kinds, self.options, strict=True) if options.remeasure}
        queues.forget_estimates(store, again)
        details = {
            "name": printable(self.name),
            "pool": self.pool,
            "notify": int(bool(self.notify)),  # the address itself is in the sealed context
            "cwd": steps[0].cwd,
            "code_version": code_version(steps[0].cwd),
            "expected_s": _expected_s(store, [kind.name for kind in kinds]),
        }
        staging = Staging(store, self.user, len(steps), len(self.plan.gates) + len(outside), details)
        gates = [NewGate([staging.ids[i] for i in g.members], g.reason, g.needs_success) for g in self.plan.gates]
        outside_gates = {after: len(gates) + number for number, after in enumerate(outside)}
        gates += [NewGate(members, "--after", True) for members in outside.values()]
        envelopes = Envelopes(self.user, staging.token, key)
        context = envelopes.pack_context(Context(self.env, _umask(), self.notify))
        # All that is read from Redis comes first: once the batch is published, nothing may keep its ids from the user.
        jobs = list(self._jobs(staging, envelopes, kinds, outside_gates))
        self.notes += health.warnings(store) + _lasting_obstacles(roster, jobs)
        staging.publish(context, gates, jobs)
        return Receipt(staging.batch, staging.ids, self.notes)

    def _kinds(self) -> Iterator[Kind]:
        namer = Kinds(self.user, self.env)
        for step, options in zip(self.plan.steps, self.options, strict=True):
            if not options.gpus:
                namer.note_file_step(step.command)
            measured = options.gpus and options.probe != "off"
            yield namer.of(step.command, step.cwd, step.prelude, step.env) if measured else Kind("")

    def _jobs(
        self,
        staging: Staging,
        envelopes: Envelopes,
        kinds: Sequence[Kind],
        outside_gates: Mapping[tuple[range, ...], int],
    ) -> Iterator[NewJob]:
        outputs = [self._output(index) for index in range(len(kinds))]
        shared = {output for output, count in Counter(outputs).items() if output and count > 1}
        if shared:
            self.notes.append("several jobs append to one --output file; put {id} in it to give each its own")
        used: dict[tuple[int, str, str, bool], Queue] = {}
        rows = zip(staging.ids, self.plan.steps, self.options, kinds, self.names, outputs, strict=True)
        for job_id, step, options, kind, name, output in rows:
            whole = options.mem is None and (options.probe == "off" or takes_whole_gpu(step.command))
            key = (id(options), step.cwd, kind.name if options.mem is None else "", whole)
            if key not in used:
                used[key] = Queue(staging.batch, self._request(options, whole), step.cwd, key[2], bool(envelopes.key))
            spec = Spec(
                command=step.command,
                cwd=step.cwd,
                name=name,
                kind=kind.name,
                configs=kind.configs,
                output=options.output,
                shares_output=output in shared,
                time_limit_s=options.time_limit,
                retries=options.retries,
                restart=options.restart,
                probe=options.probe,
                probe_s=options.probe_time,
            )
            gates = (*step.after, outside_gates[options.after]) if options.after else step.after
            yield NewJob(
                job_id, name, used[key], gates, envelopes.pack_job(job_id, spec, Private(step.prelude, step.env))
            )

    def _output(self, index: int) -> str:
        pattern = self.options[index].output
        path = pattern and pattern.format(id=index, name=self.names[index], attempt=1)
        return path and os.path.join(self.plan.steps[index].cwd, path)

    def _request(self, options: Options, whole: bool) -> Request:
        anywhere = Request(
            self.user, 0, nodes=options.node, priority=options.priority, stagger_s=options.stagger, pool=self.pool
        )
        if not options.gpus:
            return anywhere
        return replace(
            anywhere,
            gpus=options.gpus,
            mem_mib=options.mem,
            whole=whole or options.exclusive,
            jobs_per_gpu=options.jobs_per_gpu,
            devices=options.devices,
            gpu_type=options.gpu_type,
        )


def _expected_s(store: Store, kinds: Sequence[str]) -> float | None:
    """A job's mean time, if history knows most of them."""
    known = queues.estimates(store, set(kinds) - {""})
    times = [seconds for kind in kinds if kind in known and (seconds := known[kind].seconds)]
    return fmean(times) if 2 * len(times) > len(kinds) else None


def _lasting_obstacles(roster: nodes.Roster, jobs: Sequence[NewJob]) -> list[str]:
    reasons = Reasons(Snapshot(roster.nodes, now=roster.now))
    found = (reasons.lasting(Waiting(queue)) for queue in {job.queue.request: job.queue for job in jobs}.values())
    return [f"cannot start for now: {text}" for text in dict.fromkeys(found) if text][:MOST_WARNINGS]
