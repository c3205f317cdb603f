"""Keeping room for a job that lighter ones would otherwise pass, again and again."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpuqueue.hardware import Claim, Gpu, Node
from gpuqueue.scheduling import fit
from gpuqueue.scheduling.need import Need
from gpuqueue.scheduling.ranking import may_mix


@dataclass(frozen=True)
class Drain:
    """GPUs of one node that take only jobs which would not delay `need`."""

    need: Need
    node: Node
    gpus: tuple[Gpu, ...]  # where it is to run
    kept: Mapping[str, Collection[str]]  # by GPU UUID, the keys of the claims in its way
    free_at: float = math.inf  # when they should have ended
    closed: bool = False  # nothing may start that would still run by then, however small
    for_all: bool = True  # or else it binds only its own user

    def binds(self, other: Need) -> bool:
        return other is not self.need and (self.for_all or other.request.user == self.need.request.user)

    def admits(self, gpu: Gpu, claim: Claim) -> bool:
        if claim.ends_at is not None and claim.ends_at <= self.free_at < math.inf:
            return True
        beside = _without(replace(gpu, claims=(*gpu.claims, claim)), self.kept[gpu.uuid])
        return not self.closed and not fit.gpu_full(self.need, self.node, beside, claim.since)


class _Outlook(NamedTuple):
    # The wait only falls while the GPU is kept, so the choice of GPU does not wander.
    wait: tuple[float, int, float]  # until when, for how many jobs, and since when the last of them has run
    gpu: Gpu
    way: Collection[str] = ()


def _without(gpu: Gpu, keys: Collection[str]) -> Gpu:
    free_mib = (gpu.free_mib or 0) + sum(claim.used_mib for claim in gpu.claims if claim.key in keys)
    claims = tuple(claim for claim in gpu.claims if claim.key not in keys)
    return replace(gpu, claims=claims, free_mib=free_mib, busy=gpu.busy and (gpu.outsiders or not keys))


def _outlook(need: Need, node: Node, gpu: Gpu, now: float, batch: int | None) -> _Outlook | None:
    """Which jobs (of `batch`, if given) must end first; None if that would make no room. Picks may stay for weeks."""
    if not fit.gpu_full(need, node, gpu, now):
        return _Outlook((now, 0, 0), gpu)
    jobs = [claim for claim in gpu.claims if claim.batch is not None and batch in (None, claim.batch)]
    # Of jobs with no expected end, the older should end first.
    way = {claim.key: claim for claim in sorted(jobs, key=lambda claim: (claim.ends_at or math.inf, claim.since))}
    if not way or fit.gpu_full(need, node, _without(gpu, way), now):
        return None
    for key in reversed(list(way)):
        if len(way) > 1 and not fit.gpu_full(need, node, _without(gpu, way.keys() - {key}), now):
            del way[key]
    *_, last = way.values()
    return _Outlook((max(now, last.ends_at or math.inf), len(way), last.since), gpu, way.keys())


def _has_jobs(node: Node) -> bool:
    return any(claim.batch is not None for gpu in node.gpus for claim in gpu.claims)


def _outlooks(
    need: Need, nodes: Iterable[Node], now: float, kept: Collection[str] = (), batch: int | None = None
) -> Iterator[tuple[Node, list[_Outlook]]]:
    """For each node and model, its GPUs in the order in which the job would fit on them."""
    for node in nodes:
        obstacle = fit.node_obstacle(need, node)
        if obstacle and not (obstacle == fit.Obstacle.RAM and batch is None and _has_jobs(node)):
            continue
        suitable = [gpu for gpu in node.gpus if not fit.gpu_mismatch(need, gpu)]
        mixed = may_mix(need.request.gpus, suitable)
        by_model: dict[str, list[_Outlook]] = {}
        for gpu in suitable:
            if gpu.uuid not in kept and (outlook := _outlook(need, node, gpu, now, batch)):
                by_model.setdefault("" if mixed else gpu.name, []).append(outlook)
        for alike in by_model.values():
            if len(alike) >= need.request.gpus:
                yield node, sorted(alike, key=lambda outlook: outlook.wait)


def could_start(need: Need, nodes: Iterable[Node], now: float) -> bool:
    """Whether the end of the queue's own jobs would make room anywhere."""
    return any(_outlooks(need, nodes, now))


def for_overdue(
    need: Need, nodes: Iterable[Node], now: float, kept: Collection[str], over_limit: Callable[[Iterable[Gpu]], bool]
) -> list[Drain]:
    """The place where the job would fit soonest, if there is any."""
    count, found = need.request.gpus, []
    for node, outlooks in _outlooks(need, nodes, now, kept):
        for chosen in (outlooks[:count], sorted(outlooks, key=lambda one: over_limit([one.gpu]))[:count]):
            trouble = (over_limit(one.gpu for one in chosen), bool(fit.node_full(need, node)))
            waits = sorted((one.wait for one in chosen), reverse=True)
            found.append(((*trouble, waits, node.name, node.id), node, chosen))
    if not found:
        return []
    (over, short_of_ram, waits, *_), node, chosen = min(found, key=lambda entry: entry[0])
    gpus = tuple(sorted((one.gpu for one in chosen), key=lambda gpu: gpu.index))
    if over:
        return [Drain(need, node, gpus, {})]  # it waits for its user's own jobs, so nothing is kept from anyone else
    if short_of_ram:
        return [Drain(need, node, gpus, {gpu.uuid: () for gpu in node.gpus}, closed=True)]
    # A job that was let in beside an unproven estimate would grow old, and then be in its way.
    return [Drain(need, node, gpus, {one.gpu.uuid: one.way for one in chosen}, waits[0][0], closed=need.provisional)]


def within_batch(need: Need, nodes: Iterable[Node], now: float, kept: Collection[str]) -> list[Drain]:
    """Room for one probe, or for each job of a queue, where just its own batch is in the way."""
    by_node = _outlooks(need, nodes, now, kept, need.waiting.queue.batch)
    found = [(outlook, node) for node, outlooks in by_node for outlook in outlooks if outlook.way]
    found.sort(key=lambda entry: (entry[0].wait, entry[1].name))
    return [
        Drain(need, node, (outlook.gpu,), {outlook.gpu.uuid: outlook.way}, outlook.wait[0], for_all=False)
        for outlook, node in found[: 1 if need.probes else need.waiting.count]
    ]
