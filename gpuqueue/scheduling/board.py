"""A working copy of the cluster, on which a scheduling round places its jobs one after another."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpuqueue.model.gpus import Claim, Gpu
from gpuqueue.model.jobs import MODEL, Placement, Request
from gpuqueue.model.nodes import Node
from gpuqueue.model.resources import CPUS, Resource
from gpuqueue.scheduling import fit, host, spikes
from gpuqueue.scheduling.backfill import Reservation, with_host_reserved
from gpuqueue.scheduling.fit import Obstacle
from gpuqueue.scheduling.need import Need, SharingRules, need_of
from gpuqueue.scheduling.ranking import Score, gpu_score, scored_groups
from gpuqueue.scheduling.short_gpus import Length, ShortGpus, Witnesses
from gpuqueue.scheduling.snapshot import Share, Snapshot, Waiting

NO_SHARE = Share()


@dataclass(frozen=True)
class Place:
    """The node and GPUs on which a job could start. A lower score is better."""

    need: Need
    node: Node
    gpus: tuple[Gpu, ...]
    score: Score = ()
    peers: tuple["Place", ...] = ()  # for a multi-node job, the places of all ranks but the first
    short_s: float | None = None  # if these are GPUs for short jobs: how long the job may stay

    def claim_on(self, gpu: Gpu, key: str, now: float) -> Claim:
        """Return the claim that the job would hold on one of these GPUs if it started now."""
        return claim_for(self.need, gpu, key, now, self.short_s)

    @property
    def placement(self) -> Placement:
        node, request = self.node, self.need.request
        indexes, uuids = tuple(gpu.index for gpu in self.gpus), tuple(gpu.uuid for gpu in self.gpus)
        return Placement(node.name, node.id, node.host, indexes, uuids, host.reserved(request, node))


class _Vacancies(NamedTuple):
    """The GPUs of one node that are open to jobs with given sharing rules."""

    obstacles: list[Obstacle | None]  # for each GPU of the node
    gpus: list[Gpu]  # those with no obstacle
    max_job_mib: float  # no larger job fits on any of them


def claim_for(need: Need, gpu: Gpu, key: str, now: float, short_s: float | None = None) -> Claim:
    """Return the claim that the job would hold on the GPU if it started now."""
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
        measuring=need.is_probe,
        util=estimate.util,
        cores=estimate.cores / max(1, queue.request.gpus),
        spikes=estimate.spikes,
        family=need.family,
        ends_at=now + need.waiting.expected_s if need.waiting.expected_s else None,
        limit_at=now + need.waiting.time_limit_s if need.waiting.time_limit_s else None,
        short_s=short_s,
        expected_ram_mib=host.ram_from_gpu_mib(need, gpu),
    )


class Board:
    """The nodes, fair shares and reservations as they will be after the starts that are planned so far."""

    def __init__(self, snapshot: Snapshot, home: str = "") -> None:
        """Copy the snapshot. Ties between places go to the node `home`, whose worker can act at once."""
        self.now, self.limits = snapshot.now, snapshot.limits
        self.nodes = {node.id: node for node in sorted(snapshot.nodes, key=lambda node: (node.id != home, node.name))}
        self.shares = dict(snapshot.shares)
        self.short_gpus, self._other_nodes = ShortGpus(snapshot), snapshot.other_nodes
        live_gpus = (gpu for node in snapshot.nodes if node.state != "offline" for gpu in node.gpus)
        probes = {claim.key: claim for gpu in live_gpus for claim in gpu.claims if claim.measuring}.values()
        self._probe_counts = Counter(claim.family for claim in probes)
        self._awaiting_probes: dict[str, list[Waiting]] = defaultdict(list)  # by family
        for waiting in snapshot.waiting:
            if waiting.probes_wanted:
                self._awaiting_probes[waiting.family].append(waiting)
        self.kinds_in_probe = {claim.kind for claim in probes}  # these may get an estimate from a running probe
        for family in self._probe_counts:
            self.kinds_in_probe |= self._kinds_covered(family)
        self._reservations: dict[str, Reservation] = {}  # by GPU UUID
        self._host_reservations: dict[str, list[Reservation]] = defaultdict(list)  # by node id
        self._reserved_by_user: dict[str, list[Reservation]] = defaultdict(list)  # these count towards their limits
        self._nodes_by_gpu: dict[str, list[str]] = defaultdict(list)  # several users' workers may offer one GPU
        for node in snapshot.nodes:
            for gpu in node.gpus:
                self._nodes_by_gpu[gpu.uuid].append(node.id)
        # The fields below are caches, so that a node is checked again only when it has changed.
        self._sizes: dict[object, tuple[int, list[int]]] = {}
        self._vacancies: dict[str, dict[SharingRules, _Vacancies]] = {key: {} for key in self.nodes}
        self._places: dict[Need, dict[str, Place | None]] = defaultdict(dict)
        self._kept_short: dict[Need, frozenset[str]] = {}

    def _kinds_covered(self, family: str) -> set[str]:
        """Return the waiting kinds of a family that need no probe of their own, since enough related probes run."""
        return {
            waiting.queue.kind
            for waiting in self._awaiting_probes[family]
            if waiting.probes_wanted <= self._probe_counts[family]
        }

    def need(self, waiting: Waiting) -> Need:
        """Return the need of the queue's next job, given the cards in this cluster."""
        request, excluded_models = waiting.queue.request, frozenset(waiting.estimate.no_kernels_for)
        if excluded_models:
            largest_mib, sizes = self._card_sizes(request, excluded_models)
            if sizes:
                return need_of(waiting, largest_mib, sizes, excluded_models)
        # If every model is excluded, the job is tried anyway: its program may have been rebuilt.
        return need_of(waiting, *self._card_sizes(request, frozenset()))

    def _card_sizes(self, request: Request, excluded_models: frozenset[str]) -> tuple[int, list[int]]:
        """Return the largest size of card that the request can have, and the sizes of all that it may use."""
        where = (request.pool, request.node_names, request.avoid, request.devices, request.gpu_type)
        amounts = (request.gpus, request.ranks, request.resources)
        if (key := (request.user, amounts, where, excluded_models)) not in self._sizes:
            without = replace(request, avoid=(*request.avoid, *(MODEL + model for model in excluded_models)))
            by_node = fit.card_sizes(without, self.nodes.values())
            largest_mib = fit.largest_size_mib(request, by_node)
            self._sizes[key] = (largest_mib, sorted([size for sizes in by_node for size in sizes]))
        return self._sizes[key]

    def share(self, user: str) -> Share:
        return self.shares.get(user, NO_SHARE)

    def over_limit(self, user: str, gpus: Iterable[Gpu]) -> bool:
        """Return whether these GPUs, with those that the user has or has reserved, exceed their GPU limit."""
        if (limit := self.limits.gpus_for(user)) is None:
            return False
        reserved = (gpu for reservation in self._reserved_by_user[user] for gpu in reservation.gpus)
        return len({*self.share(user).jobs_on, *(gpu.uuid for gpu in (*reserved, *gpus))}) > limit

    def over_host_limit(self, need: Need, node: Node) -> Resource | None:
        """Return a resource of which the job, with what its user has or has reserved, exceeds their limit."""
        user = need.request.user
        if not (most := self.limits.resources_for(user)):
            return None
        others = (one for one in self._reserved_by_user[user] if one.need is not need)
        held = sum((host.reserved(one.need.request, one.node) for one in others), self.share(user).reserved)
        return host.beyond_limit(need.request, node, most, held)

    def _vacancies_on(self, rules: SharingRules, node: Node) -> _Vacancies:
        cache = self._vacancies[node.id]
        if rules not in cache:
            obstacles = [fit.sharing_obstacle(rules, node, gpu, self.now) for gpu in node.gpus]
            gpus = [gpu for gpu, obstacle in zip(node.gpus, obstacles, strict=True) if not obstacle]
            max_job_mib = max([fit.max_job_mib(rules, gpu) for gpu in gpus], default=-1)
            cache[rules] = _Vacancies(obstacles, gpus, max_job_mib)
        return cache[rules]

    def node_obstacle(self, need: Need, node: Node) -> Obstacle | None:
        """Return the first thing that keeps the job off the whole node, its user's limits included."""
        limit = Obstacle.HOST_LIMIT if self.over_host_limit(need, node) else None
        return min(filter(None, (fit.node_obstacle(need, node), limit)), default=None)

    def obstacles(self, need: Need, node: Node) -> list[Obstacle | None]:
        """Return the first thing that keeps the job off each GPU of the node, or None where nothing does."""
        if mismatch := fit.node_mismatch(need.request, node):
            return [mismatch] * len(node.gpus)
        on_node, user = self.node_obstacle(need, node), need.request.user
        vacancies = self._vacancies_on(need.sharing_rules(self.kinds_in_probe), node)
        barred, found = self.barred_short(need), []
        for gpu, sharing in zip(node.gpus, vacancies.obstacles, strict=True):
            limit = Obstacle.LIMIT if self.over_limit(user, [gpu]) else None
            room = None if fit.has_room(need, gpu) else Obstacle.ROOM
            short = Obstacle.SHORT_GPU if gpu.uuid in barred else None
            met = (fit.gpu_mismatch(need, gpu), on_node, limit, room, sharing, short)
            found.append(min(filter(None, met), default=None))
        return found

    def reservation_on(self, gpu: Gpu) -> Reservation | None:
        return self._reservations.get(gpu.uuid)

    def reserved_uuids(self) -> set[str]:
        """Return the GPUs whose reservation applies to all users."""
        return {uuid for uuid, reservation in self._reservations.items() if reservation.for_all_users}

    def kept_short(self, need: Need) -> frozenset[str]:
        """Return the GPUs that are kept for short jobs, which this job may not take as an ordinary one."""
        if not (self.short_gpus.count and need.request.gpus):
            return frozenset()
        if need not in self._kept_short:
            reserved = {uuid for uuid in self.reserved_uuids() if self._reservations[uuid].applies_to(need)}
            self._kept_short[need] = self.short_gpus.kept_from(need, self._cluster(), reserved)
        return self._kept_short[need]

    def keep_short_as_from(self, need: Need, other: Need) -> None:
        """Keep from a job the same short GPUs as from another, which spares a look at the whole cluster."""
        self._kept_short[need] = self.kept_short(other)

    def barred_short(self, need: Need) -> frozenset[str]:
        """Return the GPUs that are kept for short jobs, if this job may not even be tried on them."""
        kept = self.kept_short(need)
        return kept if kept and self.short_gpus.length_of(need) is Length.LONG else frozenset()

    def could_run_without(self, need: Need, uuids: Collection[str]) -> bool:
        """Return whether the job could ever start on other GPUs than these, with the nodes that are up now."""
        return self.short_gpus.could_run_without(need, self._cluster(), uuids)

    def witnesses(self, request: Request, taken: Collection[str], reserved: Collection[str] = ()) -> Witnesses:
        """Return the GPUs that are left for short jobs once a job has `taken` those as an ordinary one."""
        return self.short_gpus.witnesses(request.user, request.pool, self._cluster(), taken, reserved)

    def _cluster(self) -> list[Node]:
        return [*self.nodes.values(), *(node for node in self._other_nodes if node.id not in self.nodes)]

    def _may_use(self, need: Need, gpu: Gpu, short_s: float | None) -> bool:
        """Return whether the job suits the GPU, fits in its memory, and respects the limit and any reservation."""
        if fit.gpu_mismatch(need, gpu) or not fit.has_room(need, gpu) or self.over_limit(need.request.user, [gpu]):
            return False
        if not short_s and gpu.uuid in self.kept_short(need):
            return False
        reservation = self._reservations.get(gpu.uuid)
        if not reservation or not reservation.applies_to(need):
            return True
        return reservation.allows_backfill(gpu, claim_for(need, gpu, "next", self.now, short_s))

    def host_reservation_against(self, need: Need, node: Node) -> Reservation | None:
        """Return the reservation after which the node would lack cores, host memory or a port for the job."""
        for reservation in self._host_reservations.get(node.id, ()):
            if reservation.applies_to(need):
                node = with_host_reserved(reservation.need, node)
                if fit.node_full(need, node):
                    return reservation
        return None

    def may_start_on(self, need: Need, node: Node, gpu: Gpu) -> bool:
        """Return whether a job on one GPU could start on this one."""
        return self._place_on(need, node, need.sharing_rules(self.kinds_in_probe), only=gpu) is not None

    def _place_on(self, need: Need, node: Node, rules: SharingRules, only: Gpu | None = None) -> Place | None:
        """Return the best place for one rank of the job on this node, or on `only` one of its GPUs, if it fits."""
        if self._host_reservations and self.host_reservation_against(need, node):
            return None
        if not need.request.gpus:
            return None if self.node_obstacle(need, node) else Place(need, node, (), (-node.free[CPUS.key],))
        vacancies = self._vacancies_on(rules, node)
        if vacancies.max_job_mib < need.smallest_mib or self.node_obstacle(need, node):
            return None
        vacant = [gpu for gpu in vacancies.gpus if gpu.uuid == only.uuid] if only else vacancies.gpus
        ordinary = self._best_group(need, node, vacant, None)
        if not self.short_gpus.count or (length := self.short_gpus.length_of(need)) is Length.LONG:
            return ordinary
        if short := self._best_group(need, node, vacant, self.short_gpus.time_s):
            # A trial may be for nothing, so any ordinary place is better. A short job loses nothing.
            short = replace(short, score=(math.inf, *short.score)) if length is Length.UNKNOWN else short
        return min(filter(None, (ordinary, short)), key=lambda place: place.score, default=None)

    def _best_group(self, need: Need, node: Node, vacant: list[Gpu], short_s: float | None) -> Place | None:
        """Return the best of a node's `vacant` GPUs for the job: as an ordinary one, or only for `short_s`.

        Of equal places, that on the node with fewest idle GPUs wins, which leaves the emptier nodes to wide jobs.
        """
        if len(vacant) < need.request.gpus:
            return None
        user, idle = need.request.user, sum(map(fit.is_idle, node.gpus))
        if need.request.gpus == 1:
            for score, _, gpu in sorted([(gpu_score(need, gpu), n, gpu) for n, gpu in enumerate(vacant)]):
                if self._may_use(need, gpu, short_s):
                    return Place(need, node, (gpu,), (*score, idle), short_s=short_s)
            return None
        open_gpus = [gpu for gpu in vacant if self._may_use(need, gpu, short_s)]
        if len(open_gpus) < need.request.gpus:
            return None
        suitable = [gpu for gpu in node.gpus if not fit.gpu_mismatch(need, gpu)]
        own_uuids = () if self.limits.gpus_for(user) is None else self.share(user).jobs_on
        groups = scored_groups(need, open_gpus, suitable, own_uuids)
        allowed = ((score, tuple(group)) for score, group in groups if not self.over_limit(user, group))
        places = (Place(need, node, group, (*score, idle), short_s=short_s) for score, group in allowed)
        return min(places, key=lambda place: place.score, default=None)

    def best_place(self, need: Need) -> Place | None:
        """Return the best place on any one node: for the job, or for one rank of a multi-node job."""
        cache, rules, best = self._places[need], need.sharing_rules(self.kinds_in_probe), None
        for node_id, node in self.nodes.items():
            if node_id not in cache:
                cache[node_id] = self._place_on(need, node, rules)
            place = cache[node_id]
            if place and (best is None or place.score < best.score):
                best = place
        return best

    def place_per_node(self, need: Need) -> list[Place]:
        """Return the best place on each node that has room for one rank of the job."""
        self.best_place(need)  # fills the cache
        return [place for place in self._places[need].values() if place]

    def risks_spike(self, place: Place) -> bool:
        """Return whether the job must wait for a neighbour to load, since one of them has a memory spike at start."""
        return any(spikes.is_unsafe_start(claim_for(place.need, gpu, "next", self.now), gpu) for gpu in place.gpus)

    def take(self, place: Place) -> None:
        """Record that a job starts in this place, with all its ranks."""
        for peer in place.peers:
            self.take(peer)
        self._add_claims(place)
        self._charge_user(place)
        if place.need.is_probe:
            self._count_probe(place.need)
        if self.short_gpus.count:  # a start on one node can change which GPUs are kept on another
            self._forget_places()

    def _add_claims(self, place: Place) -> None:
        """Add the job to its node, and to every other node that offers the same GPUs."""
        claims = {gpu.uuid: place.claim_on(gpu, f"planned-{len(gpu.claims)}", self.now) for gpu in place.gpus}
        sharing = {place.node.id, *(node_id for uuid in claims for node_id in self._nodes_by_gpu[uuid])}
        for node_id in sharing:
            node = self.nodes[node_id]
            gpus = tuple(
                replace(gpu, claims=(*gpu.claims, claims[gpu.uuid])) if gpu.uuid in claims else gpu for gpu in node.gpus
            )
            self.nodes[node_id] = host.after_start(place.need, replace(node, gpus=gpus))
            self._vacancies[node_id] = {}
            for cache in self._places.values():
                cache.pop(node_id, None)
        if place.need.request.ports and place.node.machine:
            self._take_ports(place, sharing)

    def _take_ports(self, place: Place, done: set[str]) -> None:
        """Take the job's ports from the other nodes on its machine. Those in `done` have the job already."""
        for node_id, node in self.nodes.items():
            if node.machine == place.node.machine and node_id not in done:
                self.nodes[node_id] = host.with_ports_taken(place.need.request, node)
                for cache in self._places.values():
                    cache.pop(node_id, None)

    def _charge_user(self, place: Place) -> None:
        """Count the job towards its user's fair share and limits."""
        user = place.need.request.user
        jobs_on = dict(self.share(user).jobs_on)
        jobs_on |= {gpu.uuid: jobs_on.get(gpu.uuid, 0) + 1 for gpu in place.gpus}
        # Later than every other start, so that users who are otherwise equal take turns.
        served_at = max([self.now, *(share.served_at + 1e-3 for share in self.shares.values())])
        reserved = self.share(user).reserved + host.reserved(place.need.request, place.node)
        self.shares[user] = Share(jobs_on, served_at, reserved)
        if self.limits.gpus_for(user) is not None or self.limits.resources_for(user):
            for need, cache in self._places.items():
                if need.request.user == user:
                    cache.clear()

    def _count_probe(self, probe: Need) -> None:
        """Mark the kinds that the probe measures, so that their other jobs wait for its result."""
        self._probe_counts[probe.family] += 1
        covered = {probe.waiting.queue.kind, *self._kinds_covered(probe.family)} - self.kinds_in_probe
        self.kinds_in_probe |= covered
        for need, cache in self._places.items():
            if need.waiting.queue.kind in covered:
                cache.clear()

    def reserve(self, reservation: Reservation) -> None:
        """Make later placements respect the reservation."""
        self._reservations |= dict.fromkeys(reservation.blockers, reservation)
        if reservation.reserves_host:
            self._host_reservations[reservation.node.id].append(reservation)
        if reservation.for_all_users:
            self._reserved_by_user[reservation.need.request.user].append(reservation)
        self._forget_places()

    def _forget_places(self) -> None:
        self._places.clear()
        self._kept_short.clear()
