"""Keeps room for a job that lighter ones would otherwise pass, again and again."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpuqueue.model.gpus import Claim, Gpu
from gpuqueue.model.nodes import Node
from gpuqueue.scheduling import fit, host
from gpuqueue.scheduling.need import Need
from gpuqueue.scheduling.ranking import may_mix

# For a job on several GPUs, those that come free first stand idle until the last one does.
SHORT_WAIT_S = 3600  # GPUs may always stand idle for this long
IDLE_TIME_SHARE = 0.5  # and for longer, if the GPU time that is wasted stays under this share of the job's wait


@dataclass(frozen=True)
class Drain:
    """GPUs of one node that take only jobs which would not delay `need`. Its cores and host memory are kept too."""

    need: Need
    node: Node
    gpus: tuple[Gpu, ...]  # where it is to run
    kept: Mapping[str, Collection[str]]  # by GPU UUID, the keys of the claims in its way
    free_at: float = math.inf  # when they should have ended
    closed: bool = False  # nothing may start that would still run by then, however small
    for_all: bool = True  # if False, it binds only its own user

    @property
    def keeps_host(self) -> bool:
        return not self.gpus or (bool(self.kept) and host.asks(self.need.request))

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
    """Return which jobs (of `batch`, if given) must end for this one to fit, or None if that would make no room.

    Memory that `gpuqueue pick` has reserved is not counted on, since it may be held for weeks.
    """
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
    has_cores_taken = node.cpu_slots < (node.cpus or 0)
    return has_cores_taken or any(claim.batch is not None for gpu in node.gpus for claim in gpu.claims)


def _outlooks(
    need: Need, nodes: Iterable[Node], now: float, kept: Collection[str] = (), batch: int | None = None
) -> Iterator[tuple[Node, list[_Outlook]]]:
    """Yield the GPUs of each node and model, in the order in which the job would come to fit on them."""
    for node in nodes:
        obstacle = fit.node_obstacle(need, node)
        if obstacle and not (obstacle >= fit.Obstacle.RAM and batch is None and _has_jobs(node)):
            continue
        if not need.request.gpus:
            yield node, []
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
    """Return whether the job would fit on enough nodes once gpuqueue's own jobs there had ended."""
    names = set()
    for node, _ in _outlooks(need, nodes, now):
        names.add(node.name)
        if len(names) == need.request.ranks:
            return True
    return False


def _likely_left_s(claim: Claim, now: float) -> float:
    """Return how long a job should still run: as long again as it has, unless history says that it ends sooner."""
    age_s = now - claim.since
    return min(age_s, claim.ends_at - now) if claim.ends_at and claim.ends_at > now else age_s


def _is_worth_keeping(need: Need, outlook: _Outlook, now: float) -> bool:
    """Return whether the GPU should have room soon enough for the job's other GPUs to stand idle until then.

    The bar falls as the job waits, so it never starves.
    """
    left_s = max((_likely_left_s(claim, now) for claim in outlook.gpu.claims if claim.key in outlook.way), default=0)
    return left_s <= SHORT_WAIT_S or left_s * (need.request.gpus - 1) <= IDLE_TIME_SHARE * need.waiting.waited_s


def can_follow(need: Need, drain: Drain) -> bool:
    """Return whether a job on several GPUs can have the ones that are kept for an older job, after that job."""
    is_ahead = drain.for_all and bool(drain.kept) and drain.need.waiting.waited_s > need.waiting.waited_s
    if not is_ahead or need.request.ranks > 1 or fit.node_mismatch(need.request, drain.node):
        return False
    return 1 < need.request.gpus <= sum(not fit.gpu_mismatch(need, gpu) for gpu in drain.gpus)


def for_overdue(
    need: Need, nodes: Iterable[Node], now: float, kept: Collection[str], over_limit: Callable[[Iterable[Gpu]], bool]
) -> list[Drain]:
    """Return the room to keep for an overdue job, on the node or nodes where it would fit soonest."""
    count, found = need.request.gpus, []
    for node, all_outlooks in _outlooks(need, nodes, now, kept):
        if len(outlooks := [one for one in all_outlooks if _is_worth_keeping(need, one, now)]) < count:
            continue
        for chosen in (outlooks[:count], sorted(outlooks, key=lambda one: over_limit([one.gpu]))[:count]):
            trouble = (over_limit(one.gpu for one in chosen), bool(fit.node_full(need, node)))
            waits = sorted((one.wait for one in chosen), reverse=True)
            occupied = sum(bool(one.way) for one in chosen)
            found.append(((*trouble, occupied, waits, node.name, node.id), node, chosen))
    by_name: dict[str, tuple[Node, list[_Outlook]]] = {}
    for _, node, chosen in sorted(found, key=lambda entry: entry[0]):
        by_name.setdefault(node.name, (node, chosen))
    if len(places := list(by_name.values())[: need.request.ranks]) < need.request.ranks:
        return []
    everywhere = [one for _, chosen in places for one in chosen]
    over, free_at = over_limit(one.gpu for one in everywhere), max((one.wait[0] for one in everywhere), default=now)
    return [_drain(need, node, chosen, over, free_at) for node, chosen in places]


def _drain(need: Need, node: Node, chosen: Collection[_Outlook], over_limit: bool, free_at: float) -> Drain:
    gpus = tuple(sorted((one.gpu for one in chosen), key=lambda gpu: gpu.index))
    # Over the limit it waits for its user's own jobs, so nothing is kept from anyone else.
    if over_limit or not gpus:
        return Drain(need, node, gpus, {})
    if host.lacks_ram(need, node):
        return Drain(need, node, gpus, {gpu.uuid: () for gpu in node.gpus}, closed=True)
    # A job that was let in beside an unproven estimate would grow old, and then be in its way.
    closed = any(need.on(gpu).provisional for gpu in gpus)
    return Drain(need, node, gpus, {one.gpu.uuid: one.way for one in chosen}, free_at, closed=closed)


def within_batch(need: Need, nodes: Iterable[Node], now: float, kept: Collection[str]) -> list[Drain]:
    """Return the room to keep for one probe, or for each job of a queue, where only its own batch is in the way."""
    by_node = _outlooks(need, nodes, now, kept, need.waiting.queue.batch)
    found = [(outlook, node) for node, outlooks in by_node for outlook in outlooks if outlook.way]
    found.sort(key=lambda entry: (entry[0].wait, entry[1].name))
    return [
        Drain(need, node, (outlook.gpu,), {outlook.gpu.uuid: outlook.way}, outlook.wait[0], for_all=False)
        for outlook, node in found[: 1 if need.probes else need.waiting.count]
    ]
