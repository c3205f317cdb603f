"""Why a job waits, in words and figures."""

from dataclasses import replace
from functools import cached_property

from gpuqueue.hardware import Gpu, Node
from gpuqueue.scheduling import fit
from gpuqueue.scheduling.board import Board, Place
from gpuqueue.scheduling.fit import Obstacle
from gpuqueue.scheduling.need import Need
from gpuqueue.scheduling.placement import Decisions, decide
from gpuqueue.scheduling.snapshot import Snapshot, Waiting
from gpuqueue.units import format_size, plural

NO_WORKER = "no worker is up; start one on each GPU server with `gpuqueue worker`"
TEXTS = {
    Obstacle.NODE_NAME: "waits for node {nodes}, which has no worker",
    Obstacle.USER: "waits for a worker that may run {user}'s jobs",
    Obstacle.AVOIDED: "could not be launched on {avoid}; waits for another node",
    Obstacle.TOO_FEW: "needs {gpus} on one node; the most is {offered}, on {node}",
    Obstacle.DEVICE: "waits for GPU {devices}, which no worker offers",
    Obstacle.GPU_TYPE: "no GPU's model name contains {gpu_type!r}",
    Obstacle.TOO_SMALL: "needs {size}; the largest GPU has {total}",
    Obstacle.OFFLINE: "waits for {node}, which is offline",
    Obstacle.DRAINING: "waits for {node}, which is draining",
    Obstacle.REFUSED: "{node} {refusal}",
    Obstacle.UNAVAILABLE: "{where} is unavailable: {problem}",
    Obstacle.LIMIT: "waits on the lab's limit of {limit} per user ({user} has {held})",
    Obstacle.RAM: "{node} is short of host memory ({ram} to spare{ram_wanted})",
    Obstacle.CPU_SLOTS: "every CPU core of {node} has a CPU job",
    Obstacle.OUTSIDERS: "{where} is in use by hand, and its worker avoids outsiders",
    Obstacle.NOT_EMPTY: "{sole}; each one is in use",
    Obstacle.ROOM: "needs {wanted}; most room is {room} on {where}",
    Obstacle.JOB_COUNT: "{where} has room, but already runs {jobs}, the most allowed",
    Obstacle.PRECIOUS: "its memory is not yet proven, so it keeps away from the older or other user's job on {where}",
    Obstacle.PROBE_RUNNING: "waits while a job of its kind is measured",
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
        return Board(replace(self.snapshot, max_gpus=None))

    def why(self, waiting: Waiting) -> str:
        return self._explain(waiting)[0]

    def lasting(self, waiting: Waiting) -> str | None:
        """The reason, if waiting will not help until someone acts."""
        text, obstacle = self._explain(waiting)
        return text if obstacle and obstacle <= Obstacle.UNAVAILABLE else None

    def never(self, waiting: Waiting) -> str | None:
        """The reason, if none of these nodes could ever take the job."""
        text, obstacle = self._explain(waiting)
        return text if obstacle and obstacle <= Obstacle.TOO_SMALL and text != NO_WORKER else None

    def _explain(self, waiting: Waiting) -> tuple[str, Obstacle | None]:
        need, limit = self.board.need(waiting), self.snapshot.max_gpus
        if place := self.board.best_place(need):
            return self._why_not_yet(place), None
        nodes = [node for node in self.snapshot.nodes if node.pool == need.request.pool]
        if not nodes:
            return NO_WORKER, Obstacle.POOL
        obstacle, _, node, gpu = max((self._closest(need, node) for node in nodes), key=lambda found: found[:2])
        if obstacle > Obstacle.TOO_SMALL and limit is not None and need.request.gpus > limit:
            text = f"needs {plural(need.request.gpus, 'GPU')}; the lab's limit is {limit} per user"
            return text, Obstacle.UNAVAILABLE
        if limit is not None and self._without_limit.best_place(need):
            obstacle = Obstacle.LIMIT
        elif obstacle >= Obstacle.ROOM and need.manner(self.board.probing).probed_elsewhere:
            obstacle = Obstacle.PROBE_RUNNING  # the probe has all the room, so figures would mislead
        return self._describe(need, obstacle, node, gpu), obstacle

    def _why_not_yet(self, place: Place) -> str:
        waiting, user = place.need.waiting, place.need.request.user
        if waiting.paused_s:
            return f"its batch starts a job every {waiting.queue.request.stagger_s:g} s"
        if all(start.need.waiting.queue != waiting.queue for start in self._decisions.starts):
            for drain in self._decisions.drains:
                front = drain.need.waiting
                if front.queue == waiting.queue:
                    continue
                if drain.binds(place.need) and any(gpu.uuid in drain.kept for gpu in place.gpus):
                    where = f"{drain.node.name}:{','.join(str(gpu.index) for gpu in drain.gpus)}"
                    return f"the room on {where} is kept for job {front.head}"
                promised = drain.for_all and front.queue.request.user == user
                if promised and place.gpus and self.board.over_limit(user, [*drain.gpus, *place.gpus]):
                    return f"what the lab's limit allows its user is kept for job {front.head}"
        return "there is room; waits for its turn"

    def _closest(self, need: Need, node: Node) -> tuple[Obstacle, int, Node, Gpu | None]:
        """What stops the last GPU that the job would need on this node."""
        if not need.request.gpus:
            return (fit.node_obstacle(need, node) or Obstacle.CPU_SLOTS, 0, node, None)
        if len(node.gpus) < need.request.gpus:
            return (fit.node_mismatch(need.request, node) or Obstacle.TOO_FEW, len(node.gpus), node, None)
        found = list(zip(self.board.obstacles(need, node), node.gpus, strict=True))
        blocked = sorted(
            ((obstacle, _figure(obstacle, gpu), node, gpu) for obstacle, gpu in found if obstacle),
            key=lambda entry: entry[:2],
            reverse=True,
        )
        missing = need.request.gpus - (len(found) - len(blocked))
        if missing > 0:
            return blocked[missing - 1]
        # Enough GPUs are open one by one, but they are not alike, or together they pass the limit.
        over = self.board.over_limit(need.request.user, [gpu for obstacle, gpu in found if not obstacle])
        return blocked[0] if blocked and not over else (Obstacle.LIMIT, 0, node, None)

    def _describe(self, need: Need, obstacle: Obstacle, node: Node, gpu: Gpu | None) -> str:
        request, gpu = need.request, gpu or Gpu(0, "")
        ram_mib = need.waiting.estimate.ram_mib
        larger = request.larger_than_mib >= need.least_mib
        texts = TEXTS | TEXTS_FOR_SEVERAL if request.gpus > 1 else TEXTS
        return texts[obstacle].format(
            gpus=plural(request.gpus, "GPU"),
            offered=len(node.gpus),
            nodes=" or ".join(request.nodes),
            user=request.user,
            avoid=", ".join(request.avoid),
            devices=" or ".join(map(str, request.devices)),
            gpu_type=request.gpu_type,
            size=f"over {format_size(request.larger_than_mib)}" if larger else format_size(need.least_mib),
            total=format_size(gpu.total_mib or 0),
            node=node.name,
            refusal=fit.refusal(need.waiting.queue, node),
            where=f"{node.name}:{gpu.index}",
            problem=gpu.problem,
            limit=plural(self.snapshot.max_gpus or 0, "GPU"),
            held=len(self.board.share(request.user).jobs_on),
            sole="needs a GPU to itself" if need.whole else "GPUs in exclusive compute mode take one job",
            ram_wanted=f"; needs {format_size(ram_mib)}" if ram_mib else "",
            ram=format_size(max(0, node.ram_room_mib or 0)),
            wanted=format_size(fit.room_wanted_mib(need, gpu)) + (" to be measured in" if need.mib is None else ""),
            room=format_size(gpu.room_mib),
            jobs=plural(len(gpu.claims), "job"),
            util=min(100, max(gpu.util or 0, fit.load(gpu))),
        )


def _figure(obstacle: Obstacle, gpu: Gpu) -> int:
    return gpu.total_mib or 0 if obstacle == Obstacle.TOO_SMALL else gpu.room_mib
