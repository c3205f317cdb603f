"""Writes what a batch's messages say."""

from itertools import islice
from typing import Literal

from gpuqueue.messages import Message
from gpuqueue.model.descriptions import how_to_go_on
from gpuqueue.model.jobs import Batch
from gpuqueue.model.states import DISPLAY_ORDER, ENDED_STATES, JobState
from gpuqueue.model.units import plural
from gpuqueue.store import jobs
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Record
from gpuqueue.store.notices import Notice

FAILURES_SHOWN = 3


def message_for(store: Store, batch: Batch, notice: Notice) -> Message:
    """Return the message, with the batch's jobs as they are now."""
    states = ENDED_STATES if notice.event == "end" else DISPLAY_ORDER
    counts = {state.value: batch.counts[state] for state in states if state != JobState.UNKNOWN}
    totals = ", ".join(f"{count} {state}" for state, count in counts.items() if count)
    failed = _failed_jobs(store, batch, notice)
    lines = [f"Job {record.id} ({record.spec.name}): {record.reason}" for record in failed]
    match notice.event:
        case "start":
            news = f"has started, with job {notice.job}"
        case "failure":
            news = f"has its first failure, in job {notice.job}"
        case "held":
            news = f"is held: {notice.why_held}"
            lines.append(how_to_go_on(batch))
        case "summary":
            parts = (plural(notice.covers[event], event) for event in ("start", "failure") if event in notice.covers)
            news = f"has had {' and '.join(parts)} since its last message"
        case "end":
            news = f"has ended: {totals}"
    if notice.event != "end":
        lines.insert(0, f"Its jobs: {totals}.")
    kind: Literal["info", "success", "failure"] = "info"
    if failed:
        kind = "failure"
    elif notice.event == "end" and counts[JobState.SUCCEEDED] == len(batch.ids):
        kind = "success"
    failures = [{"id": record.id, "name": record.spec.name, "reason": record.reason} for record in failed]
    fields = {"event": notice.event, "batch": batch.id, "user": batch.user, "counts": counts, "failures": failures}
    return Message(f"gpuqueue: {batch.user}'s batch {batch.id} ({batch.name}) {news}.", lines, kind, fields)


def _failed_jobs(store: Store, batch: Batch, notice: Notice) -> list[Record]:
    """Return the failures to list: at the end the first ones, and before that the latest."""
    count = FAILURES_SHOWN if notice.event in ("end", "held") else min(FAILURES_SHOWN, notice.covers.get("failure", 0))
    order: jobs.Order = "oldest" if notice.event == "end" else "lately_ended"
    ids = [job_id for job_id, _ in islice(jobs.scan(store, [JobState.FAILED], batch.ids, order, count), count)]
    if notice.event == "failure":
        ids = list(dict.fromkeys([notice.job, *ids]))[:count]
    return [record for record in jobs.read(store, sorted(ids)) if record.state == JobState.FAILED]
