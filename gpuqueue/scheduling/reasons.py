"""Why a job waits, in words and figures."""

from functools import cached_property

from gpuqueue.hardware import Gpu, Node
from gpuqueue.scheduling import fit
from gpuqueue.scheduling.board import Board
from gpuqueue.scheduling.fit import Need, Obstacle
from gpuqueue.scheduling.placement import Decisions, decide
from gpuqueue.scheduling.snapshot import Snapshot, Waiting
from gpuqueue.units import format_size, plural

NO_WORKER = "no worker is up; start one on each GPU server with `gpuqueue worker`"
TEXTS = {
    Obstacle.NODE_NAME: "waits for node {nodes}, which has no worker",
    Obstacle.USER: "waits for a worker that may run {user}'s jobs",
    Obstacle.AVOIDED: "could not be launched on {avoid}; waits for another node",
    Obstacle.DEVICE: "waits for GPU {devices}, which no worker offers",
    Obstacle.GPU_TYPE: "no GPU's model name contains {gpu_type!r}",
    Obstacle.TOO_SMALL: "needs {size}; the largest GPU has {total}",
    Obstacle.OFFLINE: "waits for {node}, which is offline",
    Obstacle.DRAINING: "waits for {node}, which is draining",
    Obstacle.REFUSED: "{node} {refusal}",
    Obstacle.UNAVAILABLE: "{where} is unavailable: {problem}",
    Obstacle.LIMIT: "waits on the lab's limit of {limit} per user",
    Obstacle.RAM: "{node} is short of host memory ({ram} to spare)",
    Obstacle.CPU_SLOTS: "every CPU core of {node} has a CPU job",
    Obstacle.OUTSIDERS: "{where} is in use by hand, and its worker avoids outsiders",
    Obstacle.NOT_EMPTY: "needs a GPU to itself; each one is in use",
    Obstacle.ROOM: "needs {wanted}; most room is {room} on {where}",
    Obstacle.JOB_COUNT: "{where} has room, but already runs {jobs}, the most allowed",
    Obstacle.PRECIOUS: "its memory is not yet proven, so it keeps away from the older or other user's job on {where}",
    Obstacle.PROBE_RUNNING: "waits while a job of its kind is measured",
    Obstacle.BUSY: "{where} has room, but its compute is full ({util}%)",
}


class Reasons:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.board = Board(snapshot)

    @cached_property
    def _decisions(self) -> Decisions:
        return decide(self.snapshot)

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
        need = self.board.need(waiting)
        if any(self.board.place_on(need, node) for node in self.snapshot.nodes):
            return self._why_not_yet(waiting), None
        count = need.request.gpus
        closest = [
            found
            for node in self.snapshot.nodes
            if node.pool == need.request.pool and (found := self._closest(need, node))
        ]
        if not closest:
            offered = any(node.pool == need.request.pool for node in self.snapshot.nodes)
            too_few = f"needs {plural(count, 'GPU')} on one node; no node has that many"
            return too_few if offered else NO_WORKER, Obstacle.DEVICE
        obstacle, _, node, gpu = max(closest, key=lambda found: found[:2])
        text = self._describe(need, obstacle, node, gpu)
        return (f"for {count} GPUs on one node: {text}" if count > 1 else text), obstacle

    def _why_not_yet(self, waiting: Waiting) -> str:
        if waiting.paused_s:
            return f"its batch starts a job every {waiting.queue.request.stagger_s:g} s"
        if all(start.need.waiting.queue != waiting.queue for start in self._decisions.starts):
            for drain in self._decisions.drains:
                where = f"{drain.node.name}:{','.join(str(gpu.index) for gpu in drain.gpus)}"
                return f"the room on {where} is kept for job {drain.need.waiting.head}"
        return "there is room; waits for its turn"

    def _closest(self, need: Need, node: Node) -> tuple[Obstacle, int, Node, Gpu | None] | None:
        """What stops the last GPU that the job would need on this node."""
        if not need.request.gpus:
            return (self.board.obstacle(need, node, None) or Obstacle.CPU_SLOTS, 0, node, None)
        if len(node.gpus) < need.request.gpus:
            return None
        found = [(self.board.obstacle(need, node, gpu), gpu) for gpu in node.gpus]
        blocked = sorted(
            ((obstacle, _figure(obstacle, gpu), node, gpu) for obstacle, gpu in found if obstacle),
            key=lambda entry: entry[:2],
            reverse=True,
        )
        missing = need.request.gpus - (len(found) - len(blocked))
        if missing > 0:
            return blocked[missing - 1]
        # Enough GPUs are open one by one, but together they pass the limit or are not alike.
        over = self.board.over_limit(need.request.user, [gpu for obstacle, gpu in found if not obstacle])
        return blocked[0] if blocked and not over else (Obstacle.LIMIT, 0, node, None)

    def _describe(self, need: Need, obstacle: Obstacle, node: Node, gpu: Gpu | None) -> str:
        request, gpu = need.request, gpu or Gpu(0, "")
        larger = request.larger_than_mib >= need.least_mib
        return TEXTS[obstacle].format(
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
            ram=format_size(max(0, node.ram_room_mib or 0)),
            wanted=format_size(fit.room_wanted_mib(need, gpu)) + (" to be measured in" if need.mib is None else ""),
            room=format_size(gpu.room_mib),
            jobs=plural(len(gpu.claims), "job"),
            util=gpu.util,
        )


def _figure(obstacle: Obstacle, gpu: Gpu) -> int:
    return gpu.total_mib or 0 if obstacle == Obstacle.TOO_SMALL else gpu.room_mib
