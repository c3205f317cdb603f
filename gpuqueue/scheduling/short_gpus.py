"""Keeps some GPUs for short jobs, and decides which jobs may use them.

They are no fixed cards. A GPU is *spare* while no ordinary job holds it, and a job starts as an ordinary one only if it
leaves enough spare ones. So a fault, a drain or a job that cannot be stopped only moves them to the next GPUs that come
free.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from itertools import islice
from typing import NamedTuple

from gpuqueue.model.gpus import Claim, Gpu
from gpuqueue.model.nodes import Node
from gpuqueue.scheduling import backfill, fit
from gpuqueue.scheduling.need import STARVATION_S, Need
from gpuqueue.scheduling.snapshot import Snapshot

MAX_OUTLASTED = 3  # once this many jobs of a kind wait after a trial, no more are tried, whatever their batch
MAX_WITNESSES = 16  # beyond the number of short GPUs


class Length(Enum):
    """What is known of a job's run time, against the short time."""

    SHORT = auto()
    UNKNOWN = auto()  # it may be tried
    LONG = auto()  # or it is unknown, and the job may not be tried


class Witnesses(NamedTuple):
    """The spare GPUs that an ordinary start leaves. Redis checks that other workers have not just taken them."""

    seen_at: dict[str, float]  # by UUID, the time of the advert that showed the GPU to be spare
    wanted: int  # how many of them must still be


NO_WITNESSES = Witnesses({}, 0)  # for a job that need leave no GPU spare


class ShortGpus:
    """The rules for the short GPUs, in one snapshot. The methods take the nodes as they are by then."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.count, self.time_s, self._now = snapshot.limits.short_gpus, snapshot.limits.short_time_s, snapshot.now
        self._proved_long: set[tuple[int | None, str]] = set()  # batches, each with a kind
        self._outlasted: Counter[str] = Counter()  # waiting jobs, by kind
        if self.count:
            self._gather_proof(snapshot)

    def _gather_proof(self, snapshot: Snapshot) -> None:
        gpus = (gpu for node in (*snapshot.nodes, *snapshot.other_nodes) for gpu in node.gpus)
        old = (claim for gpu in gpus for claim in gpu.claims if self._now - claim.since > self.time_s)
        self._proved_long = {(claim.batch, claim.kind) for claim in old}
        for waiting in snapshot.waiting:
            if waiting.queue.request.outlasted:
                self._proved_long.add((waiting.queue.batch, waiting.queue.kind))
                self._outlasted[waiting.queue.kind] += waiting.count

    def length_of(self, need: Need) -> Length:
        waiting, queue = need.waiting, need.waiting.queue
        if need.request.ranks > 1:
            return Length.LONG
        if (waiting.time_limit_s or math.inf) <= self.time_s:
            return Length.SHORT
        if waiting.gave_way or (queue.batch, queue.kind) in self._proved_long or need.request.outlasted:
            return Length.LONG
        if queue.time_limit_s and not waiting.restarts_cleanly:
            return Length.LONG  # its history may be that of a quick test, and nothing could then take the GPU back
        if (waiting.expected_s or math.inf) <= self.time_s:
            return Length.SHORT
        # A lone job is tried whatever its kind's history, since it may be a quick test of a long training.
        is_long_sweep = waiting.expected_s is not None and waiting.count > 1
        has_long_kin = bool(queue.kind) and self._outlasted[queue.kind] >= MAX_OUTLASTED
        may_be_tried = waiting.restarts_cleanly and not (queue.time_limit_s or is_long_sweep or has_long_kin)
        return Length.UNKNOWN if may_be_tried else Length.LONG

    def kept_from(self, need: Need, nodes: Sequence[Node], reserved: Collection[str]) -> frozenset[str]:
        """Return the UUIDs of the GPUs that the job may not take as an ordinary job.

        `reserved` are those that wait for another job. Nothing is kept from a job that could not run without it.
        """
        nodes = _serving(need.request.user, need.request.pool, nodes)
        gpus = _usable(nodes, reserved)
        spare = [gpu for gpu in gpus if _is_spare(gpu)]
        unclaimed = {gpu.uuid for gpu in spare if not any(_goes_before(claim, need) for claim in gpu.claims)}
        if len(unclaimed) - need.width >= self.count:
            return frozenset()
        has_choice = len(unclaimed) > self.count
        kept = _least_useful_first(need, nodes, unclaimed)[: self.count] if has_choice else list(unclaimed)
        kept += [gpu.uuid for gpu in spare if gpu.uuid not in unclaimed][: self.count - len(kept)]
        if len(spare) < self.count:
            held = sorted((gpu for gpu in gpus if not _is_spare(gpu)), key=self._emptied_key)
            kept += [gpu.uuid for gpu in held[: self.count - len(spare)]]
        return frozenset(kept if self.could_run_without(need, nodes, kept) else ())

    def could_run_without(self, need: Need, nodes: Sequence[Node], uuids: Collection[str]) -> bool:
        """Return whether the job could start on other GPUs than these, once the queue's jobs there had ended."""
        wanted, names = need.request.gpus, set()
        for node in _serving(need.request.user, need.request.pool, nodes):
            others = _suitable(need, node, (gpu for gpu in node.gpus if gpu.uuid not in uuids))
            within_reach = (gpu for gpu in others if not self._is_shut_out(need, node, gpu))
            if len(list(islice(within_reach, wanted))) == wanted:
                names.add(node.name)
            if len(names) == need.request.ranks:
                return True
        return False

    def _is_shut_out(self, need: Need, node: Node, gpu: Gpu) -> bool:
        """Return whether use by hand keeps the job off the GPU, however long it waits."""
        if not _is_used_by_hand(gpu):
            return False
        starving = replace(need, waiting=replace(need.waiting, waited_s=STARVATION_S))
        return not backfill.fits_once_jobs_end(starving, node, gpu, self._now)

    def _emptied_key(self, gpu: Gpu) -> tuple[bool, float, int, str]:
        """Return a sort key that is lower for a GPU that should be spare sooner. It only falls while nothing joins."""
        claims = [claim for claim in gpu.claims if not claim.short_s]
        last_end = max((claim.end_after(self._now) for claim in claims), default=0)
        return _is_used_by_hand(gpu), last_end, len(claims), gpu.uuid

    def witnesses(
        self, user: str, pool: str, nodes: Sequence[Node], taken: Collection[str], reserved: Collection[str] = ()
    ) -> Witnesses:
        """Return the spare GPUs that are left once an ordinary job of this user has `taken` those."""
        seen_at = {
            gpu.uuid: node.seen_at or self._now  # the deciding worker's own node is as it is now
            for node in _serving(user, pool, nodes)
            for gpu in _usable([node], {*taken, *reserved})
            if _is_spare(gpu)
        }
        some = dict(list(seen_at.items())[-self.count - MAX_WITNESSES :])  # the last nodes fill last
        return Witnesses(some, min(self.count, len(some)))


def _serving(user: str, pool: str, nodes: Sequence[Node]) -> list[Node]:
    """Return the nodes that take the user's jobs now. A `gpuqueue run` keeps no GPU for short jobs."""
    if pool:
        return []
    return [node for node in nodes if node.state == "up" and not (node.pool or node.problem) and node.serves(user)]


def _usable(nodes: Sequence[Node], reserved: Collection[str]) -> list[Gpu]:
    gpus = {gpu.uuid: gpu for node in nodes for gpu in node.gpus}  # several workers may offer one GPU
    return [gpu for uuid, gpu in gpus.items() if gpu.state == "ok" and uuid not in reserved]


def _is_spare(gpu: Gpu) -> bool:
    return not gpu.outsiders and all(claim.short_s for claim in gpu.claims)


def _is_used_by_hand(gpu: Gpu) -> bool:
    """Return whether an outside process or a `gpuqueue pick` has the GPU. These may stay for weeks."""
    return gpu.outsiders or any(claim.batch is None for claim in gpu.claims)


def _goes_before(claim: Claim, need: Need) -> bool:
    """Return whether a job on trial is ahead of this one in their user's line, and so is owed the next ordinary GPU."""
    is_earlier = claim.user == need.request.user and (claim.job or math.inf) < need.waiting.head
    return claim.is_on_trial and is_earlier and need.request.priority <= 0


def _suitable(need: Need, node: Node, gpus: Iterable[Gpu]) -> Iterator[Gpu]:
    """Yield those of the node's `gpus` that the job could have once they were empty."""
    is_closed = fit.node_closed(need.waiting.queue, node) or fit.node_drains_soon(need, node)
    if not (is_closed or fit.node_mismatch(need.request, node)):
        yield from (gpu for gpu in gpus if not fit.gpu_mismatch(need, gpu))


def _least_useful_first(need: Need, nodes: Sequence[Node], uuids: Collection[str]) -> list[str]:
    """Sort these GPUs so that, without the first ones, as many nodes as possible still have enough for the job."""
    use: dict[str, tuple[int, int, str]] = dict.fromkeys(uuids, (0, 0, ""))
    for node in nodes:
        gpus = list(_suitable(need, node, (gpu for gpu in node.gpus if gpu.uuid in uuids)))
        models = Counter(gpu.name for gpu in gpus)
        gpus.sort(key=lambda gpu: (-models[gpu.name], gpu.name))
        needed = need.request.gpus if len(gpus) >= need.request.gpus else 0
        for position, gpu in enumerate(gpus):
            use[gpu.uuid] = (2 if position < needed else 1, len(gpus), node.name)
    return sorted(use, key=lambda uuid: (use[uuid], uuid))
