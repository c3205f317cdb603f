"""The cluster as one round of decisions changes it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpuqueue.hardware import Claim, Gpu, Node
from gpuqueue.scheduling import fit
from gpuqueue.scheduling.draining import Drain
from gpuqueue.scheduling.fit import Obstacle
from gpuqueue.scheduling.need import Manner, Need, need_of
from gpuqueue.scheduling.ranking import Rank, gpu_rank, ranked_groups
from gpuqueue.scheduling.snapshot import Share, Snapshot, Waiting

NO_SHARE = Share()


@dataclass(frozen=True)
class Place:
    need: Need
    node: Node
    gpus: tuple[Gpu, ...]
    rank: Rank = ()


class _Vacancies(NamedTuple):
    """What one node has for jobs of one manner."""

    taken: list[Obstacle | None]  # for each of its GPUs
    gpus: list[Gpu]  # those that are not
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
        ends_at=now + estimate.seconds if estimate.seconds else None,
    )


class Board:
    def __init__(self, snapshot: Snapshot, home: str = "") -> None:
        """Between equal places, the node `home` wins: it is the one that can act at once."""
        self.now, self.max_gpus = snapshot.now, snapshot.max_gpus
        self.nodes = {node.id: node for node in sorted(snapshot.nodes, key=lambda node: (node.id != home, node.name))}
        self.shares = dict(snapshot.shares)
        claims = (c for node in snapshot.nodes if node.state != "offline" for gpu in node.gpus for c in gpu.claims)
        self.probing = {claim.kind for claim in claims if claim.measuring}
        self._drains: dict[str, Drain] = {}  # by GPU
        self._promised: dict[str, set[str]] = defaultdict(set)  # GPUs that count towards a user's limit in advance
        self._offered_by: dict[str, list[str]] = defaultdict(list)  # several people's workers may offer one GPU
        for node in snapshot.nodes:
            for gpu in node.gpus:
                self._offered_by[gpu.uuid].append(node.id)
        # What follows is only remembered, so that a node is judged again only when it has changed.
        self._sizes: dict[object, tuple[int, list[int]]] = {}
        self._vacancies: dict[str, dict[Manner, _Vacancies]] = {key: {} for key in self.nodes}
        self._places: dict[Need, dict[str, Place | None]] = defaultdict(dict)

    def need(self, waiting: Waiting) -> Need:
        request = waiting.queue.request
        key = (
            request.user,
            request.gpus,
            request.pool,
            request.nodes,
            request.avoid,
            request.devices,
            request.gpu_type,
        )
        if key not in self._sizes:
            by_node = fit.card_sizes(request, self.nodes.values())
            largest_mib = max((sizes[request.gpus - 1] for sizes in by_node), default=0)
            self._sizes[key] = (largest_mib, sorted([size for sizes in by_node for size in sizes]))
        largest_mib, sizes = self._sizes[key]
        return need_of(waiting, largest_mib, sizes)

    def share(self, user: str) -> Share:
        return self.shares.get(user, NO_SHARE)

    def over_limit(self, user: str, gpus: Iterable[Gpu]) -> bool:
        if self.max_gpus is None:
            return False
        return len({*self.share(user).jobs_on, *self._promised[user], *(gpu.uuid for gpu in gpus)}) > self.max_gpus

    def _vacant(self, manner: Manner, node: Node) -> _Vacancies:
        known = self._vacancies[node.id]
        if manner not in known:
            taken = [fit.gpu_taken(manner, node, gpu, self.now) for gpu in node.gpus]
            gpus = [gpu for gpu, obstacle in zip(node.gpus, taken, strict=True) if not obstacle]
            most_mib = max([fit.most_on(manner, gpu) for gpu in gpus], default=-1)
            known[manner] = _Vacancies(taken, gpus, most_mib)
        return known[manner]

    def obstacles(self, need: Need, node: Node) -> list[Obstacle | None]:
        """The first thing in the way on each GPU of the node."""
        if mismatch := fit.node_mismatch(need.request, node):
            return [mismatch] * len(node.gpus)
        closed, full, user = fit.node_closed(need.waiting.queue, node), fit.node_full(need, node), need.request.user
        found = []
        for gpu, taken in zip(node.gpus, self._vacant(need.manner(self.probing), node).taken, strict=True):
            limit = Obstacle.LIMIT if self.over_limit(user, [gpu]) else None
            room = None if fit.has_room(need, gpu) else Obstacle.ROOM
            found.append(
                min(filter(None, (fit.gpu_mismatch(need, gpu), closed, limit, full, room, taken)), default=None)
            )
        return found

    def kept_from_all(self) -> set[str]:
        return {uuid for uuid, drain in self._drains.items() if drain.for_all}

    def _may_take(self, need: Need, gpu: Gpu) -> bool:
        if fit.gpu_mismatch(need, gpu) or not fit.has_room(need, gpu) or self.over_limit(need.request.user, [gpu]):
            return False
        drain = self._drains.get(gpu.uuid)
        return not drain or not drain.binds(need) or drain.admits(gpu, claim_for(need, gpu, "next", self.now))

    def _place_on(self, need: Need, node: Node, manner: Manner) -> Place | None:
        count, user = need.request.gpus, need.request.user
        if not count:
            return None if fit.node_obstacle(need, node) else Place(need, node, (), (-node.cpu_slots,))
        vacant = self._vacant(manner, node)
        if vacant.most_mib < (need.mib or 1) or fit.node_obstacle(need, node):
            return None
        if count == 1:
            for rank, _, gpu in sorted([(gpu_rank(need, gpu), n, gpu) for n, gpu in enumerate(vacant.gpus)]):
                if self._may_take(need, gpu):
                    return Place(need, node, (gpu,), rank)
            return None
        suitable = [gpu for gpu in node.gpus if not fit.gpu_mismatch(need, gpu)]
        open_gpus = [gpu for gpu in vacant.gpus if self._may_take(need, gpu)]
        groups = ranked_groups(need, open_gpus, suitable, () if self.max_gpus is None else self.share(user).jobs_on)
        places = (Place(need, node, tuple(group), rank) for rank, group in groups if not self.over_limit(user, group))
        return min(places, key=lambda place: place.rank, default=None)

    def best_place(self, need: Need) -> Place | None:
        known, manner, best = self._places[need], need.manner(self.probing), None
        for key, node in self.nodes.items():
            if key not in known:
                known[key] = self._place_on(need, node, manner)
            place = known[key]
            if place and (best is None or place.rank < best.rank):
                best = place
        return best

    def take(self, place: Place) -> None:
        need, user, kind = place.need, place.need.request.user, place.need.waiting.queue.kind
        claims = {gpu.uuid: claim_for(need, gpu, f"planned-{len(gpu.claims)}", self.now) for gpu in place.gpus}
        for key in {place.node.id, *(key for uuid in claims for key in self._offered_by[uuid])}:
            node = self.nodes[key]
            gpus = [replace(g, claims=(*g.claims, claims[g.uuid])) if g.uuid in claims else g for g in node.gpus]
            ram_room_mib = node.ram_room_mib and node.ram_room_mib - need.waiting.estimate.ram_mib
            cpu_slots = node.cpu_slots - (not place.gpus)
            self.nodes[key] = replace(node, gpus=tuple(gpus), cpu_slots=cpu_slots, ram_room_mib=ram_room_mib)
            self._vacancies[key] = {}
            for known in self._places.values():
                known.pop(key, None)
        jobs_on = dict(self.share(user).jobs_on)
        jobs_on |= {uuid: jobs_on.get(uuid, 0) + 1 for uuid in claims}
        latest = max([self.now, *(share.served_at + 1e-3 for share in self.shares.values())])
        self.shares[user] = Share(jobs_on, latest)
        first_probe = need.probes and kind not in self.probing
        if first_probe:
            self.probing.add(kind)
        if first_probe or self.max_gpus is not None:
            for other, known in self._places.items():
                if other.waiting.queue.kind == kind or (self.max_gpus is not None and other.request.user == user):
                    known.clear()

    def keep(self, drain: Drain) -> None:
        self._drains |= dict.fromkeys(drain.kept, drain)
        if drain.for_all:
            self._promised[drain.need.request.user] |= {gpu.uuid for gpu in drain.gpus}
        self._places.clear()
