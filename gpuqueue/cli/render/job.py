"""One job, in full."""

import sys
import time
from collections.abc import Sequence

from gpuqueue import config
from gpuqueue.checkout import code_version
from gpuqueue.cli.common import folded
from gpuqueue.cli.render.cluster import where
from gpuqueue.cli.render.table import STATE_COLOURS, paint
from gpuqueue.model import Attempt, Job
from gpuqueue.store import batches
from gpuqueue.store.connection import Store
from gpuqueue.text import printable
from gpuqueue.units import format_duration, format_ids, format_size

LABEL_WIDTH = 11
PROSE = ("Reason", "Attempts")
SOURCES = {
    "declared": "declared",
    "history": "from earlier runs",
    "probe": "measured in this batch",
    "oom": "raised after running out",
}


def code_changes(store: Store, numbers: Sequence[int]) -> list[str]:
    """Only for my own batches: git runs what a checkout's settings tell it to."""
    mine = [batch for batch in batches.read(store, numbers) if batch.code_version and batch.user == config.user_name()]
    now = {cwd: code_version(cwd) for cwd in {batch.cwd for batch in mine}}
    return [
        f"the code in {batch.cwd} has changed since batch {batch.id} was submitted; a job reads it when it starts"
        for batch in mine
        if now[batch.cwd] not in (None, batch.code_version)
    ]


def _when(moment: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment)) if moment else ""


def _memory(job: Job) -> str:
    parts = [f"{format_size(job.mem_mib)} ({SOURCES.get(job.mem_source or '', 'reserved')})"] if job.mem_mib else []
    parts += [f"{label} {format_size(mib)}" for label, mib in (("now", job.used_mib), ("peak", job.peak_mib)) if mib]
    return ", ".join(parts) or ("not measured" if job.gpus else "")


def _attempt(attempt: Attempt) -> str:
    outcome = attempt.reason or ("succeeded" if attempt.exit_code == 0 else "cancelled")
    return f"{attempt.number}. on {attempt.placements[0].node}, {format_duration(attempt.seconds)}: {outcome}"


def job_lines(job: Job, attempts: Sequence[Attempt]) -> list[str]:
    ran = f" after {format_duration(job.finished_at - job.started_at)}" if job.finished_at and job.started_at else ""
    fields = {
        "Name": job.name,
        "Reason": job.reason,
        "Exit code": "" if job.exit_code is None else str(job.exit_code),
        "Command": job.command,
        "Directory": job.cwd,
        "User": job.user,
        "Batch": str(job.batch),
        "Priority": str(job.priority or ""),
        "After": format_ids(job.after, 10),
        "GPUs": f"{job.gpus}{', on ' * bool(job.node)}{where(job)}",
        "Memory": _memory(job),
        "Submitted": _when(job.submitted_at),
        "Started": _when(job.started_at),
        "Ended": _when(job.finished_at) + ran,
        "Forced": job.forced or "",
        "Attempts": "\n".join(map(_attempt, attempts)) if job.attempts > 1 or not job.finished_at else "",
    }
    lines = [
        f"Job {job.id}: {paint(job.state, STATE_COLOURS.get(job.state))}{f' ({job.failure})' if job.failure else ''}"
    ]
    for label, value in fields.items():
        for number, text in enumerate(value.split("\n") if value else []):
            # A command or a path stays whole, to be copied.
            whole = f"{'' if number else label:{LABEL_WIDTH}}{printable(text)}"
            first, *more = folded(whole, sys.stdout, LABEL_WIDTH) if label in PROSE else [whole]
            lines += [paint(first[:LABEL_WIDTH], "dim") + paint(first[LABEL_WIDTH:], None), *more]
    return lines
