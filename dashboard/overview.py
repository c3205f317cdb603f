"""Builds the JSON for the page's view of the cluster: its nodes, their GPUs, and who uses what."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from enum import StrEnum, auto

from gpuqueue import config
from gpuqueue.client import Client
from gpuqueue.client.jobs import View
from gpuqueue.dashboard import shares
from gpuqueue.dashboard.documents import Document
from gpuqueue.memory.meter import FULL_UTIL
from gpuqueue.model.descriptions import free_resources
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.jobs import Job
from gpuqueue.model.nodes import Node
from gpuqueue.model.resources import RESOURCES
from gpuqueue.model.units import format_duration
from gpuqueue.scheduling.fit import Obstacle, is_empty, is_idle
from gpuqueue.scheduling.multinode import is_responsive
from gpuqueue.scheduling.room import Room

MAX_REFUSALS_SHOWN = 3
MIN_ROOM_MIB = 103  # less would be shown as 0.0 GiB
# The page's words for each obstacle that would keep the user's next job off a GPU. Others are shown by name.
NO_ROOM = {
    Obstacle.POOL: "private run",
    Obstacle.USER: "not my worker",
    Obstacle.OFFLINE: "no answer",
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
}


class NodeCondition(StrEnum):
    """How a node is doing, from the worst to the best."""

    OFFLINE = auto()
    BROKEN = auto()  # its worker answers, but can run nothing, as when its driver is dead
    LATE = auto()  # it has missed heartbeats, but does not yet count as offline
    DEGRADED = auto()  # some of its GPUs are broken
    OFF = auto()  # it was drained, and has then gone offline with no job
    DRAINED = auto()
    UP = auto()


class GpuCondition(StrEnum):
    """What there is to say of a GPU besides its memory. The first that holds counts."""

    SILENT = auto()
    BROKEN = auto()
    DRAINED = auto()
    KEPT = auto()
    BUSY = auto()  # its compute is full
    NORMAL = auto()


def _is_broken(gpu: Gpu, room: Room) -> bool:
    return bool(gpu.problem) and not gpu.sliced and not room.offers  # a suspect card may keep off only some jobs


def _node_condition(node: Node, room: Mapping[str, Room], has_unknown_jobs: bool, now: float) -> NodeCondition:
    is_drained = node.drain is not None and not node.drain.left_s
    if node.state == "offline":
        return NodeCondition.OFF if is_drained and not has_unknown_jobs else NodeCondition.OFFLINE
    if not is_responsive(node, now):
        return NodeCondition.LATE
    broken = [_is_broken(gpu, room[gpu.uuid]) for gpu in node.gpus if not gpu.sliced]
    if node.problem or (broken and all(broken)):
        return NodeCondition.BROKEN
    if any(broken):
        return NodeCondition.DEGRADED
    return NodeCondition.DRAINED if is_drained else NodeCondition.UP


def _gpu_condition(gpu: Gpu, room: Room, of_node: NodeCondition, node: Node) -> GpuCondition:
    if of_node in (NodeCondition.OFFLINE, NodeCondition.LATE):
        return GpuCondition.SILENT
    if of_node is not NodeCondition.OFF and (node.problem or _is_broken(gpu, room)):
        return GpuCondition.BROKEN
    if gpu.drained or node.state != "up":
        return GpuCondition.DRAINED
    if room.kept:
        return GpuCondition.KEPT
    return GpuCondition.BUSY if _computes_fully(gpu) or room.obstacle is Obstacle.BUSY else GpuCondition.NORMAL


def _computes_fully(gpu: Gpu) -> bool:
    return (gpu.util or 0) >= FULL_UTIL


def _worth_showing(room: Room) -> Room:
    offers = tuple(offer for offer in room.offers if offer.mib >= MIN_ROOM_MIB)
    return Room(offers, room.obstacle or (Obstacle.ROOM if room.offers and not offers else None), room.kept)


def _why_no_room(gpu: Gpu, room: Room) -> str:
    if room.offers:
        return ""
    if is_empty(gpu) and room.obstacle and Obstacle.NOT_EMPTY <= room.obstacle <= Obstacle.BUSY:
        return "job starting"  # only a start that the scheduler has planned can have filled it
    if room.obstacle:
        return NO_ROOM.get(room.obstacle, room.obstacle.name.lower().replace("_", " "))
    return f"kept for job {room.kept.job}" if room.kept else "for short jobs"


def _gpu(gpu: Gpu, room: Room, condition: GpuCondition, unknown: Sequence[Job]) -> Document:
    parts = shares.split(gpu)
    return {
        "index": gpu.index,
        "name": gpu.name,
        "condition": condition,
        "problem": gpu.problem,
        "parent": gpu.parent,
        "sliced": gpu.sliced,
        "total_mib": gpu.total_mib,
        "util": gpu.util,
        "split": parts._asdict() if parts else None,
        "in_use": not is_idle(gpu) or _computes_fully(gpu),
        "is_empty": is_empty(gpu),
        "offers": [offer._asdict() for offer in room.offers],
        "why_no_room": _why_no_room(gpu, room),
        "kept": room.kept._asdict() if room.kept else None,
        "jobs": [
            {"id": c.job, "user": c.user, "used_mib": c.used_mib, "reserved_mib": c.reserved_mib}
            for c in sorted(gpu.claims, key=lambda claim: claim.since)
            if c.job is not None
        ],
        "unknown": [{"id": job.id, "user": job.user} for job in unknown],
        "outside": [outsider._asdict() for outsider in shares.outsiders(gpu)],
    }


def _notes(node: Node, condition: NodeCondition, now: float) -> list[str]:
    drains = [node.drain.describe("drained" if node.state == "offline" else "draining")] if node.drain else []
    silence = format_duration(now - node.seen_at)
    if node.state == "offline":
        return [*drains, f"off for {silence}" if condition is NodeCondition.OFF else f"silent for {silence}"]
    notes = [f"stepped aside: {node.problem}"] if node.problem else list(node.refusals.values())[:MAX_REFUSALS_SHOWN]
    if condition is NodeCondition.LATE:
        notes.insert(0, f"has missed its heartbeats; these figures are {silence} old")
    return notes + drains + [f"GPU {gpu.index} {gpu.drain.describe('is drained')}" for gpu in node.gpus if gpu.drain]


def _node(node: Node, room: Mapping[str, Room], unknown: Sequence[Job], now: float) -> Document:
    # The unknown jobs that have a rank on this node, each with its GPUs there.
    claimed = {claim.job for gpu in node.gpus for claim in gpu.claims if node.state != "offline"}
    places = ((job, place) for job in unknown if job.id not in claimed for place in job.places)
    here = [(job, place["devices"]) for job, place in places if place["node"] == node.name]
    condition = _node_condition(node, room, bool(here), now)
    gpus = []
    for gpu in node.gpus:
        unknown_here = [job for job, devices in here if gpu.index in devices]
        gpus.append(_gpu(gpu, room[gpu.uuid], _gpu_condition(gpu, room[gpu.uuid], condition, node), unknown_here))
    return {
        "name": node.name,
        "state": node.state,
        "condition": condition,
        "notes": _notes(node, condition, now),
        "free": free_resources(node),
        "gpus": gpus,
    }


def document(client: Client, user: str | None = None) -> Document:
    """Return the nodes, the counts of jobs, and who uses what. The room is that user's, or else this process's."""
    view, user = View(client.connection), user or config.user_name()
    nodes, unknown = view.nodes(), view.unknown_jobs()
    room = {uuid: _worth_showing(found) for uuid, found in view.room_for(user).items()}
    users, unknown_of = shares.by_user(nodes), Counter(job.user for job in unknown)
    holdings = {name: users.get(name, shares.Holdings()) for name in sorted({*users, *unknown_of})}
    return {
        "now": view.roster.now,
        "counts": view.counts(),
        "limits": asdict(view.roster.limits),
        "room_for": user,
        "members": sorted({user, config.user_name(), *view.members()}),
        "nodes": [_node(node, room, unknown, view.roster.now) for node in nodes],
        "users": [
            asdict(held) | {"name": name, "gpus": len(held.gpus), "jobs": len(held.jobs), "unknown": unknown_of[name]}
            for name, held in holdings.items()
        ],
    }
