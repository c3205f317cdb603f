"""Says why a job waits, in words and figures."""

from dataclasses import replace
from functools import cached_property

from gpuqueue.model.gpus import Gpu
from gpuqueue.model.nodes import Node
from gpuqueue.model.units import format_duration, format_ids, format_size, plural
from gpuqueue.scheduling import fit, host, wide
from gpuqueue.scheduling.board import Board, Place
from gpuqueue.scheduling.draining import Drain
from gpuqueue.scheduling.fit import Obstacle
from gpuqueue.scheduling.need import Need
from gpuqueue.scheduling.placement import Decisions, decide
from gpuqueue.scheduling.snapshot import Snapshot, Waiting

NO_WORKER = "no worker is up; start one on each GPU server with `gpuqueue worker`"
TEXTS = {
    Obstacle.NODE_NAME: "waits for node {nodes}, which has no worker",
    Obstacle.USER: "waits for a worker that may run {user}'s jobs",
    Obstacle.AVOIDED: "could not be launched on {avoid}; waits for another node",
    Obstacle.TOO_FEW_CORES: "needs {cores}; {node} offers {cores_offered}",
    Obstacle.TOO_LITTLE_RAM: "needs {ram_size} of host memory; {node} offers {ram_offered}",
    Obstacle.TOO_FEW: "needs {gpus} on one node; the most is {offered}, on {node}",
    Obstacle.SLICE: "needs {gpus}; {node} has too few that are not cut into MIG slices",
    Obstacle.DEVICE: "waits for GPU {devices}, which no worker offers",
    Obstacle.GPU_TYPE: "no GPU's model name contains {gpu_type!r}",
    Obstacle.FAILED_CARD: "could not start on {where}; waits for another card",
    Obstacle.TOO_SMALL: "needs {size}; the largest GPU has {total}",
    Obstacle.OFFLINE: "waits for {node}, which is offline",
    Obstacle.DRAINING: "waits for {node}, which is draining{drain_reason}",
    Obstacle.REFUSED: "{node} {refusal}",
    Obstacle.UNAVAILABLE: "{where} is unavailable: {problem}",
    Obstacle.DRAINS_SOON: "{time_limit}, and {drain}; give it a --time-limit that ends before then",
    Obstacle.LIMIT: "waits on the lab's limit of {limit} {whose} ({user} has {held})",
    Obstacle.RAM: "{node} is short of host memory ({ram} to spare{ram_wanted})",
    Obstacle.CPU_SLOTS: "needs {cores}; {node} has {cores_free} free",
    Obstacle.OUTSIDERS: "{where} is in use by hand, and its worker avoids outsiders",
    Obstacle.NOT_EMPTY: "{sole}; each one is in use",
    Obstacle.ROOM: "needs {wanted}; most room is {room} on {where}",
    Obstacle.JOB_COUNT: "{where} has room, but already runs {jobs}, the most allowed",
    Obstacle.CORES: "{where} has room, but the jobs on {node} keep its CPU cores busy",
    Obstacle.PRECIOUS: "its memory is not yet proven, so it keeps away from the older or other user's job on {where}",
    Obstacle.PROBE_RUNNING: "waits while {probes} is measured",
    Obstacle.BUSY: "{where} has room, but its compute is full ({util}%)",
}
TEXTS_FOR_SEVERAL = {
    Obstacle.DEVICE: "needs {gpus} on one node; no worker offers that many of GPU {devices}",
    Obstacle.GPU_TYPE: "needs {gpus} on one node; too few have {gpu_type!r} in their model name",
    Obstacle.TOO_SMALL: "needs {size} on each of {gpus}; the most that one node has on each is {total}",
    Obstacle.NOT_EMPTY: "needs {gpus} to itself on one node; too many are in use",
    Obstacle.ROOM: "needs {wanted} on each of {gpus}; {node} comes closest, with {room} on {where}",
}


class Reasons:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.board = Board(snapshot)

    @cached_property
    def _decisions(self) -> Decisions:
        return decide(self.snapshot)

    @cached_property
    def _without_limit(self) -> Board:
        return Board(replace(self.snapshot, max_gpus=None, user_gpus={}))

    def why(self, waiting: Waiting) -> str:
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
        need, limit = self.board.need(waiting), self.snapshot.gpu_limit(waiting.queue.request.user)
        if self.snapshot.is_too_long(waiting):
            asked, most = (format_duration(s or 0) for s in (waiting.time_limit_s, self.snapshot.max_time_s))
            cure = f"`gpuqueue update {waiting.head} --time-limit {most}` lets it start"
            return f"asks for {asked}, and the lab's longest time limit is {most}; {cure}", Obstacle.UNAVAILABLE
        if waiting.is_capped():
            return (
                f"its batch runs {plural(waiting.batch_running, 'job')}; --max-running is {waiting.max_running}",
                None,
            )
        if place := self.board.best_place(need):
            return self._why_not_yet(place), None
        if giving_way := self._giving_way(waiting):
            return f"waits for job {format_ids(giving_way)} to stop and give way", None
        nodes = [node for node in self.snapshot.nodes if node.pool == need.request.pool]
        if not nodes:
            return NO_WORKER, Obstacle.POOL
        if need.request.ranks > 1:
            return self._explain_wide(need, nodes)
        obstacle, _, node, gpu = max((self._closest(need, node) for node in nodes), key=lambda found: found[:2])
        if obstacle > Obstacle.TOO_SMALL and limit is not None and need.request.gpus > limit:
            text = f"needs {plural(need.request.gpus, 'GPU')}; the lab's limit is {limit} {self._whose_limit(need)}"
            return text, Obstacle.UNAVAILABLE
        if limit is not None and self._without_limit.best_place(need):
            obstacle = Obstacle.LIMIT
        elif obstacle >= Obstacle.ROOM and need.manner(self.board.probing).probed_elsewhere:
            obstacle = Obstacle.PROBE_RUNNING  # the probe has all the room, so figures would mislead
        return self._describe(need, obstacle, node, gpu), obstacle

    def _giving_way(self, waiting: Waiting) -> set[int]:
        if not waiting.kept:
            return set()
        claims = (claim for node in self.snapshot.nodes for gpu in node.gpus for claim in gpu.claims)
        return {claim.job for claim in claims if claim.job and claim.key in waiting.kept.stopping}

    def _whose_limit(self, need: Need) -> str:
        return f"for {need.request.user}" if need.request.user in self.snapshot.user_gpus else "per user"

    def _explain_wide(self, need: Need, nodes: list[Node]) -> tuple[str, Obstacle | None]:
        """Say what stands in the way on the last of the nodes that the job would need."""
        request, limit = need.request, self.snapshot.gpu_limit(need.request.user)
        wanted = f"needs {request.ranks} nodes"
        names = {node.name for node in nodes if not request.nodes or node.name in request.nodes}
        if len(names) < request.ranks:
            has = "of those that --node names, the lab has" if request.nodes else "the lab has"
            return f"{wanted}; {has} {len(names)}", Obstacle.TOO_FEW
        if limit is not None and request.gpus * request.ranks > limit:
            text = f"needs {request.gpus * request.ranks} GPUs; the lab's limit is {limit} {self._whose_limit(need)}"
            return text, Obstacle.UNAVAILABLE
        if limit is not None and self._without_limit.best_place(need):
            return self._describe(need, Obstacle.LIMIT, nodes[0], None), Obstacle.LIMIT
        places = self.board.places(need)
        if silent := [place.node.name for place in places if not wide.answers(place.node, self.board.now)]:
            return f"{wanted}; {silent[0]} has room, but does not answer", None
        roomy = {place.node.name for place in places}
        others = sorted((self._closest(need, node) for node in nodes if node.name not in roomy), key=lambda f: f[:2])
        closest = list({found[2].name: found for found in others}.values())
        if not 0 < (missing := request.ranks - len(roomy)) <= len(closest):
            return f"{wanted}; those with room share their GPUs", Obstacle.TOO_FEW
        obstacle, _, node, gpu = sorted(closest, key=lambda found: found[:2])[-missing]
        text = f"{wanted}, and has room on {len(roomy) or 'none'}: {self._describe(need, obstacle, node, gpu)}"
        return text, obstacle

    def _why_not_yet(self, place: Place) -> str:
        waiting, user = place.need.waiting, place.need.request.user
        if waiting.paused_s:
            return f"its batch starts a job every {waiting.queue.request.stagger_s:g} s"
        if all(start.need.waiting.queue != waiting.queue for start in self._decisions.starts):
            for held in self._decisions.held:
                if held.need.waiting.queue == waiting.queue:
                    return f"waits for a job on {held.node.name} to load, since one of them spikes at its first step"
            for drain in self._decisions.drains:
                front = drain.need.waiting
                if front.queue == waiting.queue:
                    continue
                if drain.binds(place.need) and any(gpu.uuid in drain.kept for gpu in place.gpus):
                    where = f"{drain.node.name}:{','.join(str(gpu.index) for gpu in drain.gpus)}"
                    return f"the room on {where} is kept for job {front.head}"
                if self._keeps_host(drain, place):
                    return f"the cores and host memory of {drain.node.name} are kept for job {front.head}"
                promised = drain.for_all and front.queue.request.user == user
                if promised and place.gpus and self.board.over_limit(user, [*drain.gpus, *place.gpus]):
                    return f"what the lab's limit allows its user is kept for job {front.head}"
        return "there is room; waits for its turn"

    def _keeps_host(self, drain: Drain, place: Place) -> bool:
        binds = drain.node.id == place.node.id and drain.binds(place.need) and drain.keeps_host
        return binds and bool(fit.node_full(place.need, host.after_start(drain.need, place.node)))

    def _closest(self, need: Need, node: Node) -> tuple[Obstacle, int, Node, Gpu | None]:
        """Return what keeps the job off this node: the obstacle on the last of the GPUs that it would need there."""
        if not need.request.gpus:
            found_here = fit.node_obstacle(need, node) or Obstacle.CPU_SLOTS
            return (found_here, _figure(found_here, node), node, None)
        if len(node.gpus) < need.request.gpus:
            found_here = fit.node_mismatch(need.request, node) or Obstacle.TOO_FEW
            return (found_here, _figure(found_here, node), node, None)
        found = list(zip(self.board.obstacles(need, node), node.gpus, strict=True))
        blocked = sorted(
            ((obstacle, _figure(obstacle, node, gpu), node, gpu) for obstacle, gpu in found if obstacle),
            key=lambda entry: entry[:2],
            reverse=True,
        )
        missing = need.request.gpus - (len(found) - len(blocked))
        if missing > 0:
            return blocked[missing - 1]
        # Enough GPUs are open one by one, but they are not alike, or together they pass the limit.
        over = self.board.over_limit(need.request.user, [gpu for obstacle, gpu in found if not obstacle])
        return blocked[0] if blocked and not over else (Obstacle.LIMIT, 0, node, None)

    def _probes_for(self, need: Need) -> str:
        """Return the words for the running job whose measurement this one waits for."""
        nodes = [node for node in self.snapshot.nodes if node.state != "offline"]
        probes = [claim for node in nodes for gpu in node.gpus for claim in gpu.claims if claim.measuring and claim.job]
        own = [claim for claim in probes if claim.kind == need.waiting.queue.kind]
        related = [claim for claim in probes if claim.family and claim.family == need.waiting.family]
        return next((f"job {claim.job}" for claim in own or related), "a job of its kind")

    def _describe(self, need: Need, obstacle: Obstacle, node: Node, gpu: Gpu | None) -> str:
        request, gpu = need.request, gpu or Gpu(0, "")
        ram_mib = host.ram_wanted_mib(need, node)
        larger = request.larger_than_mib >= need.least_mib
        where, limit_s = f"{node.name}:{gpu.index}", need.waiting.time_limit_s
        drained, order = (node.name, node.drain) if fit.node_drains_soon(need, node) else (where, gpu.drain)
        texts = TEXTS | TEXTS_FOR_SEVERAL if request.gpus > 1 else TEXTS
        return texts[obstacle].format(
            gpus=plural(request.gpus, "GPU"),
            offered=len(node.gpus),
            nodes=" or ".join(request.nodes),
            user=request.user,
            avoid=", ".join(request.avoided_nodes),
            devices=" or ".join(map(str, request.devices)),
            gpu_type=request.gpu_type,
            size=f"over {format_size(request.larger_than_mib)}" if larger else format_size(need.least_mib),
            total=format_size(gpu.total_mib or 0),
            node=node.name,
            refusal=fit.refusal(need.waiting.queue, node),
            where=where,
            problem=gpu.reason,
            drain=order and f"{drained} {order.describe('is drained')}",
            drain_reason=f": {node.drain.reason}" if node.drain and node.drain.reason else "",
            time_limit=f"its time limit is {format_duration(limit_s)}" if limit_s else "it has no time limit",
            limit=plural(self.snapshot.gpu_limit(request.user) or 0, "GPU"),
            whose=self._whose_limit(need),
            held=len(self.board.share(request.user).jobs_on),
            sole="needs a GPU to itself" if need.whole else "GPUs in exclusive compute mode take one job",
            cores=plural(host.cores_wanted(request, node), "core"),
            cores_offered=node.cpus,
            cores_free=max(0, node.cpu_slots),
            ram_size=format_size(ram_mib),
            ram_offered=format_size(node.ram_mib or 0),
            ram_wanted=f"; needs {format_size(ram_mib)}" if ram_mib else "",
            ram=format_size(max(0, node.ram_room_mib or 0)),
            wanted=format_size(fit.room_wanted_mib(need, gpu)) + (" to be measured in" if need.mib is None else ""),
            room=format_size(gpu.room_mib * 10 // 1024 * 102.4),  # rounded down, so a job of that size fits
            probes=self._probes_for(need) if obstacle is Obstacle.PROBE_RUNNING else "",
            jobs=plural(len(gpu.claims), "job"),
            util=min(100, max(gpu.util or 0, fit.load(gpu))),
        )


def _figure(obstacle: Obstacle, node: Node, gpu: Gpu | None = None) -> int:
    """Return how much the place has of what the job lacks there."""
    figures = {
        Obstacle.TOO_FEW_CORES: node.cpus,
        Obstacle.TOO_LITTLE_RAM: node.ram_mib,
        Obstacle.TOO_FEW: len(node.gpus),
        Obstacle.TOO_SMALL: gpu and gpu.total_mib,
        Obstacle.RAM: node.ram_room_mib,
        Obstacle.CPU_SLOTS: node.cpu_slots,
    }
    return figures.get(obstacle, gpu and gpu.room_mib) or 0
