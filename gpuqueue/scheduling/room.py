"""Works out how much memory a user's next job could get on each GPU, by the checks that place jobs."""

from typing import NamedTuple

from gpuqueue.model.jobs import Queue, Request
from gpuqueue.scheduling.board import Board
from gpuqueue.scheduling.fit import Obstacle
from gpuqueue.scheduling.placement import decide
from gpuqueue.scheduling.snapshot import Snapshot, Waiting


class Room(NamedTuple):
    """The largest `--mem` that would start on one GPU now. If that is 0, the other fields say why."""

    mib: int
    obstacle: Obstacle | None = None
    kept_for: int | None = None  # a waiting job for which the GPU is being emptied


def room_for(user: str, snapshot: Snapshot) -> dict[str, Room]:
    """Return the room on each GPU, by its UUID. Where several workers offer one GPU, the best offer counts."""
    board = Board(snapshot)
    need = board.need(Waiting(Queue(0, Request(user, mem_mib=1))))
    kept = {uuid: drain for drain in decide(snapshot).drains if drain.binds(need) for uuid in drain.kept}
    found: dict[str, Room] = {}
    for node in snapshot.nodes:
        for gpu, obstacle in zip(node.gpus, board.obstacles(need, node), strict=True):
            if obstacle:
                room = Room(0, obstacle)
            elif gpu.uuid in kept:
                room = Room(0, kept_for=kept[gpu.uuid].need.waiting.head)
            else:
                room = Room(gpu.room_mib)
            found[gpu.uuid] = max(room, found.get(gpu.uuid, room), key=_merit)
    return found


def _merit(room: Room) -> tuple[int, int]:
    """Return a sort key for the offers of one GPU. A later obstacle is closer to a start, and so says more."""
    return room.mib, room.obstacle or len(Obstacle) + 1
