"""Builds the JSON that the page reads. Each document's size is bounded, however many jobs wait or print."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from gpuqueue.client import Client
from gpuqueue.client.history import SOURCES, attempt_outcome, webhook_notes
from gpuqueue.client.job_options import JobOptions
from gpuqueue.client.listing import Filter
from gpuqueue.client.logs import Logs
from gpuqueue.client.lookup import Lookup
from gpuqueue.client.overview import Overview
from gpuqueue.client.rules import unkept
from gpuqueue.dashboard import shares
from gpuqueue.errors import GpuqueueError
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.jobs import Job
from gpuqueue.model.nodes import Node
from gpuqueue.model.text import printable, shorten
from gpuqueue.model.units import format_ids
from gpuqueue.scheduling.fit import is_idle
from gpuqueue.scheduling.room import Room

MOST_RUNNING_LISTED = 2000
MOST_LISTED_CHARS = 400
MOST_LOG_BYTES = 256 * 1024
# The page's words for each obstacle that would keep the user's next job off a GPU. Others are shown by name.
NO_ROOM = {
    "POOL": "private run",
    "USER": "not my worker",
    "REFUSED": "stepped aside",
    "UNAVAILABLE": "closed",
    "CORES": "cores full",
    "LIMIT": "my GPU limit",
    "RAM": "no host memory",
    "OUTSIDERS": "used by hand",
    "NOT_EMPTY": "taken",
    "ROOM": "full",
    "JOB_COUNT": "at job limit",
    "BUSY": "compute full",
}

Document = dict[str, Any]


def harmless(value: Any) -> Any:
    """Return the value with the characters spelled out that would hide or reorder its texts on the page."""
    if isinstance(value, str):
        return "\n".join(map(printable, value.split("\n")))
    if isinstance(value, dict):
        return {key: harmless(item) for key, item in value.items()}
    return list(map(harmless, value)) if isinstance(value, list | tuple) else value


def _why_none(room: Room) -> str:
    if room.kept_for is not None:
        return f"kept for job {room.kept_for}"
    return NO_ROOM.get(room.obstacle.name, room.obstacle.name.lower().replace("_", " ")) if room.obstacle else ""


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
        "why_no_room": _why_none(room),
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
        "host": node.host_json(),
        "gpus": [_gpu(gpu, room[gpu.uuid], here) for gpu in node.gpus],
    }


def overview(client: Client) -> Document:
    """Return the nodes, the counts of jobs, and who uses what."""
    view, more = Lookup(client).view(), Overview(client)
    nodes, room, unknown = view.nodes(), more.room(view), more.unknown_jobs(view)
    users, unknown_of = shares.by_user(nodes), Counter(job.user for job in unknown)
    holdings = {name: users.get(name, shares.Holdings()) for name in sorted({*users, *unknown_of})}
    return {
        "now": view.roster.now,
        "counts": view.counts(),
        "limits": asdict(view.roster.limits),
        "warnings": unkept(view.roster.limits, view.roster.nodes),
        "nodes": [_node(node, room, unknown) for node in nodes],
        "users": [
            asdict(held) | {"name": name, "gpus": len(held.gpus), "jobs": len(held.jobs), "unknown": unknown_of[name]}
            for name, held in holdings.items()
        ],
    }


def batch_list(client: Client, first: int, count: int) -> Document:
    """Return one page of the batches."""
    view = Lookup(client).view()
    found, total = Overview(client).batches(view, first, count)
    return {"now": view.roster.now, "batches": [batch.to_json() for batch in found], "total": total}


def job_list(client: Client, wanted: Filter, limit: int) -> Document:
    """Return the jobs that pass a filter: up to `limit`, and more where that is needed to show all that run."""
    lookup = Lookup(client)
    view = lookup.view()
    counts = view.counts()
    ids, truncated = view.find(wanted, limit + min(MOST_RUNNING_LISTED, counts["running"] + counts["unknown"]))
    listed = [
        job.to_json() | {"command": shorten(job.command, MOST_LISTED_CHARS)}
        for job in lookup.jobs(ids, most_after=0, view=view)
    ]
    batch = view.batches(lookup.batches([] if wanted.batch is None else [wanted.batch]))
    return {
        "now": view.roster.now,
        "jobs": listed,
        "truncated": truncated,
        "batch": batch[0].to_json() if batch else None,
    }


def one_job(client: Client, job_id: str) -> Document:
    """Return a job with its attempts, and the chart of the latest one."""
    lookup, job = Lookup(client), client.job(job_id)
    return {
        "now": lookup.view().roster.now,
        "job": job.to_json() | {"after": format_ids(job.after, 10)},
        "attempts": [asdict(attempt) | {"outcome": attempt_outcome(attempt, job)} for attempt in client.attempts(job)],
        "memory_source": SOURCES.get(job.mem_source or "", "reserved"),
        "options": JobOptions(client).typed(job),
        "notes": [note for batch in lookup.batches([job.batch]) for note in webhook_notes(batch)],
        "samples": lookup.samples(job),
    }


def download(client: Client, job_id: str, attempt: int, rank: int = 0) -> tuple[str, Iterator[bytes]]:
    """Return a file's name and an attempt's log. If that is not all there, the file itself says so."""
    job = client.job(job_id)
    notes: list[str] = []
    pieces = Logs(client).stream(job, attempt, None, False, notes.append, rank)
    first = next(pieces, b"")  # a missing log fails here, while the HTTP status can still say so

    def content() -> Iterator[bytes]:
        if notes:
            yield b"[gpuqueue: this is only the end of the log; its node does not answer, or no longer has it]\n"
        yield first
        try:
            yield from pieces
        except GpuqueueError as error:
            yield f"\n[gpuqueue: the download broke off here: {str(error).splitlines()[0]}]\n".encode()

    return f"job-{job.id}.{attempt}{f'.rank{rank}' * bool(rank)}{'.end-only' * bool(notes)}.log", content()
