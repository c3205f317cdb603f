"""Builds the JSON for the page's view of the cluster: its nodes, their GPUs, and who uses what."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict

from gpuqueue.client import Client
from gpuqueue.client.jobs import View
from gpuqueue.dashboard import shares
from gpuqueue.dashboard.documents import Document
from gpuqueue.model.descriptions import (
    free_resources,
)
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.jobs import Job
from gpuqueue.model.nodes import Node
from gpuqueue.model.resources import RESOURCES
from gpuqueue.scheduling.fit import Obstacle, is_idle
from gpuqueue.scheduling.room import Room

# The page's words for each obstacle that would keep the user's next job off a GPU. Others are shown by name.
NO_ROOM = {
    Obstacle.POOL: "private run",
    Obstacle.USER: "not my worker",
    Obstacle.REFUSED: "stepped aside",
    Obstacle.UNAVAILABLE: "closed",
    Obstacle.CORES_BUSY: "cores full",
    Obstacle.LIMIT: "my GPU limit",
    Obstacle.HOST_LOW: "no " + " or ".join(resource.label for resource in RESOURCES if resource.is_measured),
    Obstacle.OUTSIDERS: "used by hand",
    Obstacle.NOT_EMPTY: "taken",
    Obstacle.ROOM: "full",
    Obstacle.JOB_COUNT: "at job limit",
    Obstacle.BUSY: "compute full",
    Obstacle.SHORT_GPU: "for short jobs",
}


def _why_no_room(room: Room) -> str:
    if room.kept_for is not None:
        return f"kept for job {room.kept_for}"
    return NO_ROOM.get(room.obstacle, room.obstacle.name.lower().replace("_", " ")) if room.obstacle else ""


def _gpu(gpu: Gpu, room: Room, unknown: Sequence[tuple[Job, Sequence[int]]]) -> Document:
    parts = shares.split(gpu)
    return {
        "index": gpu.index,
        "name": gpu.name,
        "problem": gpu.problem,
        "parent": gpu.parent,
        "sliced": gpu.sliced,
        "total_mib": gpu.total_mib,
        "util": gpu.util,
        "split": parts._asdict() if parts else None,
        "in_use": not is_idle(gpu),
        "my_room_mib": room.mib,
        "why_no_room": _why_no_room(room),
        "jobs": [
            {"id": c.job, "user": c.user, "used_mib": c.used_mib, "reserved_mib": c.reserved_mib}
            for c in sorted(gpu.claims, key=lambda claim: claim.since)
            if c.job is not None
        ],
        "unknown": [{"id": job.id, "user": job.user} for job, devices in unknown if gpu.index in devices],
        "outsiders": sorted({user for user, _ in shares.outsiders(gpu)}),
    }


def _notes(node: Node) -> list[str]:
    notes = [f"stepped aside: {node.problem}"] if node.problem else list(node.refusals.values())[:3]
    notes += [node.drain.describe("draining")] if node.drain else []
    return notes + [f"GPU {gpu.index} {gpu.drain.describe('is drained')}" for gpu in node.gpus if gpu.drain]


def _node(node: Node, room: Mapping[str, Room], unknown: Sequence[Job]) -> Document:
    # The jobs that have a rank on this node.
    claimed = {claim.job for gpu in node.gpus for claim in gpu.claims if node.state != "offline"}
    places = ((job, place) for job in unknown if job.id not in claimed for place in job.places)
    here = [(job, place["devices"]) for job, place in places if place["node"] == node.name]
    return {
        "name": node.name,
        "state": node.state,
        "seen_at": node.seen_at,
        "notes": _notes(node),
        "free": free_resources(node),
        "gpus": [_gpu(gpu, room[gpu.uuid], here) for gpu in node.gpus],
    }


def document(client: Client) -> Document:
    """Return the nodes, the counts of jobs, and who uses what."""
    view = View(client.connection)
    nodes, room, unknown = view.nodes(), view.my_room(), view.unknown_jobs()
    users, unknown_of = shares.by_user(nodes), Counter(job.user for job in unknown)
    holdings = {name: users.get(name, shares.Holdings()) for name in sorted({*users, *unknown_of})}
    return {
        "now": view.roster.now,
        "counts": view.counts(),
        "limits": asdict(view.roster.limits),
        "nodes": [_node(node, room, unknown) for node in nodes],
        "users": [
            asdict(held) | {"name": name, "gpus": len(held.gpus), "jobs": len(held.jobs), "unknown": unknown_of[name]}
            for name, held in holdings.items()
        ],
    }
