"""Keeping GPUs for a job that lighter ones would pass for ever."""

from dataclasses import replace

from gpuqueue.hardware import Claim, Gpu
from gpuqueue.scheduling.board import Board, Place
from gpuqueue.scheduling.fit import Need

KEPT = "kept"


def _after_our_jobs(gpu: Gpu) -> Gpu:
    """The GPU once the queue's jobs there have ended. Picks and outsiders may stay for weeks."""
    freed_mib = sum(claim.used_mib for claim in gpu.claims if claim.batch is not None)
    claims = tuple(claim for claim in gpu.claims if claim.batch is None)
    return replace(gpu, claims=claims, free_mib=(gpu.free_mib or 0) + freed_mib, busy=gpu.busy and gpu.outsiders)


def place_after_drain(board: Board, need: Need) -> Place | None:
    """Where the job would fit once our own jobs end. The choice must not wander while the drain goes on."""
    places = []
    for node in board.nodes.values():
        place = board.place_on(need, replace(node, gpus=tuple(map(_after_our_jobs, node.gpus))))
        if place and place.gpus:
            places.append(place)
    return min(places, key=lambda place: (place.rank, place.node.name, place.node.id), default=None)


def keep(board: Board, place: Place) -> None:
    kept = Claim(KEPT, place.need.request.user, 0, since=board.now, whole=True)
    board.add_claims(place.node.id, {gpu.uuid: kept for gpu in place.gpus})
