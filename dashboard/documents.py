"""Builds the JSON that the page reads. Each document's size is bounded, however many jobs wait or print."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

from gpuqueue import config
from gpuqueue.client import Client, actions, jobs, logs, select
from gpuqueue.client.jobs import View
from gpuqueue.client.select import Filter, searched_id
from gpuqueue.dashboard import actions as page_actions
from gpuqueue.errors import GpuqueueError
from gpuqueue.model.descriptions import (
    format_options,
    host_use,
    memory_source,
    undelivered_notes,
    undo_notes,
)
from gpuqueue.model.spreadsheet import jobs_csv
from gpuqueue.model.states import ACTIONS, ACTIVE_STATES, DISPLAY_ORDER, ENDED_STATES, WAITING_STATES
from gpuqueue.model.text import printable, shorten
from gpuqueue.model.units import format_ids, parse_ranges
from gpuqueue.model.usage import DAY_S, Figure, GpuState, Report, Sums, hours

MAX_RUNNING_LISTED = 2000
MAX_LISTED_CHARS = 400
MAX_LOG_BYTES = 256 * 1024

Document = dict[str, Any]


def printable_json(value: Any) -> Any:
    """Return a JSON value with control characters in its strings escaped, since they could hide or reorder text."""
    if isinstance(value, str):
        return "\n".join(map(printable, value.split("\n")))
    if isinstance(value, dict):
        return {key: printable_json(item) for key, item in value.items()}
    return list(map(printable_json, value)) if isinstance(value, list | tuple) else value


def states_module() -> str:
    """Return the JavaScript module from which the page imports the states and the actions."""
    exports = {
        "STATES": DISPLAY_ORDER,
        "ACTIVE": ACTIVE_STATES,
        "WAITING": WAITING_STATES,
        "ENDED": ENDED_STATES,
        "ACTIONS": {
            name: {"label": name.capitalize(), "states": action.states}
            for name, action in ACTIONS.items()
            if action.has_button
        },
    }
    return "".join(f"export const {name} = {json.dumps(value)};\n" for name, value in exports.items())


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
    available = actions.available(client.connection, ids)
    listed = [
        job.to_json() | {"command": shorten(job.command, MAX_LISTED_CHARS), "actions": available.get(job.id, [])}
        for job in view.read(ids, max_after=0)
    ]
    batch = view.batches(jobs.read_batches(client.connection, [] if wanted.batch is None else [wanted.batch]))
    # The buttons for all that pass take only my own jobs, unless the filter names a user or a batch.
    steered = wanted if wanted.user or batch else replace(wanted, user=config.user_name())
    if wanted == Filter():
        offered = {}
    elif truncated:
        offered = page_actions.offered(client, view, steered)
    else:
        offered = _offered_for([job for job in listed if steered.user in (None, job["user"])])
    return {
        "now": view.roster.now,
        "jobs": listed,
        "truncated": truncated,
        "first": searched_id(wanted.text),
        "offered": offered,
        "batch": batch[0].to_json() if batch else None,
    }


def _offered_for(listed: Sequence[Document]) -> dict[str, list[str]]:
    """Return what `actions.offered` does, for a list that is whole."""
    states = {name: {job["state"] for job in listed if name in job["actions"]} for name in ACTIONS}
    return {name: sorted(some) for name, some in states.items() if some and ACTIONS[name].has_button}


def job_table(client: Client, wanted: Filter, ticked: str | None, zone: str | None) -> bytes:
    """Return a CSV file of the ticked jobs, or else of all that pass the filter. Its dates are in the viewer's zone."""
    view = View(client.connection)
    ids = select.existing(client.connection, parse_ranges([ticked])) if ticked else view.find(wanted, None)[0]
    return jobs_csv(view.read(ids), zone or "UTC", for_spreadsheet=True)


def one_job(client: Client, job_id: str) -> Document:
    """Return a job with its ended attempts, and the memory samples of the one that runs."""
    job = client.job(job_id)
    available = actions.available(client.connection, [job.id])
    return {
        "now": View(client.connection).roster.now,
        "job": job.to_json() | {"after": format_ids(job.after, 10), "actions": available.get(job.id, [])},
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
