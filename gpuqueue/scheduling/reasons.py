"""Explains why a job is waiting, like the Reason column of `squeue`, but with figures."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from gpuqueue.model import ports
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.nodes import Node
from gpuqueue.model.resources import CPUS, RESOURCES, Resource
from gpuqueue.model.units import format_duration, format_ids, format_size, plural
from gpuqueue.scheduling import fit, host, multinode
from gpuqueue.scheduling.backfill import Reservation, with_host_reserved
from gpuqueue.scheduling.board import Board, Place
from gpuqueue.scheduling.fit import Obstacle
from gpuqueue.scheduling.need import Need
from gpuqueue.scheduling.placement import Decisions, decide
from gpuqueue.scheduling.snapshot import Snapshot, Waiting

NO_WORKER = "no worker is up; start one on each GPU server with `gpuqueue worker`"
TEXTS = {
    Obstacle.NODE_NAME: "waits for node {nodes}, which has no worker",
    Obstacle.USER: "waits for a worker that may run {user}'s jobs",
    Obstacle.AVOIDED: "could not be launched on {avoid}; waits for another node",
    Obstacle.SMALL_HOST: "needs {amount}; {node} offers {amount_offered}",
    Obstacle.TOO_FEW_GPUS: "needs {gpus} on one node; the most is {offered}, on {node}",
    Obstacle.SLICE: "needs {gpus}; {node} has too few that are not cut into MIG slices",
    Obstacle.DEVICE: "waits for GPU {devices}, which no worker offers",
    Obstacle.GPU_TYPE: "no GPU that it may use is of the model {gpu_type!r}",
    Obstacle.MODEL_SLICED: (
        "needs a whole card of the model {gpu_type!r}, and {where} is cut into MIG slices; "
        "for a slice, give its profile or MIG as the model"
    ),
    Obstacle.FAILED_CARD: "could not start on {where}; waits for another card",
    Obstacle.TOO_SMALL: "needs {size}; the largest GPU has {total}",
    Obstacle.OFFLINE: "waits for {node}, which is offline",
    Obstacle.DRAINING: "waits for {node}, which is draining{drain_reason}",
    Obstacle.REFUSED: "{node} {refusal}",
    Obstacle.UNAVAILABLE: "{where} is unavailable: {problem}",
    Obstacle.DRAINS_SOON: "{time_limit}, and {drain}; give it a --time-limit that ends before then",
    Obstacle.LIMIT: "waits on the lab's limit of {limit} {whose} ({user} has {held})",
    Obstacle.HOST_LIMIT: "waits on the lab's limit",
    Obstacle.PORT_TAKEN: "needs port {port}, which {port_holder} has on {node}",
    Obstacle.HOST_LOW: "{node} is short of {resource} ({amount_free} to spare{amount_needed})",
    Obstacle.HOST_RESERVED: "needs {amount}; {node} has {amount_free} free",
    Obstacle.OUTSIDERS: "{where} is in use by hand, and its worker avoids outsiders",
    Obstacle.NOT_EMPTY: "{sole}; each one is in use",
    Obstacle.ROOM: "needs {wanted}; most room is {room} on {where}",
    Obstacle.JOB_COUNT: "{where} has room, but already runs {jobs}, the most allowed",
    Obstacle.CORES_BUSY: "{where} has room, but the jobs on {node} keep its CPU cores busy",
    Obstacle.UNPROVEN_ESTIMATE: (
        "its memory is not yet proven, so it keeps away from the older or other user's job on {where}"
    ),
    Obstacle.PROBE_RUNNING: "waits while {probes} is measured",
    Obstacle.BUSY: "{where} has room, but its compute is full ({util}%)",
}
MULTI_GPU_TEXTS = {
    Obstacle.DEVICE: "needs {gpus} on one node; no worker offers that many of GPU {devices}",
    Obstacle.GPU_TYPE: "needs {gpus} on one node; too few are of the model {gpu_type!r}",
    Obstacle.MODEL_SLICED: "needs {gpus} of the model {gpu_type!r}; too many on {node} are cut into MIG slices",
    Obstacle.TOO_SMALL: "needs {size} on each of {gpus}; the most that one node has on each is {total}",
    Obstacle.NOT_EMPTY: "needs {gpus} to itself on one node; too many are in use",
    Obstacle.ROOM: "needs {wanted} on each of {gpus}; {node} comes closest, with {room} on {where}",
}


class _Miss(NamedTuple):
    """What keeps a job off one node."""

    obstacle: Obstacle
    available: tuple[int, ...]  # how much there is of what the job lacks
    node: Node
    gpu: Gpu | None = None

    def closeness(self) -> tuple[Obstacle, tuple[int, ...]]:
        """Return a sort key that is higher where the job comes closer to starting."""
        return self.obstacle, self.available


class Reasons:
    """The reasons for the jobs of one snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.board = Board(snapshot)

    @cached_property
    def _decisions(self) -> Decisions:
        return decide(self.snapshot)

    @cached_property
    def _without_limit(self) -> Board:
        return Board(replace(self.snapshot, limits=replace(self.snapshot.limits, max_gpus=None, user_gpus={})))

    def why(self, waiting: Waiting) -> str:
        """Return why the queue's next job is waiting."""
        return self._explain(waiting)[0]

    def lasting(self, waiting: Waiting) -> str | None:
        """Return why the job waits, if it cannot start until someone acts."""
        text, obstacle = self._explain(waiting)
        return text if obstacle and obstacle <= Obstacle.UNAVAILABLE else None

    def never(self, waiting: Waiting) -> str | None:
        """Return why the job waits, if none of these nodes could ever take it."""
        text, obstacle = self._explain(waiting)
        return text if obstacle and obstacle <= Obstacle.TOO_SMALL and text != NO_WORKER else None

    def _explain(self, waiting: Waiting) -> tuple[str, Obstacle | None]:
        """Return the reason, with the obstacle (if any) that `lasting` and `never` classify it by."""
        need, limit = self.board.need(waiting), self.snapshot.limits.gpus_for(waiting.queue.request.user)
        if self.snapshot.is_too_long(waiting):
            asked, most = (format_duration(s or 0) for s in (waiting.time_limit_s, self.snapshot.limits.max_time_s))
            advice = f"`gpuqueue update {waiting.head} --time-limit {most}` lets it start"
            return f"asks for {asked}, and the lab's longest time limit is {most}; {advice}", Obstacle.UNAVAILABLE
        if waiting.is_capped():
            running = plural(waiting.batch_running, "job")
            return f"its batch runs {running}; --max-running is {need.request.max_running}", None
        if place := multinode.place_all_ranks(self.board, need):
            return self._why_not_yet(place), None
        if victims := self._victims(waiting):
            return f"waits for job {format_ids(victims)} to stop and give way", None
        nodes = [node for node in self.snapshot.nodes if node.pool == need.request.pool]
        if not nodes:
            return NO_WORKER, Obstacle.POOL
        if need.request.ranks > 1:
            return self._explain_multinode(need, nodes)
        obstacle, _, node, gpu = max((self._closest_miss(need, node) for node in nodes), key=_Miss.closeness)
        if obstacle > Obstacle.TOO_SMALL and limit is not None and need.request.gpus > limit:
            text = f"needs {plural(need.request.gpus, 'GPU')}; the lab's limit is {limit} {self._limit_scope(need)}"
            return text, Obstacle.UNAVAILABLE
        if self._only_limit_blocks(need):
            obstacle = Obstacle.LIMIT
        elif obstacle >= Obstacle.ROOM and need.sharing_rules(self.board.kinds_in_probe).waits_for_probe:
            obstacle = Obstacle.PROBE_RUNNING  # the probe has all the room, so a figure would mislead
        return self._describe(need, obstacle, node, gpu), obstacle

    def _only_limit_blocks(self, need: Need) -> bool:
        """Return whether a job that has no place would have one without its user's GPU limit."""
        has_limit = self.snapshot.limits.gpus_for(need.request.user) is not None
        return has_limit and multinode.place_all_ranks(self._without_limit, need) is not None

    def _victims(self, waiting: Waiting) -> set[int]:
        """Return the ids of the jobs that are being preempted for this queue."""
        if not waiting.kept:
            return set()
        claims = (claim for node in self.snapshot.nodes for gpu in node.gpus for claim in gpu.claims)
        jobs = {claim.key: claim.job for claim in claims}
        jobs |= {one.key: one.job for node in self.snapshot.nodes for one in node.holdings}
        return {job for key in waiting.kept.stopping if (job := jobs.get(key))}

    def _limit_scope(self, need: Need) -> str:
        return f"for {need.request.user}" if need.request.user in self.snapshot.limits.user_gpus else "per user"

    def _explain_multinode(self, need: Need, nodes: list[Node]) -> tuple[str, Obstacle | None]:
        """Explain the wait of a job on N nodes, by the obstacle on the Nth best node."""
        request, limit = need.request, self.snapshot.limits.gpus_for(need.request.user)
        wanted = f"needs {request.ranks} nodes"
        names = {node.name for node in nodes if not request.node_names or node.name in request.node_names}
        if len(names) < request.ranks:
            has = "of those that --node names, the lab has" if request.node_names else "the lab has"
            return f"{wanted}; {has} {len(names)}", Obstacle.TOO_FEW_GPUS
        if limit is not None and request.gpus * request.ranks > limit:
            text = f"needs {request.gpus * request.ranks} GPUs; the lab's limit is {limit} {self._limit_scope(need)}"
            return text, Obstacle.UNAVAILABLE
        if self._only_limit_blocks(need):
            return self._describe(need, Obstacle.LIMIT, nodes[0], None), Obstacle.LIMIT
        places = self.board.place_per_node(need)
        if silent := [place.node.name for place in places if not multinode.is_responsive(place.node, self.board.now)]:
            return f"{wanted}; {silent[0]} has room, but does not answer", None
        with_room = {place.node.name for place in places}
        misses = [self._closest_miss(need, node) for node in nodes if node.name not in with_room]
        # Of several workers with one node name, the closest counts.
        closest = list({miss.node.name: miss for miss in sorted(misses, key=_Miss.closeness)}.values())
        if not 0 < (missing := request.ranks - len(with_room)) <= len(closest):
            return f"{wanted}; those with room share their GPUs", Obstacle.TOO_FEW_GPUS
        obstacle, _, node, gpu = sorted(closest, key=_Miss.closeness)[-missing]
        text = f"{wanted}, and has room on {len(with_room) or 'none'}: {self._describe(need, obstacle, node, gpu)}"
        return text, obstacle

    def _why_not_yet(self, place: Place) -> str:
        """Return why a job waits although there is a place for it."""
        waiting = place.need.waiting
        if waiting.paused_s:
            return f"its batch starts a job every {waiting.queue.request.stagger_s:g} s"
        if all(start.need.waiting.queue != waiting.queue for start in self._decisions.starts):
            for deferred in self._decisions.deferred:
                if deferred.need.waiting.queue == waiting.queue:
                    node = deferred.node.name
                    return f"waits for a job on {node} to load, since one of them spikes at its first step"
            for reservation in self._decisions.reservations:
                if reservation.need.waiting.queue != waiting.queue and (text := self._conflict(reservation, place)):
                    return text
        return "there is room; waits for its turn"

    def _conflict(self, reservation: Reservation, place: Place) -> str | None:
        """Return how another job's reservation keeps a job from its place, if it does."""
        need, user, node = place.need, place.need.request.user, reservation.node
        reserved_for = reservation.need.waiting.head
        if reservation.applies_to(need):
            if any(gpu.uuid in reservation.blockers for gpu in place.gpus):
                where = f"{node.name}:{','.join(str(gpu.index) for gpu in reservation.gpus)}"
                return f"the room on {where} is kept for job {reserved_for}"
            if node.id == place.node.id and reservation.reserves_host:
                later = with_host_reserved(reservation.need, place.node)
                if port := host.taken_port(need.request, later):
                    return f"port {ports.number_of(port)} of {node.name} is kept for job {reserved_for}"
                if fit.node_full(need, later):
                    return f"the cores and host memory of {node.name} are kept for job {reserved_for}"
        counts_for_user = reservation.for_all_users and reservation.need.request.user == user
        if counts_for_user and place.gpus and self.board.over_limit(user, [*reservation.gpus, *place.gpus]):
            return f"what the lab's limit allows its user is kept for job {reserved_for}"
        return None

    def _closest_miss(self, need: Need, node: Node) -> _Miss:
        """Return what keeps the job off this node. For a job on N GPUs, that is the obstacle on the Nth best."""
        if not need.request.gpus:
            on_node = fit.node_obstacle(need, node) or Obstacle.HOST_RESERVED
            return _Miss(on_node, _available(need, on_node, node), node)
        if len(node.gpus) < need.request.gpus:
            on_node = fit.node_mismatch(need.request, node) or Obstacle.TOO_FEW_GPUS
            return _Miss(on_node, _available(need, on_node, node), node)
        found = list(zip(self.board.obstacles(need, node), node.gpus, strict=True))
        blocked = sorted(
            (_Miss(obstacle, _available(need, obstacle, node, gpu), node, gpu) for obstacle, gpu in found if obstacle),
            key=_Miss.closeness,
            reverse=True,
        )
        missing = need.request.gpus - (len(found) - len(blocked))
        if missing > 0:
            return blocked[missing - 1]
        # Enough GPUs are open, but they are of different models, or together they exceed the GPU limit.
        over = self.board.over_limit(need.request.user, [gpu for obstacle, gpu in found if not obstacle])
        return blocked[0] if blocked and not over else _Miss(Obstacle.LIMIT, (0,), node)

    def _probes_for(self, need: Need) -> str:
        """Return a phrase that names the running probe which this job waits for."""
        nodes = [node for node in self.snapshot.nodes if node.state != "offline"]
        probes = [claim for node in nodes for gpu in node.gpus for claim in gpu.claims if claim.measuring and claim.job]
        own = [claim for claim in probes if claim.kind == need.waiting.queue.kind]
        related = [claim for claim in probes if claim.family and claim.family == need.waiting.family]
        return next((f"job {claim.job}" for claim in own or related), "a job of its kind")

    def _describe(self, need: Need, obstacle: Obstacle, node: Node, gpu: Gpu | None) -> str:
        """Fill in the obstacle's text for this job, node and GPU."""
        request, gpu = need.request, gpu or Gpu(0, "")
        resource = _resource_at_issue(need, node)
        amount = host.wanted_amount(resource, need, node)
        card_mib = need.min_card_mib + host.ram_from_gpu_mib(need, gpu)
        larger = request.larger_than_mib >= need.min_card_mib
        where, limit_s = f"{node.name}:{gpu.index}", need.waiting.time_limit_s
        drained, order = (node.name, node.drain) if fit.node_drains_soon(need, node) else (where, gpu.drain)
        port = host.taken_port(request, node) or ""
        texts = TEXTS | MULTI_GPU_TEXTS if request.gpus > 1 else TEXTS
        return texts[obstacle].format(
            gpus=plural(request.gpus, "GPU"),
            offered=len(node.gpus),
            nodes=" or ".join(request.node_names),
            user=request.user,
            avoid=", ".join(request.avoided_nodes),
            devices=" or ".join(map(str, request.devices)),
            gpu_type=request.gpu_type,
            size=f"over {format_size(request.larger_than_mib)}" if larger else format_size(card_mib),
            total=format_size(gpu.total_mib or 0),
            node=node.name,
            refusal=fit.refusal(need.waiting.queue, node),
            where=where,
            problem=gpu.reason,
            drain=order and f"{drained} {order.describe('is drained')}",
            drain_reason=f": {node.drain.reason}" if node.drain and node.drain.reason else "",
            time_limit=f"its time limit is {format_duration(limit_s)}" if limit_s else "it has no time limit",
            limit=plural(self.snapshot.limits.gpus_for(request.user) or 0, "GPU"),
            whose=self._limit_scope(need),
            held=len(self.board.share(request.user).jobs_on),
            sole="needs a GPU to itself" if need.whole else "GPUs in exclusive compute mode take one job",
            port=ports.number_of(port),
            port_holder=port and _holder_of(port, node),
            resource=resource.label,
            amount=resource.describe(amount),
            amount_needed=f"; needs {resource.figure(amount)}" if amount else "",
            amount_offered=resource.figure(node.offered[resource.key]),
            amount_free=resource.figure(max(0, node.free[resource.key])),
            wanted=format_size(fit.required_room_mib(need, gpu)) + (" to be measured in" if need.mib is None else ""),
            room=format_size(gpu.room_mib * 10 // 1024 * 102.4),  # rounded down, so a job of that size fits
            probes=self._probes_for(need) if obstacle is Obstacle.PROBE_RUNNING else "",
            jobs=plural(len(gpu.claims), "job"),
            util=min(100, max(gpu.util or 0, fit.expected_util(gpu))),
        )


def _holder_of(port: str, node: Node) -> str:
    """Return a phrase for the job that holds a port. A node tells only of the jobs on its own GPUs."""
    claims = (claim for gpu in node.gpus for claim in gpu.claims if claim.job)
    return next((f"job {claim.job}" for claim in claims if claim.resources[ports.key_of(port)]), "another job")


def _resource_at_issue(need: Need, node: Node) -> Resource:
    """Return the resource that an obstacle of the node's host is about."""
    return host.beyond_offer(need.request, node) or host.shortage(need, node) or CPUS


def _available(need: Need, obstacle: Obstacle, node: Node, gpu: Gpu | None = None) -> tuple[int, ...]:
    """Return how much the node or GPU has of what the obstacle is about, for comparing two with the same obstacle."""
    if obstacle in (Obstacle.SMALL_HOST, Obstacle.HOST_LOW, Obstacle.HOST_RESERVED):
        resource = _resource_at_issue(need, node)
        amounts = node.offered if obstacle is Obstacle.SMALL_HOST else node.free
        return RESOURCES.index(resource), amounts[resource.key]  # amounts of different resources do not compare
    if obstacle is Obstacle.TOO_FEW_GPUS:
        return (len(node.gpus),)
    if not gpu:
        return (0,)
    return (gpu.total_mib or 0 if obstacle is Obstacle.TOO_SMALL else gpu.room_mib,)
