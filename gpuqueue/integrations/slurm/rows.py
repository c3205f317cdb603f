"""Describes jobs as Slurm would, with its ids, states and exit codes."""

import os
import pwd
import re
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, cached_property, partial
from typing import NamedTuple

from gpuqueue import config
from gpuqueue.client import Client, jobs
from gpuqueue.client.jobs import StoredJob
from gpuqueue.client.select import Selection
from gpuqueue.errors import GpuqueueError, InputError
from gpuqueue.integrations.slurm.allocation import Allocation
from gpuqueue.integrations.slurm.notation import expand_names, format_tasks, name_values, read_tasks
from gpuqueue.model.resources import CPUS, RAM
from gpuqueue.model.rules import Limits
from gpuqueue.model.states import ENDED_STATES, OPEN_STATES, STATE_INFO, STATES, JobState, Phase
from gpuqueue.model.stops import StopReason

# A job's Slurm state is that of its own state or, if that is not listed, of its phase.
SLURM_STATES: dict[JobState | Phase, str] = {
    Phase.WAITING: "PENDING",
    Phase.ACTIVE: "RUNNING",
    Phase.ENDED: "FAILED",
    JobState.SUCCEEDED: "COMPLETED",
    JobState.CANCELLED: "CANCELLED",
}
FAILURES = {"time_limit": "TIMEOUT", "node_lost": "NODE_FAIL"}
CODES = {"COMPLETING": "CG", "PENDING": "PD", "RUNNING": "R", "COMPLETED": "CD", "CANCELLED": "CA", "FAILED": "F"}
CODES |= {"TIMEOUT": "TO", "NODE_FAIL": "NF"}
# No job is ever in these, but they may be asked for.
CODES |= {"CONFIGURING": "CF", "SUSPENDED": "S", "PREEMPTED": "PR", "REQUEUED": "RQ", "OUT_OF_MEMORY": "OOM"}
CODES |= {"BOOT_FAIL": "BF", "DEADLINE": "DL", "STOPPED": "ST", "RESIZING": "RS"}
OPEN_SLURM_STATES = ("COMPLETING", "PENDING", "RUNNING")
END_REASONS = {"FAILED": "NonZeroExitCode", "TIMEOUT": "TimeLimit", "NODE_FAIL": "NodeDown"}
JOB_ID = re.compile(r"(\d{1,12})(?:_(\d{1,9}|\[[\d,-]+)(?:%\d+)?\]?)?(?:\.(\w+))?", re.ASCII)

_allocation_in = cache(Allocation.from_label)
_tasks_in = cache(read_tasks)


@cache
def uid_of(user: str) -> str:
    try:
        return str(pwd.getpwnam(user).pw_uid)
    except (KeyError, ValueError):
        return user


def parse_states(words: Sequence[str]) -> set[str]:
    """Return the long names of these states, which may also be given by codes such as PD."""
    names = {code: name for name, code in CODES.items()}
    states = {names.get(word.upper(), word.upper()) for word in words}
    if unknown := states - {"ALL", *CODES}:
        raise InputError(f"Invalid job state specified: {min(unknown)}\nChoose from {', '.join(CODES)}.")
    return set(CODES) if "ALL" in states else states


class ExitCode(NamedTuple):
    """A job's exit status, or the signal that ended it."""

    status: int = 0
    signal: int = 0

    def __str__(self) -> str:
        return f"{self.status}:{self.signal}"


class Row:
    """One job or, with `waiting_tasks`, the tasks of an array that have yet to start."""

    def __init__(self, job: StoredJob, read_limits: Callable[[], Limits]) -> None:
        self._read_limits = read_limits
        self._job, self.record, self.id = job, job.record, job.record.id
        self._slurm_allocation = _allocation_in(job.label)  # None unless it came from these commands
        tasks = _tasks_in(self._slurm_allocation.array) if self._slurm_allocation else []
        self.array_id = job.batch_ids[-1] if tasks else None  # as in Slurm, that of the task that starts last
        self.task = tasks[self.id - job.batch_ids[0]] if tasks else None
        self.waiting_tasks: list[int] = []
        self.array_is_full = False
        self.state = self._state()

    def _state(self) -> str:
        record = self.record
        if record.stop is StopReason.CANCEL:
            return "COMPLETING"
        # The queue cancels such a job, but revives it if the other one is run again. Slurm calls that waiting.
        if (
            record.failure == "dependency"
            and self._slurm_allocation
            and not self._slurm_allocation.kill_on_invalid_dependency
        ):
            return "PENDING"
        own = JobState(record.state)
        state = SLURM_STATES.get(own) or SLURM_STATES[STATE_INFO[own].phase]
        return FAILURES.get(record.failure or "", state) if state == "FAILED" else state

    @property
    def has_runner(self) -> bool:
        """Return whether it came from `sbatch`, `srun` or `salloc`."""
        return self._slurm_allocation is not None

    @cached_property
    def allocation(self) -> Allocation:
        if self._slurm_allocation:
            return self._slurm_allocation
        options = self._job.options()
        nodes, cpus = options.ranks, options.resources[CPUS.key] or 1
        ram_mib = options.resources.get(RAM.key)
        return Allocation(self.record.spec.name, nodes, nodes, cpus, options.gpus, ram_mib, options.gpu_type)

    @property
    def name(self) -> str:
        return self._slurm_allocation.name if self._slurm_allocation else self.record.spec.name

    @property
    def task_text(self) -> str:
        if not self.waiting_tasks:
            return "N/A" if self.task is None else str(self.task)
        limit = self.allocation.array_limit
        return format_tasks(self.waiting_tasks) + (f"%{limit}" if limit else "")

    @property
    def raw_id(self) -> int:
        return self.array_id if self.array_id and self.waiting_tasks else self.id

    @property
    def shown_id(self) -> str:
        if self.task is None:
            return str(self.id)
        return f"{self.array_id}_[{self.task_text}]" if self.waiting_tasks else f"{self.array_id}_{self.task}"

    @property
    def reason(self) -> str:
        if self.state != "PENDING":
            return END_REASONS.get(self.state, "None")
        if self.record.state != JobState.QUEUED:
            return "DependencyNeverSatisfied" if self.record.state in ENDED_STATES else "JobHeldUser"
        if self.record.blocked:
            return "Dependency"
        return "BeginTime" if self.begins_at else "JobArrayTaskLimit" if self.array_is_full else "Resources"

    @property
    def begins_at(self) -> float | None:
        """Return the time of its `--begin`, while that is still to come."""
        return at if (at := self.record.begin_at) and at > time.time() else None

    @property
    def exit_code(self) -> ExitCode:
        if self.state != "FAILED":
            return ExitCode()
        code = self.record.exit_code or 1
        is_signal = 128 < code <= 128 + 64  # shells report a signal as 128 more than its number
        return ExitCode(signal=code - 128) if is_signal else ExitCode(status=code)

    @property
    def nodes(self) -> list[str]:
        return [placement.node for placement in self.record.placements] if self.started_at else []

    @property
    def started_at(self) -> float | None:
        return None if self.state == "PENDING" or self.record.ended_waiting else self.record.started_at

    @property
    def ended_at(self) -> float | None:
        return None if self.state in OPEN_SLURM_STATES else self.record.finished_at

    @property
    def elapsed_s(self) -> float:
        return (self.ended_at or time.time()) - self.started_at if self.started_at else 0

    @property
    def time_limit_s(self) -> float | None:
        """Return the job's own time limit, or else the one that the lab gives such jobs."""
        return self.record.spec.time_limit_s or self._read_limits().default_time_s

    @property
    def restarts(self) -> int:
        return max(0, self.record.attempt - (self.state != "PENDING"))

    @property
    def name_values(self) -> dict[str, object]:
        node = "".join(self.nodes[:1]) or "%N"
        return name_values(self.id, self.array_id, self.task, self.name, self.record.user, node)


def fold_waiting(rows: Iterable[Row]) -> list[Row]:
    """Merge into one row the tasks of an array that have never started and wait for the same reason."""
    folded: list[Row] = []
    first: dict[tuple[int | None, str], Row] = {}
    for row in rows:
        if row.task is not None and row.state == "PENDING" and not row.record.attempt:
            first.setdefault((row.array_id, row.reason), row).waiting_tasks.append(row.task)
            if not row.waiting_tasks:
                continue
        folded.append(row)
    return folded


def matching(rows: Iterable[Row], states: Collection[str], users: Collection[str], asked: Namespace) -> list[Row]:
    """Return the rows that pass the filters of `squeue` or `scancel`. An empty filter lets every row pass."""
    return [
        row
        for row in rows
        if (not states or row.state in states)
        and (not users or row.record.user in users)
        and (not asked.name or row.name in asked.name)
        and (not asked.partition or row.allocation.partition in asked.partition)
        and (not asked.account or row.allocation.account in asked.account)
        and (not asked.nodelist or set(row.nodes) & set(asked.nodelist))
    ]


def check_owner(rows: Iterable[Row]) -> None:
    """Raise unless this user may steer all the jobs."""
    for row in rows:
        if os.getuid() != 0 and row.record.user != config.user_name():
            raise GpuqueueError(f"Access/permission denied: job {row.shown_id} belongs to {row.record.user}.")


def as_seen(rows: Iterable[Row], states: Sequence[str]) -> Selection:
    """Select the jobs for the client, so that it passes over those that have left these states meanwhile."""
    return Selection.as_seen({row.id: states for row in rows})


def lab_limits(client: Client) -> Limits:
    from gpuqueue.client import admin  # a poll of states starts sooner without it

    return admin.limits(client.connection)


class RowFinder:
    """Finds jobs as Slurm's commands name them."""

    def __init__(self, client: Client) -> None:
        self._connection = client.connection
        self._read_limits = cache(partial(lab_limits, client))

    def read(self, ids: Sequence[int]) -> list[Row]:
        rows = [Row(job, self._read_limits) for job in jobs.read_stored(self._connection, ids)]
        running = Counter(row.array_id for row in rows if row.record.state == JobState.RUNNING)
        for row in rows:
            row.array_is_full = bool(row.array_id) and 0 < row.allocation.array_limit <= running[row.array_id]
        return rows

    def open(self, users: Sequence[str] = ()) -> list[Row]:
        """Return the jobs that have not ended, of these users or of all."""
        ids = self._find(users, OPEN_STATES) | self._find(users, [JobState.CANCELLED], failure="dependency")
        return [row for row in self.read(sorted(ids)) if row.state in OPEN_SLURM_STATES]

    def since(self, when: float, users: Sequence[str] = ()) -> list[Row]:
        """Return the jobs that had not ended at that time."""
        ids = self._find(users, STATES, since=when) | self._find(users, [JobState.CANCELLED], failure="dependency")
        return [r for r in self.read(sorted(ids)) if r.ended_at is None or r.ended_at >= when]

    def _find(self, users: Sequence[str], states: Sequence[str], **filters: object) -> set[int]:
        names: Sequence[str | None] = users or (None,)
        return {job_id for user in names for job_id in jobs.find_stored(self._connection, states, user=user, **filters)}

    def named(self, words: Sequence[str]) -> list[Row]:
        """Return the jobs that exist of those named as `7`, `7_3` or `7_[1-3]`. An array's id stands for all of it."""
        wanted = []
        for word in words:
            if not (match := JOB_ID.fullmatch(word)) or match[3]:
                raise InputError(f"Invalid job id {word}")
            tasks = match[2] and {int(task) for task in expand_names(match[2] + "]" * ("[" in match[2]))}
            wanted.append((int(match[1]), tasks))
        heads = {
            job.record.id: job for job in jobs.read_stored(self._connection, sorted({job_id for job_id, _ in wanted}))
        }
        ids: set[int] = set()
        for job_id, tasks in wanted:
            if job_id not in heads:
                continue
            if (head := Row(heads[job_id], self._read_limits)).array_id == job_id:
                indexes = zip(heads[job_id].batch_ids, _tasks_in(head.allocation.array), strict=True)
                ids.update(one for one, task in indexes if not tasks or task in tasks)
            elif not tasks:
                ids.add(job_id)
        return self.read(sorted(ids))
