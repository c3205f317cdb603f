"""Stands in for Redis: it holds the queues, the users' shares and the kinds' estimates."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from gpuqueue.memory.estimates import Estimate
from gpuqueue.memory.relatives import Program, with_relative
from gpuqueue.model.jobs import Queue
from gpuqueue.model.nodes import Node
from gpuqueue.model.rules import Limits
from gpuqueue.scheduling.short_gpus import MAX_OUTLASTED
from gpuqueue.scheduling.snapshot import UNKNOWN, KeptRoom, Share, Snapshot, Waiting
from gpuqueue.scheduling.wide_jobs import CROWD_BATCHES, MAX_BATCHES


@dataclass
class _Line:
    """The jobs that wait in one queue."""

    queue: Queue
    since: float
    ids: list[int] = field(default_factory=list)
    kept: KeptRoom | None = None


class Backlog:
    def __init__(self, limits: Limits, restarts_cleanly: bool) -> None:
        self._limits, self._restarts_cleanly = limits, restarts_cleanly
        self.estimates: dict[str, Estimate] = {}
        self._programs: dict[str, Program] = defaultdict(Program)
        self._lines: dict[Queue, _Line] = {}
        self._shares: dict[str, Share] = defaultdict(Share)
        self._gave_way: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._lines)

    def add(self, queue: Queue, job_id: int, now: float, gave_way: bool = False) -> None:
        bisect.insort(self._lines.setdefault(queue, _Line(queue, now)).ids, job_id)
        if gave_way:
            self._gave_way.add(job_id)

    def claim(self, queue: Queue, uuids: Sequence[str], now: float) -> int:
        """Take the first job of a queue, and count it for its user on these GPUs."""
        line, user = self._lines[queue], queue.request.user
        job_id, line.since, line.kept = line.ids.pop(0), now, None
        if not line.ids:
            del self._lines[queue]
        self._gave_way.discard(job_id)
        self._shares[user] = Share(Counter(self._shares[user].jobs_on) + Counter(uuids), now)
        return job_id

    def release(self, user: str, uuids: Sequence[str]) -> None:
        share = self._shares[user]
        self._shares[user] = Share(Counter(share.jobs_on) - Counter(uuids), share.served_at)

    def keep(self, queue: Queue, room: KeptRoom) -> None:
        self._lines[queue].kept = room

    def learn(self, queue: Queue, change: Callable[[Estimate], Estimate]) -> Estimate:
        self.estimates[queue.kind] = estimate = change(self.estimates.get(queue.kind, UNKNOWN))
        if signature := queue.signature:
            self._programs[signature.program] = with_relative(self._programs[signature.program], signature, estimate)
        return estimate

    def snapshot(self, nodes: Sequence[Node], now: float) -> Snapshot:
        """Return what a worker would read, less the queues that could not start before a like one ahead of them.

        That spares most of a long backlog's cost, but only the first start of a decision can be relied on. Queues
        that the scheduler counts are kept, as far as it counts them.
        """
        running = {claim.kind for node in nodes for gpu in node.gpus for claim in gpu.claims}
        waiting = []
        oldest: dict[object, float] = {}
        narrow: dict[str, set[int]] = defaultdict(set)  # the batches of one-GPU jobs, by user
        outlasted: Counter[str] = Counter()
        for line in sorted(self._lines.values(), key=lambda line: line.queue.batch):
            queue = line.queue
            kind = queue.kind if queue.signature or queue.kind in running or queue.kind in self.estimates else ""
            likeness = (queue.request, kind, line.kept, line.ids[0] in self._gave_way)
            request = queue.request
            has_few = len(narrow[request.user]) < CROWD_BATCHES or sum(map(len, narrow.values())) < MAX_BATCHES
            is_counted = (request.gpus == 1 and has_few) or (request.outlasted and outlasted[kind] < MAX_OUTLASTED)
            if likeness not in oldest or line.since < oldest[likeness] or is_counted:
                oldest[likeness] = min(line.since, oldest.get(likeness, line.since))
                narrow[request.user] |= {queue.batch} if request.gpus == 1 else set()
                outlasted[kind] += request.outlasted
                waiting.append(self._waiting(line, now))
        return Snapshot(nodes, waiting, dict(self._shares), self._limits, now)

    def _waiting(self, line: _Line, now: float) -> Waiting:
        queue, head = line.queue, line.ids[0]
        kept = line.kept if line.kept and line.kept.until > now else None
        estimate = self.estimates.get(queue.kind, UNKNOWN)
        found = Waiting(
            queue,
            len(line.ids),
            head,
            now - line.since,
            estimate,
            kept=kept,
            gave_way=head in self._gave_way,
            restarts_cleanly=self._restarts_cleanly,
        )
        return found.informed_by(self._programs[queue.signature.program]) if queue.signature else found
