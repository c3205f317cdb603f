"""What the page reads. Each document has a bounded size, however many jobs wait and however much one prints."""

from dataclasses import asdict
from typing import Any, NamedTuple

from gpuqueue import config
from gpuqueue.client import selection
from gpuqueue.client.logs import Log
from gpuqueue.client.views import MOST_BATCHES_SHOWN, Filter, View
from gpuqueue.dashboard import shares
from gpuqueue.errors import InputError
from gpuqueue.hardware import Gpu, Node
from gpuqueue.store import batches, jobs
from gpuqueue.store.connection import Store
from gpuqueue.text import printable, shorten
from gpuqueue.units import format_ids, plural

ENDED_BATCHES_SHOWN = 3
MOST_LISTED_CHARS = 400
MOST_LOG_BYTES = 256 * 1024

Document = dict[str, Any]


class LogPart(NamedTuple):
    data: bytes
    start: int  # later than was asked for, if too much had been written since
    next: int
    complete: bool
    note: str


def harmless(value: Any) -> Any:
    """The page shows text as text. This also spells out the characters that would hide or reorder it."""
    if isinstance(value, str):
        return "\n".join(map(printable, value.split("\n")))
    if isinstance(value, dict):
        return {key: harmless(item) for key, item in value.items()}
    return list(map(harmless, value)) if isinstance(value, list | tuple) else value


def _gpu(gpu: Gpu) -> Document:
    parts = shares.split(gpu)
    return {
        "index": gpu.index,
        "name": gpu.name,
        "problem": gpu.problem,
        "total_mib": gpu.total_mib,
        "util": gpu.util,
        "split": parts._asdict() if parts else None,
        "jobs": [
            {"id": c.job, "user": c.user, "used_mib": c.used_mib, "reserved_mib": c.reserved_mib}
            for c in sorted(gpu.claims, key=lambda claim: claim.since)
            if c.job is not None
        ],
        "outsiders": sorted({user for user, _ in shares.outsiders(gpu)}),
    }


def _node(node: Node) -> Document:
    return {
        "name": node.name,
        "state": node.state,
        "seen_at": node.seen_at,
        "notes": [f"stepped aside: {node.problem}"] if node.problem else list(node.refusals.values())[:3],
        "gpus": [_gpu(gpu) for gpu in node.gpus],
    }


def overview(store: Store) -> Document:
    view = View(store)
    nodes = view.nodes()
    still_open = batches.still_open(store, MOST_BATCHES_SHOWN + 1)
    shown = still_open[:MOST_BATCHES_SHOWN] + batches.lately_ended(store, ENDED_BATCHES_SHOWN)
    return {
        "now": view.roster.now,
        "counts": view.counts([jobs.EVERY_ID]),
        "nodes": [_node(node) for node in nodes],
        "users": [
            asdict(holdings) | {"name": name, "gpus": len(holdings.gpus), "jobs": len(holdings.jobs)}
            for name, holdings in sorted(shares.by_user(nodes).items())
        ],
        "batches": [batch.to_json() for batch in view.batches(list({batch.id: batch for batch in shown}.values()))],
        "more_batches": len(still_open) > MOST_BATCHES_SHOWN,
    }


def job_list(store: Store, wanted: Filter, limit: int) -> Document:
    view = View(store)
    ids, truncated = view.find(wanted, limit)
    listed = [
        job.to_json() | {"command": shorten(job.command, MOST_LISTED_CHARS)}
        for job in view.describe(jobs.read(store, ids), most_after=0)
    ]
    batch = view.batches(batches.read(store, [] if wanted.batch is None else [wanted.batch]))
    return {
        "now": view.roster.now,
        "jobs": listed,
        "truncated": truncated,
        "batch": batch[0].to_json() if batch else None,
    }


def one_job(store: Store, job_id: str) -> Document:
    view, record = View(store), selection.one_job(store, job_id)
    if not (found := view.describe([record], most_after=None)):
        raise selection.no_such_job(range(record.id, record.id + 1))
    return {
        "now": view.roster.now,
        "job": found[0].to_json() | {"after": format_ids(found[0].after, 10)},
        "attempts": [asdict(attempt) for attempt in jobs.attempts(store, record.id)],
        "samples": jobs.samples(store, record.id),
    }


def log_part(store: Store, job_id: str, attempt: int, offset: int) -> LogPart:
    """The newest of what an attempt has written after `offset`."""
    record = selection.one_job(store, job_id)
    if not 1 <= attempt <= record.attempt:
        raise InputError(f"job {record.id} has had {plural(record.attempt, 'attempt')}.")
    over = attempt < record.attempt or record.state != "running"
    notes: list[str] = []
    end = Log(store, attempt, lines=0)  # asking for no lines finds the end
    list(end.pieces(record, notes.append))
    start = max(offset, end.offset - MOST_LOG_BYTES)
    log, data = Log(store, attempt, start), b""
    if start < end.offset or notes:
        for piece in log.pieces(record, notes.append):
            data += piece
            if log.offset >= end.offset:
                break
    return LogPart(data, start, log.offset, over, notes[0] if notes else "")


def other_owners(store: Store, ids: list[int], batch: int | None) -> list[str]:
    """Whose jobs these are, apart from the dashboard's own user."""
    owners = {record.user for record in jobs.read(store, ids)}
    if batch is not None:
        owners.add(selection.one_batch(store, batch).user)
    return sorted(owners - {config.user_name()})
