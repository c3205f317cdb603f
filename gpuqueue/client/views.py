"""Stored records, turned into what people see."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from heapq import merge
from itertools import chain, islice

from gpuqueue.client.selection import one_batch
from gpuqueue.errors import InputError
from gpuqueue.hardware import Node
from gpuqueue.model import ENDED_STATES, STATES, Batch, Cluster, Job
from gpuqueue.scheduling.reasons import Reasons
from gpuqueue.scheduling.snapshot import Waiting
from gpuqueue.store import batches, jobs, nodes, queues
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import GateState, Record
from gpuqueue.units import format_duration, format_ids, plural

MOST_AFTER_SHOWN = 100
MOST_BATCHES_SHOWN = 20
GROUPS = (("running", "unknown"), ("queued", "held"), ENDED_STATES)
NODE_STATES = ("up", "draining", "offline")


@dataclass(frozen=True)
class Filter:
    states: Sequence[str] = ()
    user: str | None = None
    batch: int | None = None
    node: str | None = None
    text: str | None = None


class View:
    """One look at the cluster."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.roster = nodes.read(store)
        self._said: dict[str, str] = {}

    @cached_property
    def _reasons(self) -> Reasons:
        return Reasons(replace(queues.snapshot(self.store), nodes=self.roster.nodes))

    @cached_property
    def _used_mib(self) -> dict[str, int]:
        """By run: the most on any of its GPUs."""
        used: dict[str, int] = defaultdict(int)
        for claim in (c for node in self.roster.nodes if node.state != "offline" for g in node.gpus for c in g.claims):
            used[claim.key] = max(used[claim.key], claim.used_mib)
        return dict(used)

    def cluster(self, wanted: Filter, limit: int | None) -> Cluster:
        ids, truncated = self.find(wanted, limit)
        listed = self.describe(jobs.read(self.store, ids))
        shown = self.batches(batches.still_open(self.store, MOST_BATCHES_SHOWN))
        return Cluster(self.nodes(), self.counts([jobs.EVERY_ID]), listed, truncated, self.roster.now, shown)

    def nodes(self) -> list[Node]:
        """Several people's workers on one server are one node."""
        by_name: dict[str, list[Node]] = defaultdict(list)
        for node in sorted(self.roster.nodes, key=lambda node: (NODE_STATES.index(node.state), -node.seen_at)):
            by_name[node.name].append(node)
        merged = []
        for _, (best, *others) in sorted(by_name.items()):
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

    def counts(self, spans: Sequence[range]) -> dict[str, int]:
        return self._with_unknown(jobs.count(self.store, spans), spans)

    def batches(self, found: Sequence[Batch]) -> list[Batch]:
        return [replace(batch, counts=self._with_unknown(batch.counts, [batch.ids])) for batch in found]

    def find(self, wanted: Filter, limit: int | None) -> tuple[list[int], bool]:
        """A cut list keeps what runs, the front of the queue and the latest to end."""
        if unknown := set(wanted.states) - set(STATES):
            raise InputError(f"{min(unknown)!r} is not a state.\nChoose from {', '.join(STATES)}.")
        span = jobs.EVERY_ID if wanted.batch is None else one_batch(self.store, wanted.batch).ids
        most = None if limit is None else limit + 1
        groups = []
        for group in GROUPS:
            newest = group == ENDED_STATES
            streams = [self._ids(s, span, newest, most, wanted) for s in group if s in (wanted.states or STATES)]
            groups.append(list(islice(merge(*streams, reverse=newest), most)))
        if limit is None or sum(map(len, groups)) <= limit:
            return sorted(set(chain(*groups))), False
        least = limit // 5
        order = chain(*(group[:least] for group in groups), *(group[least:] for group in groups))
        return sorted(set(islice(order, limit))), True

    def _ids(self, state: str, span: range, newest: bool, most: int | None, wanted: Filter) -> Iterator[int]:
        stored = "running" if state == "unknown" else state
        filters = {"user": wanted.user, "node": wanted.node, "text": wanted.text or None}
        ids = jobs.find(self.store, stored, span, newest, most or jobs.SCAN_STEP, **filters)
        return (n for n in ids if stored != "running" or (n in self.roster.unknown) == (state == "unknown"))

    def describe(self, records: Sequence[Record], most_after: int | None = MOST_AFTER_SHOWN) -> list[Job]:
        waiting = queues.by_name(self.store, {record.queue_name for record in records})
        gates = jobs.gates(self.store, {gate for record in records for gate in record.gates})
        return [
            self._job(record, waiting[record.queue_name], [gates[g] for g in record.gates if g in gates], most_after)
            for record in records
            if record.queue_name in waiting
        ]

    def _job(self, record: Record, waiting: Waiting, gates: Sequence[GateState], most_after: int | None) -> Job:
        request, state = waiting.queue.request, record.state
        mem_mib, mem_source, waits = record.mem_mib, record.mem_source, state in ("queued", "held")
        if waits or not record.attempt:
            need = self._reasons.board.need(waiting)
            mem_mib, mem_source = need.mib, need.source
        if state == "running" and record.id in self.roster.unknown:
            state = "unknown"
        placement = None if waits or not record.placements else record.placements[0]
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
        )

    def _reason(self, record: Record, state: str, waiting: Waiting, gates: Sequence[GateState]) -> str:
        if state == "unknown":
            node = next(node for node in self.roster.nodes if node.id == self.roster.unknown[record.id])
            fate = "it is cancelled on its return" if record.cancel else "the job may still be running"
            silent = format_duration(self.roster.now - node.seen_at)
            return f"{node.name} has been silent for {silent}; {fate}. If it is dead: `gpuqueue forget {node.name}`"
        if state == "running" and record.cancel:
            return "being cancelled"
        if state == "held":
            return f"held; `gpuqueue release {record.id}` lets it start"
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
