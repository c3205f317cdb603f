"""A working copy of the cluster, on which one round of scheduling places its jobs one after another."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from gpuqueue.model.gpus import Claim, Gpu
from gpuqueue.model.jobs import MODEL, Placement, Request
from gpuqueue.model.nodes import Node
from gpuqueue.scheduling import fit, host, spikes, wide
from gpuqueue.scheduling.draining import Drain
from gpuqueue.scheduling.fit import Obstacle
from gpuqueue.scheduling.need import Manner, Need, need_of
from gpuqueue.scheduling.ranking import Score, gpu_score, scored_groups
from gpuqueue.scheduling.snapshot import Share, Snapshot, Waiting

NO_SHARE = Share()


@dataclass(frozen=True)
class Place:
    need: Need
    node: Node
    gpus: tuple[Gpu, ...]
    score: Score = ()
    peers: tuple["Place", ...] = ()  # for a job across nodes, the places of all ranks but the first

    @property
    def placement(self) -> Placement:
        node, request = self.node, self.need.request
        indexes, uuids = tuple(gpu.index for gpu in self.gpus), tuple(gpu.uuid for gpu in self.gpus)
        cpus, ram_mib = host.cores(request, node), host.ram_mib(request, node)
        return Placement(node.name, node.id, node.host, indexes, uuids, cpus, ram_mib)


class _Vacancies(NamedTuple):
    """The GPUs of one node that jobs with the same terms of sharing could join."""

    taken: list[Obstacle | None]  # what keeps such jobs off each of its GPUs, if anything
    gpus: list[Gpu]  # the GPUs that nothing keeps them off
    most_mib: float  # no larger job fits on any of them


def claim_for(need: Need, gpu: Gpu, key: str, now: float) -> Claim:
    queue, estimate = need.waiting.queue, need.waiting.estimate
    return Claim(
        key=key,
        user=queue.request.user,
        reserved_mib=fit.reservation_mib(need, gpu),
        since=now,
        whole=need.whole or need.mib is None,
        batch=queue.batch,
        kind=queue.kind,
        jobs_per_gpu=queue.request.jobs_per_gpu,
        measuring=need.probes,
        util=estimate.util,
        cores=estimate.cores / max(1, queue.request.gpus),
        spikes=estimate.spikes,
        family=need.family,
        ends_at=now + estimate.seconds if estimate.seconds else None,
    )


class Board:
    def __init__(self, snapshot: Snapshot, home: str = "") -> None:
        """Copy the snapshot.

        Among equally good places, those on the node `home` win, because its worker can act at once.
        """
        self.now, self.gpu_limit = snapshot.now, snapshot.gpu_limit
        self.nodes = {node.id: node for node in sorted(snapshot.nodes, key=lambda node: (node.id != home, node.name))}
        self.shares = dict(snapshot.shares)
        claims = (c for node in snapshot.nodes if node.state != "offline" for gpu in node.gpus for c in gpu.claims)
        probes = {claim.key: claim for claim in claims if claim.measuring}.values()
        self.probing = {claim.kind for claim in probes}  # the kinds that may get an estimate from a running probe
        self._probes = Counter(claim.family for claim in probes)
        self._hopeful: dict[str, list[Waiting]] = defaultdict(list)  # by family
        for waiting in snapshot.waiting:
            if waiting.probes_wanted:
                self._hopeful[waiting.family].append(waiting)
        self.probing |= {kind for family in self._probes for kind in self._served_in(family)}
        self._drains: dict[str, Drain] = {}  # by GPU
        self._hosts_kept: dict[str, list[Drain]] = defaultdict(list)  # by node, those that keep cores or host memory
        self._promised: dict[str, set[str]] = defaultdict(set)  # GPUs that count towards a user's limit in advance
        self._offered_by: dict[str, list[str]] = defaultdict(list)  # several people's workers may offer one GPU
        for node in snapshot.nodes:
            for gpu in node.gpus:
                self._offered_by[gpu.uuid].append(node.id)
        # The fields below are caches, so that a node is judged again only when it has changed.
        self._sizes: dict[object, tuple[int, list[int]]] = {}
        self._vacancies: dict[str, dict[Manner, _Vacancies]] = {key: {} for key in self.nodes}
        self._places: dict[Need, dict[str, Place | None]] = defaultdict(dict)

    def _served_in(self, family: str) -> set[str]:
        """Return the waiting kinds of a family, once it has as many probes as could spare them their own."""
        return {one.queue.kind for one in self._hopeful[family] if one.probes_wanted <= self._probes[family]}

    def need(self, waiting: Waiting) -> Need:
        request, barred = waiting.queue.request, frozenset(waiting.estimate.no_kernels_for)
        # With no other model to go to, the job is tried all the same: its program may have been built again.
        if barred and (elsewhere := self._card_sizes(request, barred))[1]:
            return need_of(waiting, *elsewhere, barred)
        return need_of(waiting, *self._card_sizes(request, frozenset()))

    def _card_sizes(self, request: Request, barred: frozenset[str]) -> tuple[int, list[int]]:
        """Return the largest size of card that the request can have, and the sizes of all that it may use."""
        where = (request.pool, request.nodes, request.avoid, request.devices, request.gpu_type)
        amounts = (request.gpus, request.ranks, request.cpus, request.ram_mib)
        if (key := (request.user, amounts, where, barred)) not in self._sizes:
            without = replace(request, avoid=(*request.avoid, *(MODEL + model for model in barred)))
            by_node = fit.card_sizes(without, self.nodes.values())
            largest_mib = fit.largest_of(request, by_node)
            self._sizes[key] = (largest_mib, sorted([size for sizes in by_node for size in sizes]))
        return self._sizes[key]

    def share(self, user: str) -> Share:
        return self.shares.get(user, NO_SHARE)

    def over_limit(self, user: str, gpus: Iterable[Gpu]) -> bool:
        if (limit := self.gpu_limit(user)) is None:
            return False
        return len({*self.share(user).jobs_on, *self._promised[user], *(gpu.uuid for gpu in gpus)}) > limit

    def _vacant(self, manner: Manner, node: Node) -> _Vacancies:
        known = self._vacancies[node.id]
        if manner not in known:
            taken = [fit.gpu_taken(manner, node, gpu, self.now) for gpu in node.gpus]
            gpus = [gpu for gpu, obstacle in zip(node.gpus, taken, strict=True) if not obstacle]
            most_mib = max([fit.most_on(manner, gpu) for gpu in gpus], default=-1)
            known[manner] = _Vacancies(taken, gpus, most_mib)
        return known[manner]

    def obstacles(self, need: Need, node: Node) -> list[Obstacle | None]:
        """Return the first thing that keeps the job off each GPU of the node, or None where nothing does."""
        if mismatch := fit.node_mismatch(need.request, node):
            return [mismatch] * len(node.gpus)
        on_node, user = fit.node_obstacle(need, node), need.request.user
        found = []
        for gpu, taken in zip(node.gpus, self._vacant(need.manner(self.probing), node).taken, strict=True):
            limit = Obstacle.LIMIT if self.over_limit(user, [gpu]) else None
            room = None if fit.has_room(need, gpu) else Obstacle.ROOM
            found.append(min(filter(None, (fit.gpu_mismatch(need, gpu), on_node, limit, room, taken)), default=None))
        return found

    def kept_from_all(self) -> set[str]:
        return {uuid for uuid, drain in self._drains.items() if drain.for_all}

    def _may_take(self, need: Need, gpu: Gpu) -> bool:
        if fit.gpu_mismatch(need, gpu) or not fit.has_room(need, gpu) or self.over_limit(need.request.user, [gpu]):
            return False
        drain = self._drains.get(gpu.uuid)
        return not drain or not drain.binds(need) or drain.admits(gpu, claim_for(need, gpu, "next", self.now))

    def host_kept_from(self, need: Need, node: Node) -> Drain | None:
        """Return the drain whose job would lack cores or host memory on the node, if this job took its own first."""
        for drain in self._hosts_kept.get(node.id, ()):
            if drain.binds(need) and fit.node_full(need, node := host.after_start(drain.need, node)):
                return drain
        return None

    def _place_on(self, need: Need, node: Node, manner: Manner) -> Place | None:
        count, user = need.request.gpus, need.request.user
        if self._hosts_kept and self.host_kept_from(need, node):
            return None
        if not count:
            return None if fit.node_obstacle(need, node) else Place(need, node, (), (-node.cpu_slots,))
        vacant = self._vacant(manner, node)
        if vacant.most_mib < need.smallest_mib or fit.node_obstacle(need, node):
            return None
        if count == 1:
            for score, _, gpu in sorted([(gpu_score(need, gpu), n, gpu) for n, gpu in enumerate(vacant.gpus)]):
                if self._may_take(need, gpu):
                    return Place(need, node, (gpu,), score)
            return None
        suitable = [gpu for gpu in node.gpus if not fit.gpu_mismatch(need, gpu)]
        open_gpus = [gpu for gpu in vacant.gpus if self._may_take(need, gpu)]
        held = () if self.gpu_limit(user) is None else self.share(user).jobs_on
        groups = scored_groups(need, open_gpus, suitable, held)
        places = (Place(need, node, tuple(group), score) for score, group in groups if not self.over_limit(user, group))
        return min(places, key=lambda place: place.score, default=None)

    def best_place(self, need: Need) -> Place | None:
        best = self.best_node(need)
        if not best or need.request.ranks == 1:
            return best
        return wide.joined(self.places(need), need.request.ranks, self.now, partial(self.over_limit, need.request.user))

    def places(self, need: Need) -> list[Place]:
        """Return the best place on each node that has room for one rank of the job."""
        return list(filter(None, self._places[need].values())) if self.best_node(need) else []

    def best_node(self, need: Need) -> Place | None:
        """Return the best place for one rank of the job."""
        known, manner, best = self._places[need], need.manner(self.probing), None
        for key, node in self.nodes.items():
            if key not in known:
                known[key] = self._place_on(need, node, manner)
            place = known[key]
            if place and (best is None or place.score < best.score):
                best = place
        return best

    def clashes(self, place: Place) -> bool:
        """Return whether the job must wait a moment for its place, until a neighbour there has loaded."""
        return any(spikes.clashes(claim_for(place.need, gpu, "next", self.now), gpu) for gpu in place.gpus)

    def take(self, place: Place) -> None:
        for peer in place.peers:
            self.take(peer)
        need, user, kind = place.need, place.need.request.user, place.need.waiting.queue.kind
        claims = {gpu.uuid: claim_for(need, gpu, f"planned-{len(gpu.claims)}", self.now) for gpu in place.gpus}
        for key in {place.node.id, *(key for uuid in claims for key in self._offered_by[uuid])}:
            node = self.nodes[key]
            gpus = [replace(g, claims=(*g.claims, claims[g.uuid])) if g.uuid in claims else g for g in node.gpus]
            self.nodes[key] = host.after_start(need, replace(node, gpus=tuple(gpus)))
            self._vacancies[key] = {}
            for known in self._places.values():
                known.pop(key, None)
        jobs_on = dict(self.share(user).jobs_on)
        jobs_on |= {uuid: jobs_on.get(uuid, 0) + 1 for uuid in claims}
        latest = max([self.now, *(share.served_at + 1e-3 for share in self.shares.values())])
        self.shares[user] = Share(jobs_on, latest)
        self._probes[need.family] += need.probes
        served = {kind, *self._served_in(need.family)} - self.probing if need.probes else set()
        self.probing |= served
        limited = self.gpu_limit(user) is not None
        if served or limited:
            for other, known in self._places.items():
                if other.waiting.queue.kind in served or (limited and other.request.user == user):
                    known.clear()

    def keep(self, drain: Drain) -> None:
        self._drains |= dict.fromkeys(drain.kept, drain)
        if drain.keeps_host:
            self._hosts_kept[drain.node.id].append(drain)
        if drain.for_all:
            self._promised[drain.need.request.user] |= {gpu.uuid for gpu in drain.gpus}
        self._places.clear()
