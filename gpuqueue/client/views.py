"""Turns stored records into the jobs, batches and nodes that people see."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice

from gpuqueue.client.forecasts import Forecaster
from gpuqueue.client.listing import Filter, JobFinder
from gpuqueue.client.rules import unkept
from gpuqueue.model.jobs import STATES, Batch, Cluster, Job
from gpuqueue.model.nodes import Node
from gpuqueue.model.units import format_duration, format_ids, plural
from gpuqueue.scheduling.reasons import Reasons
from gpuqueue.scheduling.snapshot import Waiting
from gpuqueue.store import batches, jobs, nodes, queues
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import GateState, Record

MOST_AFTER_SHOWN = 100
MOST_BATCHES_SHOWN = 20
NODE_STATES = ("up", "draining", "offline")


def _naturally(name: str) -> list[int | str]:
    """Return a key that sorts gpu2 before gpu10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]


class View:
    """Describes jobs, batches and nodes as people see them. It reads the nodes once, when it is made."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.roster = nodes.read(store)
        self._said: dict[str, str] = {}

    @cached_property
    def _reasons(self) -> Reasons:
        return Reasons(replace(queues.snapshot(self._store), nodes=self.roster.nodes))

    @cached_property
    def _forecaster(self) -> Forecaster:
        return Forecaster(self._store, self._reasons.snapshot)

    @cached_property
    def _used_mib(self) -> dict[str, int]:
        """Return the most memory that each attempt uses on any of its GPUs, by the attempt's key."""
        used: dict[str, int] = defaultdict(int)
        for claim in (c for node in self.roster.nodes if node.state != "offline" for g in node.gpus for c in g.claims):
            used[claim.key] = max(used[claim.key], claim.used_mib)
        return dict(used)

    def cluster(self, wanted: Filter, limit: int | None) -> Cluster:
        ids, truncated = self.find(wanted, limit)
        listed = self.describe(jobs.read(self._store, ids))
        shown = self.batches(batches.still_open(self._store, MOST_BATCHES_SHOWN))
        limits, warnings = self.roster.limits, unkept(self.roster.limits, self.roster.nodes)
        return Cluster(self.nodes(), self.counts(), listed, truncated, self.roster.now, shown, limits, warnings)

    def nodes(self) -> list[Node]:
        """Return the nodes by name. Several people's workers on one server are shown as one node."""
        by_name: dict[str, list[Node]] = defaultdict(list)
        for node in sorted(self.roster.nodes, key=lambda node: (NODE_STATES.index(node.state), -node.seen_at)):
            by_name[node.name].append(node)
        merged = []
        for _, (best, *others) in sorted(by_name.items(), key=lambda named: _naturally(named[0])):
            live = [node for node in others if node.state != "offline"]
            gpus = {gpu.uuid: gpu for node in (*live, best) for gpu in node.gpus}
            merged.append(replace(best, gpus=tuple(sorted(gpus.values(), key=lambda gpu: gpu.index))))
        return merged

    def _with_unknown(self, counts: Mapping[str, int], spans: Sequence[range]) -> dict[str, int]:
        unknown = sum(job_id in span for job_id in self.roster.unknown for span in spans)
        unknown = min(unknown, counts["running"])
        return {state: counts.get(state, 0) for state in STATES} | {
            "running": counts["running"] - unknown,
            "unknown": unknown,
        }

    def counts(self, spans: Sequence[range] = (jobs.EVERY_ID,)) -> dict[str, int]:
        return self._with_unknown(jobs.count(self._store, spans), spans)

    def batches(self, found: Sequence[Batch]) -> list[Batch]:
        """Return the batches with their jobs on silent nodes counted as unknown, and with their forecasts."""
        counted = [replace(batch, counts=self._with_unknown(batch.counts, [batch.ids])) for batch in found]
        return [
            batch
            if batch.finished_at or batch.counts["unknown"] or batch.counts["held"]
            else replace(batch, expected_finish_at=self._forecaster.finish_of(batch.id))
            for batch in counted
        ]

    def finder(self, wanted: Filter) -> JobFinder:
        """Return what finds the jobs that pass this filter. A bad filter is an error."""

        def explain(ids: Sequence[int]) -> dict[int, str]:
            return {job.id: job.reason for job in self.describe(jobs.read(self._store, ids), most_after=0)}

        return JobFinder(self._store, self.roster, wanted, explain)

    def find(self, wanted: Filter, limit: int | None) -> tuple[list[int], bool]:
        """Return up to `limit` ids, and whether there are more."""
        finder = self.finder(wanted)
        return ([job_id for job_id, _ in finder.everything()], False) if limit is None else finder.cut(limit)

    def _shown_state(self, job_id: int, stored: str) -> str:
        return "unknown" if stored == "running" and job_id in self.roster.unknown else stored

    def describe(self, records: Sequence[Record], most_after: int | None = MOST_AFTER_SHOWN) -> list[Job]:
        waiting = queues.by_name(self._store, {record.queue_name for record in records})
        gates = jobs.gates(self._store, {gate for record in records for gate in record.gates})
        described = [
            self._job(record, waiting[record.queue_name], [gates[g] for g in record.gates if g in gates], most_after)
            for record in records
            if record.queue_name in waiting
        ]
        starts = self._forecaster.starts_of(records) if any(record.state == "queued" for record in records) else {}
        return [replace(job, expected_start_at=starts[job.id]) if job.id in starts else job for job in described]

    def _job(self, record: Record, waiting: Waiting, gates: Sequence[GateState], most_after: int | None) -> Job:
        request, state = waiting.queue.request, self._shown_state(record.id, record.state)
        mem_mib, mem_source, waits = record.mem_mib, record.mem_source, state in ("queued", "held")
        if waits or not record.attempt:
            need = self._reasons.board.need(waiting)
            mem_mib, mem_source = need.mib, need.source
        placements = () if waits else record.placements
        placement = placements[0] if placements else None
        latest = record.latest
        members = chain.from_iterable(span for gate in gates for span in gate.members)
        return Job(
            id=record.id,
            batch=record.batch,
            name=record.spec.name,
            user=record.user,
            command=record.spec.command,
            cwd=record.spec.cwd,
            state=state,
            reason=self._reason(record, state, waiting, gates),
            failure=record.failure,
            exit_code=None if waits else record.exit_code,
            priority=request.priority,
            after=sorted(set(islice(members, most_after))),
            gpus=request.gpus,
            mem_mib=mem_mib,
            mem_source=mem_source,
            peak_mib=record.peak_mib,
            used_mib=self._used_mib.get(record.run) if state == "running" else None,
            node=placement.node if placement else None,
            host=placement.host if placement else None,
            devices=list(placement.devices) if placement else [],
            attempts=record.attempt,
            submitted_at=record.submitted_at or 0,
            started_at=None if waits else record.started_at,
            finished_at=record.finished_at,
            forced=record.forced,
            util=latest.util if latest else None,
            pid=latest.pid if latest and record.state == "running" else None,
            log_path=f"{latest.log_dir}/0.log" if latest and latest.log_dir and not latest.rank else None,
            nodes=request.ranks,
            places=[{"node": one.node, "devices": list(one.devices)} for one in placements],
            cpus=(placement.cpus if placement else request.cpus or request.wished_cpus) or None,
            ram_mib=(placement.ram_mib if placement else request.ram_mib or request.wished_ram_mib) or None,
            peak_ram_mib=latest.peak_ram_mib if latest else None,
            code=record.code(0 if waits else record.attempt),
            snapshot=record.spec.snapshot_dir or None,
        )

    def _reason(self, record: Record, state: str, waiting: Waiting, gates: Sequence[GateState]) -> str:
        if state == "unknown":
            node = next(node for node in self.roster.nodes if node.id == self.roster.unknown[record.id])
            fate = "it is cancelled on its return" if record.cancel else "the job may still be running"
            fate = f"it cannot end until that rank has ({record.failing})" if record.failing else fate
            silent = format_duration(self.roster.now - node.seen_at)
            return f"{node.name} has been silent for {silent}; {fate}. If it is dead: `gpuqueue forget {node.name}`"
        if state == "running" and record.cancel:
            return "being cancelled"
        if state == "running" and record.failing:
            return f"its other ranks are being stopped: {record.failing}"
        if state == "held":
            why = f": {record.hold_reason}" if record.hold_reason else ""
            return f"held{why}; `gpuqueue release {record.id}` lets it start"
        if state != "queued":
            return record.reason
        if record.blocked and (gate := next((gate for gate in gates if gate.open), None)):
            size = sum(map(len, gate.members))
            some = f"{gate.open:,} of {plural(size, 'job')}"
            which = f"job{'s' * (size > 1)} {format_ids(chain(*gate.members))}" if size <= 3 else some
            return f"waits for {which} ({gate.reason})"
        if waiting.queue.request.pool == queues.DAMAGED:
            return "its record in Redis is damaged; cancel it and submit it again"
        if self.roster.awaited:
            return f"Redis has restarted; waits for {plural(self.roster.awaited, 'worker')} to report what runs"
        if record.queue_name not in self._said:
            self._said[record.queue_name] = self._reasons.why(waiting)
        return self._said[record.queue_name]
