"""Reads jobs, batches and nodes. It changes nothing."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import chain, islice
from typing import Any, NamedTuple

from gpuqueue.client import select
from gpuqueue.client.select import Filter, Id, JobFinder
from gpuqueue.client.shown_nodes import shown_nodes
from gpuqueue.errors import InputError
from gpuqueue.model.descriptions import why_held
from gpuqueue.model.jobs import Attempt, Batch, Cluster, Job, Queue, Sample
from gpuqueue.model.nodes import Node
from gpuqueue.model.options import Options
from gpuqueue.model.states import STATES, STORED_STATES, JobState, stored_states
from gpuqueue.model.stops import StopReason
from gpuqueue.model.units import format_duration, format_jobs, plural
from gpuqueue.scheduling import services
from gpuqueue.scheduling.forecast import MAX_WORK, MAX_WORK_FOR_ONE_JOB, Forecast, forecast
from gpuqueue.scheduling.reasons import Reasons
from gpuqueue.scheduling.room import Room, room_for
from gpuqueue.scheduling.run_times import RunTimes
from gpuqueue.scheduling.snapshot import Snapshot, Waiting
from gpuqueue.store import batches, jobs, keys, labels, nodes, queues
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import GateState, Record

MAX_AFTER_SHOWN = 100  # of the jobs that a listed job waits for
MAX_BATCHES_SHOWN = 20


def one(store: Store, job: Id) -> Job:
    """Return one job, with its files and all the jobs that it waits for. An unknown one is an error."""
    record = select.one_job(store, job)
    if not (found := View(store, MAX_WORK_FOR_ONE_JOB).describe([record], max_after=None)):
        raise _just_deleted(record)
    return with_files(store, found)[0]


def queues_of(store: Store, records: Sequence[Record]) -> dict[str, Queue]:
    """Return the jobs' queues, by name. It is an error if `clean` has deleted one of the jobs since it was read."""
    found = queues.by_name(store, {record.queue_name for record in records})
    for record in records:
        if record.queue_name not in found:
            raise _just_deleted(record)
    return {name: waiting.queue for name, waiting in found.items()}


def _just_deleted(record: Record) -> InputError:
    return InputError(f"there is no job {record.id} any more: it has just been cleaned.\nSee `gpuqueue ls --all`.")


def with_files(store: Store, found: Sequence[Job]) -> list[Job]:
    """Return the jobs with their `outputs` and `undone`."""
    from gpuqueue.client import files

    return files.with_files(store, found)


def read(store: Store, ids: Sequence[int]) -> list[Job]:
    """Return those of the jobs that exist."""
    return View(store).read(ids)


def in_spans(store: Store, spans: Sequence[range], states: Sequence[str] = STATES) -> list[Job]:
    """Return the jobs that are in one of these states. The spans must be sorted, and must not overlap.

    It scans once from the first id to the last, so many short spans cost no more round trips than one.
    """
    starts = [span.start for span in spans]
    found = jobs.scan(store, stored_states(states), range(starts[0], spans[-1].stop))
    ids = [job_id for job_id, _ in found if job_id in spans[bisect_right(starts, job_id) - 1]]
    return [job for job in read(store, ids) if job.state in states]


def count(store: Store, spans: Sequence[range]) -> dict[str, int]:
    """Return how many of these jobs are in each stored state. Those on silent nodes count as running."""
    return jobs.count(store, spans)


def attempts(store: Store, job: Id) -> list[Attempt]:
    """Return a job's ended attempts, oldest first."""
    return jobs.attempts(store, select.one_job(store, job).id)


def samples(store: Store, job: Job) -> Sequence[Sample]:
    """Return the memory samples of the job's latest attempt, which may still run."""
    return jobs.samples_by_attempt(store, job.id).get(job.attempts, ())


def options(store: Store, job_id: int) -> Options:
    """Return the options that `submit`, `update` and `retry` have given a job."""
    return next((job.options() for job in read_stored(store, [job_id])), Options())


def has_attempt(store: Store, job_id: int, attempt_key: str) -> bool:
    """Return whether the job's latest attempt has this key."""
    return any(record.run == attempt_key for record in jobs.read(store, [job_id]))


def read_batches(store: Store, numbers: Sequence[int]) -> list[Batch]:
    """Return those of the batches that exist."""
    return batches.read(store, numbers)


def batches_at_ends(store: Store, spans: Sequence[range]) -> list[Batch]:
    """Return the batches of each span's first and last job."""
    ends = jobs.read(store, [job_id for span in spans for job_id in (span[0], span[-1])])
    return batches.read(store, sorted({record.batch for record in ends}))


class StoredJob(NamedTuple):
    """A job as it is stored, with the ids and the label of its batch."""

    record: Record
    batch_ids: range
    label: str
    options: Callable[[], Options]  # the first call reads those of all the jobs that were read together


def find_stored(store: Store, states: Sequence[str] = STORED_STATES, **filters: Any) -> list[int]:
    """Return the ids of the jobs in these states. The filters are user, since and failure."""
    return [job_id for job_id, _ in jobs.scan(store, stored_states(states), **filters)]


def read_stored(store: Store, ids: Sequence[int]) -> list[StoredJob]:
    """Return those of the jobs that exist. It does not work out why they wait, which is most of the cost of `read`."""
    records = jobs.read(store, ids)
    labelled = labels.read(store, {record.batch for record in records})
    read_queues = cache(lambda: queues.by_name(store, {record.queue_name for record in records}))

    def options_of_job(record: Record) -> Options:
        from gpuqueue.memory.kinds import takes_whole_gpu
        from gpuqueue.model.stored_options import options_of

        if not (waiting := read_queues().get(record.queue_name)):
            return Options()
        return options_of(record.spec, waiting.queue.request, takes_whole_gpu(record.spec.command))

    return [
        StoredJob(record, *labelled[record.batch], partial(options_of_job, record))
        for record in records
        if record.batch in labelled
    ]


class View:
    """The cluster as users see it. It reads the nodes once, when it is made, so that its answers fit together."""

    def __init__(self, store: Store, forecast_work: int = MAX_WORK) -> None:
        self._store, self._forecast_work = store, forecast_work
        self.roster = nodes.read(store)
        self._reason_of_queue: dict[str, str] = {}
        self._reason_of_service: dict[int, str] = {}

    @cached_property
    def _snapshot(self) -> Snapshot:
        return services.assess_all(replace(queues.snapshot(self._store, with_shares=True), nodes=self.roster.nodes))

    @cached_property
    def _run_times(self) -> RunTimes:
        claims = (claim for node in self.roster.nodes for gpu in node.gpus for claim in gpu.claims)
        known = queues.estimates(self._store, {claim.kind for claim in claims} - {""})
        return RunTimes({kind: estimate.seconds for kind, estimate in known.items()}, batches.loads(self._store))

    @cached_property
    def _reasons(self) -> Reasons:
        return Reasons(self._snapshot, self._run_times)

    @cached_property
    def _forecast(self) -> Forecast:
        return forecast(self._snapshot, self._run_times, self._forecast_work)

    @cached_property
    def _shown_nodes(self) -> list[Node]:
        return shown_nodes(self.roster.nodes)

    @cached_property
    def _used_mib(self) -> dict[str, int]:
        """Return the most memory that each attempt uses on any of its GPUs, by the attempt's key."""
        used: dict[str, int] = defaultdict(int)
        for gpu in (gpu for node in self.nodes() if node.state != "offline" for gpu in node.gpus):
            for claim in gpu.claims:
                used[claim.key] = max(used[claim.key], claim.used_mib)
        return dict(used)

    def cluster(self, wanted: Filter, limit: int | None) -> Cluster:
        ids, truncated = self.find(wanted, limit)
        first = select.searched_id(wanted.text)
        listed = self.read(sorted(ids, key=lambda job_id: job_id != first))
        shown = self.batches(batches.still_open(self._store, MAX_BATCHES_SHOWN))
        now, limits = self.roster.now, self.roster.limits
        return Cluster(self.nodes(), self.counts(), listed, truncated, now, shown, limits, searched_id=first)

    def nodes(self) -> list[Node]:
        """Return the nodes by name. Several people's workers on one server are shown as one node."""
        return self._shown_nodes

    def room_for(self, user: str) -> dict[str, Room]:
        """Return what the user's next job could get on each GPU, by the GPU's UUID."""
        return room_for(user, self._snapshot)

    def members(self) -> set[str]:
        """Return the users whom the lab knows: by their key, their jobs or their worker."""
        with_workers = (node.user for node in self.roster.nodes if node.user)
        return {*keys.read(self._store), *self._snapshot.shares, *with_workers}

    def counts(self, spans: Sequence[range] = (jobs.EVERY_ID,)) -> dict[str, int]:
        """Return how many of these jobs are in each state."""
        return self._with_unknown(jobs.count(self._store, spans), spans)

    def _with_unknown(self, stored: Mapping[str, int], spans: Sequence[range]) -> dict[str, int]:
        """Return the counts with the running jobs of silent nodes moved to `unknown`."""
        counts = {state.value: stored.get(state, 0) for state in STATES}
        on_silent_nodes = sum(job_id in span for job_id in self.roster.unknown for span in spans)
        counts[JobState.UNKNOWN] = min(on_silent_nodes, counts[JobState.RUNNING])
        counts[JobState.RUNNING] -= counts[JobState.UNKNOWN]
        return counts

    def batches(self, found: Sequence[Batch]) -> list[Batch]:
        """Return the batches with their jobs on silent nodes counted as unknown, and with their forecasts."""
        counted = [replace(batch, counts=self._with_unknown(batch.counts, [batch.ids])) for batch in found]
        return [
            replace(batch, expected_finish_at=self._forecast.finishes.get(batch.id)) if _has_forecast(batch) else batch
            for batch in counted
        ]

    def page_of_batches(self, first: int, count: int) -> tuple[list[Batch], int]:
        """Return `count` batches from place `first`, and their total. Open ones come first, then the latest to end."""
        found, total = batches.page(self._store, first, count)
        return self.batches(found), total

    def finder(self, wanted: Filter) -> JobFinder:
        """Return what finds the jobs that pass this filter. A bad filter is an error."""

        def explain(ids: Sequence[int]) -> dict[int, str]:
            return {job.id: job.reason for job in self.read(ids, max_after=0)}

        return JobFinder(self._store, self.roster, wanted, explain)

    def find(self, wanted: Filter, limit: int | None) -> tuple[list[int], bool]:
        """Return up to `limit` ids, and whether there are more."""
        finder = self.finder(wanted)
        return ([job_id for job_id, _ in finder.everything()], False) if limit is None else finder.up_to(limit)

    def unknown_jobs(self) -> list[Job]:
        """Return the jobs that were running on nodes that have gone silent."""
        return [job for job in self.read(sorted(self.roster.unknown), max_after=0) if job.state == JobState.UNKNOWN]

    def read(self, ids: Sequence[int], max_after: int | None = MAX_AFTER_SHOWN) -> list[Job]:
        """Return those of the jobs that exist."""
        return self.describe(jobs.read(self._store, ids), max_after)

    def describe(self, records: Sequence[Record], max_after: int | None) -> list[Job]:
        """Turn stored jobs into `Job`s. Each lists at most `max_after` of the jobs that it waits for."""
        waiting = queues.by_name(self._store, {record.queue_name for record in records})
        gates = jobs.gates(self._store, {gate for record in records for gate in record.gates})
        described = [
            self._job(record, waiting[record.queue_name], [gates[g] for g in record.gates if g in gates], max_after)
            for record in records
            if record.queue_name in waiting
        ]
        starts = self._expected_starts(records)
        return [replace(job, expected_start_at=starts[job.id]) if job.id in starts else job for job in described]

    def _expected_starts(self, records: Sequence[Record]) -> dict[int, float]:
        """Return the expected starts of those of the jobs that have one, by id."""
        names = {record.queue_name for record in records if record.state == JobState.QUEUED and not record.blocked}
        times = {name: found for name in names if (found := self._forecast.starts.get(name))}
        if not times:
            return {}
        heads = queues.first_jobs(self._store, {name: len(found) for name, found in times.items()})
        return {job_id: at for name, ids in heads.items() for job_id, at in zip(ids, times[name], strict=False)}

    def _job(self, record: Record, waiting: Waiting, gates: Sequence[GateState], max_after: int | None) -> Job:
        request, state = waiting.queue.request, select.shown_state(self.roster, record.id, record.state)
        mem_mib, mem_source = record.mem_mib, record.mem_source
        if not (has_started := record.has_started):
            need = self._reasons.board.need(waiting)
            mem_mib, mem_source = need.shown_mib, need.source
        placements = record.placements if has_started else ()
        placement = placements[0] if placements else None
        resources: Mapping[str, Any] = placement.resources if placement else request.asked
        latest = record.latest if has_started else None
        members = chain.from_iterable(span for gate in gates for span in gate.members)
        return Job(
            id=record.id,
            batch=record.batch,
            name=record.spec.name,
            user=record.user,
            command=record.spec.command,
            cwd=record.spec.cwd,
            state=state.value,
            reason=self._reason(record, state, waiting, gates),
            failure=record.failure,
            exit_code=record.exit_code if has_started or state == JobState.FAILED else None,
            priority=request.priority,
            after=sorted(set(islice(members, max_after))),
            gpus=request.gpus,
            mem_mib=mem_mib,
            mem_source=mem_source,
            peak_mib=record.peak_mib if has_started else None,
            used_mib=self._used_mib.get(record.run) if state == JobState.RUNNING else None,
            node=placement.node if placement else None,
            host=placement.host if placement else None,
            devices=list(placement.devices) if placement else [],
            attempts=record.attempt,
            submitted_at=record.submitted_at or 0,
            started_at=record.started_at if has_started else None,
            finished_at=record.finished_at,
            forced=record.forced,
            util=latest.util if latest else None,
            pid=latest.pid if latest and record.state == JobState.RUNNING else None,
            port=(placement.port or None) if placement and record.state == JobState.RUNNING else None,
            ready=waiting.users.may_start if waiting.users else None,
            uses=record.spec.uses,
            log_path=f"{latest.log_dir}/0.log" if latest and latest.log_dir and not latest.rank else None,
            nodes=request.ranks,
            places=[{"node": one.node, "devices": list(one.devices)} for one in placements],
            peak_ram_mib=latest.peak_ram_mib if latest else None,
            code=record.code(record.attempt if has_started else 0),
            snapshot=record.spec.snapshot_root or None,
            **resources,
        )

    def _reason(self, record: Record, state: str, waiting: Waiting, gates: Sequence[GateState]) -> str:
        if state == JobState.UNKNOWN:
            node = next(node for node in self.roster.nodes if node.id == self.roster.unknown[record.id])
            fates: dict[StopReason | None, str] = {
                StopReason.CANCEL: "it is cancelled on its return",
                StopReason.PEER: f"it cannot end until that rank has ({record.stop_detail})",
            }
            fate = fates.get(record.stop, "the job may still be running")
            silent = format_duration(self.roster.now - node.seen_at)
            return f"{node.name} has been silent for {silent}; {fate}. If it is dead: `gpuqueue forget {node.name}`"
        if record.stop is StopReason.CANCEL:
            return "being cancelled"
        if record.stop is StopReason.PEER:
            return f"its other ranks are being stopped: {record.stop_detail}"
        if state == JobState.HELD:
            return why_held(record.id, record.batch, record.hold_reason)
        if state == JobState.RUNNING and waiting.users and waiting.users.ended_s is not None:
            return "its users have ended; it stops unless another comes at once"
        if state == JobState.RUNNING and waiting.users and waiting.users.may_start and not waiting.users.some_run:
            return "is ready; waits for its users to start" if waiting.users.exist else "is ready; waits for a user"
        if state != JobState.QUEUED:
            return record.reason
        if record.undo:
            again = f"is to run again, since {record.rerun}; " * (record.rerun_of == record.attempt)
            return f"{again}waits until a worker has set its last attempt's files aside"
        if record.blocked and (gate := next((gate for gate in gates if gate.open), None)):
            size = sum(map(len, gate.members))
            some = f"{gate.open:,} of {plural(size, 'job')}"
            which = format_jobs(list(chain(*gate.members))) if size <= 3 else some
            return f"waits for {which} ({gate.reason})"
        if record.blocked and record.spec.uses:
            return self._why_service_is_not_ready(record.spec.uses)
        if waiting.queue.request.pool == queues.DAMAGED:
            return "its record in Redis is damaged; cancel it and submit it again"
        if self.roster.awaited:
            return f"Redis has restarted; waits for {plural(self.roster.awaited, 'worker')} to report what runs"
        if record.queue_name not in self._reason_of_queue:
            self._reason_of_queue[record.queue_name] = self._reasons.why(services.assess(waiting, self._snapshot))
        return self._reason_of_queue[record.queue_name]

    def _why_service_is_not_ready(self, service_id: int) -> str:
        if service_id not in self._reason_of_service:
            found = [record for record in jobs.read(self._store, [service_id]) if not record.spec.uses]
            about = "".join(f" ({job.state}: {job.reason or 'starting'})" for job in self.describe(found, max_after=0))
            self._reason_of_service[service_id] = f"waits for service {service_id}{about}"
        return self._reason_of_service[service_id]


def _has_forecast(batch: Batch) -> bool:
    """Return whether the batch is open, and its end depends only on jobs that are queued or known to run."""
    return not (batch.finished_at or batch.counts[JobState.UNKNOWN] or batch.counts[JobState.HELD])
