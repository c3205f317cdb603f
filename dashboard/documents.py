"""Builds the JSON that the page reads. Each document's size is bounded, however many jobs wait or print."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from gpuqueue.client import Client, jobs, logs
from gpuqueue.client.jobs import View
from gpuqueue.client.select import Filter
from gpuqueue.dashboard import shares
from gpuqueue.errors import GpuqueueError
from gpuqueue.model.descriptions import (
    format_options,
    free_resources,
    host_use,
    memory_source,
    undelivered_notes,
    undo_notes,
)
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.jobs import Job
from gpuqueue.model.nodes import Node
from gpuqueue.model.resources import RESOURCES
from gpuqueue.model.states import ACTIONS, ACTIVE_STATES, DISPLAY_ORDER, ENDED_STATES, WAITING_STATES
from gpuqueue.model.text import printable, shorten
from gpuqueue.model.units import format_ids
from gpuqueue.model.usage import DAY_S, Figure, GpuState, Report, Sums, hours
from gpuqueue.scheduling.fit import Obstacle, is_idle
from gpuqueue.scheduling.room import Room

MAX_RUNNING_LISTED = 2000
MAX_LISTED_CHARS = 400
MAX_LOG_BYTES = 256 * 1024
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

Document = dict[str, Any]


def printable_json(value: Any) -> Any:
    """Return a JSON value with control characters in its strings escaped, since they could hide or reorder text."""
    if isinstance(value, str):
        return "\n".join(map(printable, value.split("\n")))
    if isinstance(value, dict):
        return {key: printable_json(item) for key, item in value.items()}
    return list(map(printable_json, value)) if isinstance(value, list | tuple) else value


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


def states_module() -> str:
    """Return the JavaScript module from which the page imports the states and the actions."""
    exports = {
        "STATES": DISPLAY_ORDER,
        "ACTIVE": ACTIVE_STATES,
        "WAITING": WAITING_STATES,
        "ENDED": ENDED_STATES,
        "ACTIONS": {
            name: {"label": name.capitalize(), "done": action.past_tense, "states": action.states}
            for name, action in ACTIONS.items()
            if action.has_button
        },
    }
    return "".join(f"export const {name} = {json.dumps(value)};\n" for name, value in exports.items())


def overview(client: Client) -> Document:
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


def batch_list(client: Client, first: int, count: int) -> Document:
    """Return one page of the batches."""
    view = View(client.connection)
    found, total = view.page_of_batches(first, count)
    return {"now": view.roster.now, "batches": [batch.to_json() for batch in found], "total": total}


def job_list(client: Client, wanted: Filter, limit: int) -> Document:
    """Return the jobs that pass a filter: up to `limit`, and more where that is needed to show all that run."""
    view = View(client.connection)
    active = sum(count for state, count in view.counts().items() if state in ACTIVE_STATES)
    ids, truncated = view.find(wanted, limit + min(MAX_RUNNING_LISTED, active))
    listed = [
        job.to_json() | {"command": shorten(job.command, MAX_LISTED_CHARS)} for job in view.read(ids, max_after=0)
    ]
    batch = view.batches(jobs.read_batches(client.connection, [] if wanted.batch is None else [wanted.batch]))
    return {
        "now": view.roster.now,
        "jobs": listed,
        "truncated": truncated,
        "batch": batch[0].to_json() if batch else None,
    }


def one_job(client: Client, job_id: str) -> Document:
    """Return a job with its ended attempts, and the memory samples of the one that runs."""
    job = client.job(job_id)
    return {
        "now": View(client.connection).roster.now,
        "job": job.to_json() | {"after": format_ids(job.after, 10)},
        "attempts": [asdict(attempt) for attempt in client.attempts(job)],
        "memory_source": memory_source(job.mem_source),
        "options": format_options(jobs.options(client.connection, job.id)),
        "notes": [
            note for batch in jobs.read_batches(client.connection, [job.batch]) for note in undelivered_notes(batch)
        ],
        "undone": undo_notes(job),
        "host_use": {resource.label.capitalize(): text for resource, text in host_use(job).items()},
        "samples": jobs.samples(client.connection, job),
    }


def download(client: Client, job_id: str, attempt: int, rank: int = 0) -> tuple[str, Iterator[bytes]]:
    """Return a file's name and an attempt's log. If that is not all there, the file itself says so."""
    job = client.job(job_id)
    notes: list[str] = []
    pieces = logs.stream(client.connection, job, attempt=attempt, rank=rank, notice=notes.append)
    first = next(pieces, b"")  # a missing log fails here, while the HTTP status can still say so

    def content() -> Iterator[bytes]:
        if notes:
            yield b"[gpuqueue: this is only the end of the log; its node does not answer, or no longer has it]\n"
        yield first
        try:
            yield from pieces
        except GpuqueueError as error:
            yield f"\n[gpuqueue: the download broke off here: {str(error).splitlines()[0]}]\n".encode()

    parts = [f"job-{job.id}", str(attempt), f"rank{rank}" if rank else "", "end-only" if notes else "", "log"]
    return ".".join(filter(None, parts)), content()


def use_over_time(report: Report) -> Document:
    """Return the period's total, and the parts of each day's bar in hours."""
    days = [{"start": day * DAY_S, **_bar(report.by_day.get(day, {}))} for day in report.days]
    return {"total": report.total, "days": days}


def _bar(sums: Sums) -> dict[str, float]:
    """Return the GPUs' time in each state. A day on which no worker noted that has only its jobs' hours."""
    parts = {state.name.lower(): hours(sums, state) for state in GpuState}
    return parts | {"unwatched": 0 if any(parts.values()) else hours(sums, Figure.GPUS)}
