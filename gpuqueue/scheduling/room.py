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
    kept_for: int | None = None  # the waiting job for which the GPU is reserved


def room_for(user: str, snapshot: Snapshot) -> dict[str, Room]:
    """Return the room on each GPU, by its UUID. Where several workers offer one GPU, the best offer counts."""
    board = Board(snapshot)
    need = board.need(Waiting(Queue(0, Request(user, mem_mib=1))))
    reservations = [reservation for reservation in decide(snapshot).reservations if reservation.applies_to(need)]
    reserved_for = {
        uuid: reservation.need.waiting.head for reservation in reservations for uuid in reservation.blockers
    }
    found: dict[str, Room] = {}
    for node in snapshot.nodes:
        for gpu, obstacle in zip(node.gpus, board.obstacles(need, node), strict=True):
            if obstacle:
                room = Room(0, obstacle)
            elif gpu.uuid in reserved_for:
                room = Room(0, kept_for=reserved_for[gpu.uuid])
            else:
                room = Room(gpu.room_mib)
            found[gpu.uuid] = max(room, found.get(gpu.uuid, room), key=_offer_key)
    return found


def _offer_key(room: Room) -> tuple[int, int]:
    """Return a sort key that is higher for more room, or for an obstacle that is closer to a start."""
    return room.mib, room.obstacle or len(Obstacle) + 1
