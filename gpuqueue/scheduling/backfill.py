"""Reserves GPUs for a job that smaller jobs would starve, and decides which jobs may backfill them meanwhile.

A job's blockers on a GPU are the running jobs that must end before it fits there.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from gpuqueue.model.gpus import Claim, Gpu
from gpuqueue.model.nodes import Node
from gpuqueue.model.resources import CPUS, RESOURCES, Resources
from gpuqueue.scheduling import fit, host
from gpuqueue.scheduling.need import Need
from gpuqueue.scheduling.ranking import may_mix_models

# For a multi-GPU job, the reserved GPUs that come free first stand idle until the last one does.
SHORT_IDLE_S = 3600  # they may always stand idle for this long
MAX_IDLE_SHARE = 0.5  # and for longer, if the wasted GPU time stays under this share of the time the job has waited


@dataclass(frozen=True)
class Reservation:
    """GPUs, cores and host memory of one node that are set aside for a waiting job.

    Other jobs may backfill them, if that does not delay it.
    """

    need: Need
    node: Node
    gpus: tuple[Gpu, ...]  # where the job is to run
    blockers: Mapping[str, Collection[str]]  # for the UUID of each reserved GPU, the claim keys of its blockers
    free_at: float = math.inf  # when the blockers should have ended
    exclusive: bool = False  # only jobs that end by `free_at` may backfill, however small the others are
    for_all_users: bool = True  # if False, it holds back only the other jobs of its own user
    is_over_limit: bool = False  # the job waits on its user's limit, so this only counts towards that
    lends_to_short: bool = False  # while `free_at` is unknown, jobs that leave at the short time may backfill

    @property
    def reserves_host(self) -> bool:
        """Return whether it sets aside cores, host memory or ports."""
        if self.is_over_limit:
            return False
        if not self.gpus or self.need.waiting.kept:  # or a victim would start again on what it has just freed
            return True
        return bool(self.blockers) and host.asks(self.need.request)

    def applies_to(self, other: Need) -> bool:
        """Return whether the other job must respect this reservation."""
        return other is not self.need and (self.for_all_users or other.request.user == self.need.request.user)

    def allows_backfill(self, gpu: Gpu, claim: Claim) -> bool:
        """Return whether a job may start on a reserved GPU: it ends in time, or both jobs fit side by side."""
        if claim.end_after(claim.since) <= self.free_at < math.inf:
            return True
        # Such jobs have known ends, so once only they are left, `free_at` is known and no more of them start.
        if claim.short_s and self.lends_to_short and self.free_at == math.inf:
            return True
        later = _without_claims(replace(gpu, claims=(*gpu.claims, claim)), self.blockers[gpu.uuid])
        return not self.exclusive and not fit.gpu_full(self.need, self.node, later, claim.since)


def with_host_reserved(need: Need, node: Node) -> Node:
    """Return the node with what is left to other jobs, if this one is to find its cores, host memory and ports."""
    # No job starts where a measured resource is used up, even one that asks for none of it.
    least = {one.key: 1 for one in RESOURCES if one.is_measured and not host.wanted_amount(one, need, node)}
    after = host.after_start(need, node)
    return replace(after, free=after.free - Resources(least))


class _Wait(NamedTuple):
    """How long a job must wait for a GPU. It only falls while the GPU is reserved, so a reservation stays in place."""

    free_at: float
    blocker_count: int = 0
    last_blocker_started_at: float = 0


class _Opening(NamedTuple):
    """A GPU on which a job will fit once its blockers have ended."""

    wait: _Wait
    gpu: Gpu
    blockers: Collection[str] = ()


def _without_claims(gpu: Gpu, keys: Collection[str]) -> Gpu:
    free_mib = (gpu.free_mib or 0) + sum(claim.used_mib for claim in gpu.claims if claim.key in keys)
    claims = tuple(claim for claim in gpu.claims if claim.key not in keys)
    return replace(gpu, claims=claims, free_mib=free_mib, busy=gpu.busy and (gpu.outsiders or not keys))


def _expected_to_end(gpu: Gpu, batch: int | None = None) -> list[Claim]:
    """Return the claims of the GPU's jobs, or of one batch's. A `gpuqueue pick` may last for weeks, so is none."""
    return [claim for claim in gpu.claims if claim.batch is not None and batch in (None, claim.batch)]


def _opening(need: Need, node: Node, gpu: Gpu, now: float, batch: int | None) -> _Opening | None:
    """Return when the job will fit on the GPU, or None if it would not even after all jobs there had ended.

    With `batch`, only that batch's jobs are expected to end.
    """

    def fits_without(keys: Collection[str]) -> bool:
        return not fit.gpu_full(need, node, _without_claims(gpu, keys), now)

    if not fit.gpu_full(need, node, gpu, now):
        return _Opening(_Wait(now), gpu)
    # Of jobs with no expected end, the older should end first.
    jobs = sorted(_expected_to_end(gpu, batch), key=lambda claim: (claim.end_after(now), claim.since))
    blockers = {claim.key: claim for claim in jobs}
    if not blockers or not fits_without(blockers):
        return None
    for key in reversed(list(blockers)):
        if len(blockers) > 1 and fits_without(blockers.keys() - {key}):
            del blockers[key]
    *_, last = blockers.values()
    wait = _Wait(last.end_after(now), len(blockers), last.since)
    return _Opening(wait, gpu, blockers.keys())


def _has_jobs(node: Node) -> bool:
    has_cores_taken = node.free[CPUS.key] < node.offered[CPUS.key]
    return has_cores_taken or any(claim.batch is not None for gpu in node.gpus for claim in gpu.claims)


def _may_open(need: Need, node: Node, batch: int | None = None) -> bool:
    """Return whether nothing keeps the job off the node, or only what the end of other jobs there may remove."""
    obstacle = fit.node_obstacle(need, node)
    return not obstacle or (obstacle >= fit.Obstacle.HOST_LOW and batch is None and _has_jobs(node))


def _groups(need: Need, node: Node) -> Iterable[list[Gpu]]:
    """Return the node's GPUs that suit the job, in groups from which it may take all its own."""
    suitable = [gpu for gpu in node.gpus if not fit.gpu_mismatch(need, gpu)]
    if may_mix_models(need.request.gpus, suitable):
        return [suitable]
    by_model: dict[str, list[Gpu]] = {}
    for gpu in suitable:
        by_model.setdefault(gpu.name, []).append(gpu)
    return by_model.values()


def _openings_by_node(
    need: Need, nodes: Iterable[Node], now: float, reserved: Collection[str] = (), batch: int | None = None
) -> Iterator[tuple[Node, list[_Opening]]]:
    """Yield the openings, soonest first, for each node and GPU model that has enough of them for the job.

    GPUs whose UUID is in `reserved` are left out.
    """
    for node in nodes:
        if not _may_open(need, node, batch):
            continue
        if not need.request.gpus:
            yield node, []
            continue
        for group in _groups(need, node):
            found = (_opening(need, node, gpu, now, batch) for gpu in group if gpu.uuid not in reserved)
            if len(openings := [opening for opening in found if opening]) >= need.request.gpus:
                yield node, sorted(openings, key=lambda opening: opening.wait)


def fits_once_jobs_end(need: Need, node: Node, gpu: Gpu, now: float) -> bool:
    """Return whether the job would fit on the GPU beside what is there from outside the queue."""
    return not fit.gpu_full(need, node, _without_claims(gpu, {claim.key for claim in _expected_to_end(gpu)}), now)


def could_fit_later(need: Need, nodes: Iterable[Node], now: float) -> bool:
    """Return whether the job would fit on enough nodes once gpuqueue's own jobs there had ended."""
    count, names = need.request.gpus, set()

    def has_enough(node: Node, group: list[Gpu]) -> bool:
        fitting = (gpu for gpu in group if fits_once_jobs_end(need, node, gpu, now))
        return len(list(islice(fitting, count))) == count

    for node in nodes:
        if _may_open(need, node) and (not count or any(has_enough(node, group) for group in _groups(need, node))):
            names.add(node.name)
        if len(names) == need.request.ranks:
            return True
    return False


def _is_worth_reserving(need: Need, opening: _Opening, remaining_s: Callable[[Claim], float]) -> bool:
    """Return whether the GPU should come free soon enough to leave the job's other GPUs idle until then.

    The longer the job has waited, the more idle time is accepted, so it never starves.
    """
    if need.request.gpus == 1:
        return True
    blockers = [claim for claim in opening.gpu.claims if claim.key in opening.blockers]
    idle_s = max(map(remaining_s, blockers), default=0)
    return idle_s <= SHORT_IDLE_S or idle_s * (need.request.gpus - 1) <= MAX_IDLE_SHARE * need.waiting.waited_s


def can_reuse(need: Need, reservation: Reservation) -> bool:
    """Return whether a multi-GPU job can run on an older job's reserved GPUs after it, and so needs none of its own."""
    if not reservation.for_all_users or not reservation.blockers:
        return False
    is_older = reservation.need.waiting.waited_s > need.waiting.waited_s
    if not is_older or need.request.ranks > 1 or fit.node_mismatch(need.request, reservation.node):
        return False
    return 1 < need.request.gpus <= sum(not fit.gpu_mismatch(need, gpu) for gpu in reservation.gpus)


def reserve_for_starving(
    need: Need,
    nodes: Iterable[Node],
    now: float,
    reserved: Collection[str],
    over_limit: Callable[[Node, Iterable[Gpu]], bool],
    remaining_s: Callable[[Claim], float],
) -> list[Reservation]:
    """Return a reservation for each rank of a starving job, on the nodes where it will fit soonest, or none at all.

    `over_limit` says whether the job, on that node and those GPUs, would take its user over a limit. `remaining_s`
    says how much longer a blocker counts as running.
    """
    count, options = need.request.gpus, []
    for node, all_openings in _openings_by_node(need, nodes, now, reserved):
        openings = [opening for opening in all_openings if _is_worth_reserving(need, opening, remaining_s)]
        if len(openings) < count:
            continue
        within_limit_first = sorted(openings, key=lambda opening: over_limit(node, [opening.gpu]))
        for chosen in (openings[:count], within_limit_first[:count]):
            cost = (
                over_limit(node, (opening.gpu for opening in chosen)),
                bool(fit.node_full(need, node)),
                sum(bool(opening.blockers) for opening in chosen),
                sorted((opening.wait for opening in chosen), reverse=True),
                node.name,
                node.id,
            )
            options.append((cost, node, chosen))
    best_by_name: dict[str, tuple[Node, list[_Opening]]] = {}
    for _, node, chosen in sorted(options, key=lambda option: option[0]):
        best_by_name.setdefault(node.name, (node, chosen))
    per_rank = list(best_by_name.values())[: need.request.ranks]
    if len(per_rank) < need.request.ranks:
        return []
    all_chosen = [opening for _, chosen in per_rank for opening in chosen]
    is_over_limit = any(over_limit(node, (opening.gpu for opening in all_chosen)) for node, _ in per_rank)
    free_at = max((opening.wait.free_at for opening in all_chosen), default=now)
    return [_reserve(need, node, chosen, is_over_limit, free_at) for node, chosen in per_rank]


def _reserve(need: Need, node: Node, chosen: Collection[_Opening], is_over_limit: bool, free_at: float) -> Reservation:
    gpus = tuple(sorted((opening.gpu for opening in chosen), key=lambda gpu: gpu.index))
    # A job that is over its user's limit waits for that user's own jobs, so no GPU is withheld from anyone else.
    if is_over_limit or not gpus:
        return Reservation(need, node, gpus, {}, is_over_limit=is_over_limit)
    if fit.node_full(need, node) is fit.Obstacle.HOST_LOW:
        return Reservation(need, node, gpus, {gpu.uuid: () for gpu in node.gpus}, exclusive=True)
    # A provisional estimate keeps a job away from long-running neighbours, so a backfilled job could come to block it.
    exclusive = any(need.on(gpu).provisional for gpu in gpus)
    blockers = {opening.gpu.uuid: opening.blockers for opening in chosen}
    return Reservation(need, node, gpus, blockers, free_at, exclusive=exclusive, lends_to_short=True)


def reserve_within_batch(need: Need, nodes: Iterable[Node], now: float, reserved: Collection[str]) -> list[Reservation]:
    """Reserve GPUs on which the job is blocked only by its own batch: one for a probe, else one for each waiting job.

    These reservations hold back no other user.
    """
    by_node = _openings_by_node(need, nodes, now, reserved, need.waiting.queue.batch)
    blocked = [(opening, node) for node, openings in by_node for opening in openings if opening.blockers]
    blocked.sort(key=lambda entry: (entry[0].wait, entry[1].name))
    count = 1 if need.is_probe else need.waiting.count
    return [
        Reservation(need, node, (gpu,), {gpu.uuid: blockers}, wait.free_at, for_all_users=False)
        for (wait, gpu, blockers), node in blocked[:count]
    ]
