"""The cluster as one round of decisions changes it."""

from dataclasses import dataclass, replace

from gpuqueue.hardware import Claim, Gpu, Node
from gpuqueue.model import Request
from gpuqueue.scheduling import fit
from gpuqueue.scheduling.fit import Need, Obstacle
from gpuqueue.scheduling.ranking import Rank, ranked_groups
from gpuqueue.scheduling.snapshot import Share, Snapshot, Waiting


@dataclass(frozen=True)
class Place:
    need: Need
    node: Node
    gpus: tuple[Gpu, ...]
    rank: Rank = ()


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
        self.now, self.max_gpus, self.home = snapshot.now, snapshot.max_gpus, home
        self.nodes = {node.id: node for node in snapshot.nodes}
        self.shares = dict(snapshot.shares)
        claims = (c for node in snapshot.nodes if node.state != "offline" for gpu in node.gpus for c in gpu.claims)
        self.probing = {claim.kind for claim in claims if claim.measuring}
        self._largest: dict[Request, int] = {}
        self._places: dict[str, dict[int, Place | None]] = {key: {} for key in self.nodes}

    def need(self, waiting: Waiting) -> Need:
        request = waiting.queue.request
        if request not in self._largest:
            self._largest[request] = fit.largest_card_mib(request, self.nodes.values())
        return fit.need_of(waiting, self._largest[request])

    def share(self, user: str) -> Share:
        return self.shares.get(user) or Share()

    def over_limit(self, user: str, gpus: list[Gpu]) -> bool:
        if self.max_gpus is None:
            return False
        return len({*self.share(user).jobs_on, *(gpu.uuid for gpu in gpus)}) > self.max_gpus

    def obstacle(self, need: Need, node: Node, gpu: Gpu | None) -> Obstacle | None:
        """The first thing in the way. `gpu` is None for a CPU job."""
        queue = need.waiting.queue
        if gpu is None:
            return fit.node_mismatch(need.request, node) or fit.node_closed(queue, node) or fit.node_full(need, node)
        lasting = (fit.gpu_mismatch(need, gpu), fit.node_closed(queue, node))
        return (
            fit.node_mismatch(need.request, node)
            or min(filter(None, lasting), default=None)
            or (Obstacle.LIMIT if self.over_limit(need.request.user, [gpu]) else None)
            or fit.node_full(need, node)
            or fit.gpu_full(need, node, gpu, self.now, self.probing)
        )

    def place_on(self, need: Need, node: Node) -> Place | None:
        if self.obstacle(need, node, None):
            return None
        if not need.request.gpus:
            return Place(need, node, (), (-node.cpu_slots,))
        suitable = [gpu for gpu in node.gpus if not fit.gpu_mismatch(need, gpu)]
        open_gpus = [gpu for gpu in suitable if not fit.gpu_full(need, node, gpu, self.now, self.probing)]
        groups = ranked_groups(need, open_gpus, suitable)
        places = (Place(need, node, tuple(g), rank) for rank, g in groups if not self.over_limit(need.request.user, g))
        return min(places, key=lambda place: place.rank, default=None)

    def best_place(self, need: Need) -> Place | None:
        """Only nodes that changed since the last call are looked at again."""
        places = []
        for key, node in self.nodes.items():
            known = self._places[key]
            if id(need) not in known:
                known[id(need)] = self.place_on(need, node)
            if place := known[id(need)]:
                places.append(place)
        return min(places, key=lambda place: (place.rank, place.node.id != self.home, place.node.name), default=None)

    def take(self, place: Place) -> None:
        need, user, kind = place.need, place.need.request.user, place.need.waiting.queue.kind
        node = self.nodes[place.node.id]
        ram_room_mib = node.ram_room_mib and node.ram_room_mib - need.waiting.estimate.ram_mib
        self.nodes[node.id] = replace(node, cpu_slots=node.cpu_slots - (not place.gpus), ram_room_mib=ram_room_mib)
        self.add_claims(node.id, {gpu.uuid: claim_for(need, gpu, "planned", self.now) for gpu in place.gpus})
        jobs_on = dict(self.share(user).jobs_on)
        jobs_on |= {gpu.uuid: jobs_on.get(gpu.uuid, 0) + 1 for gpu in place.gpus}
        latest = max([self.now, *(share.served_at + 1e-3 for share in self.shares.values())])
        self.shares[user] = Share(jobs_on, latest)
        if self.max_gpus is not None or (need.probes and kind not in self.probing):
            self._places = {key: {} for key in self.nodes}
        if need.probes:
            self.probing.add(kind)

    def add_claims(self, node_id: str, claims: dict[str, Claim]) -> None:
        node = self.nodes[node_id]
        gpus = (replace(g, claims=(*g.claims, claims[g.uuid])) if g.uuid in claims else g for g in node.gpus)
        self.nodes[node_id] = replace(node, gpus=tuple(gpus))
        self._places[node_id] = {}
