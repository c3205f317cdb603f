"""Draws the description of one job that `show` prints."""

import sys
import time
from collections.abc import Sequence

from gpuqueue import config
from gpuqueue.cli.common import folded
from gpuqueue.cli.render.cluster import where
from gpuqueue.cli.render.table import paint, state_colour
from gpuqueue.local.checkout import code_version
from gpuqueue.model.descriptions import host_use, memory_source, undo_notes
from gpuqueue.model.jobs import Attempt, Batch, Job
from gpuqueue.model.resources import RAM
from gpuqueue.model.text import printable, some_names
from gpuqueue.model.units import format_duration, format_ids, format_size

LABEL_WIDTH = 11
FOLDED_FIELDS = ("Reason", "Unchecked", "Outputs", "Undone", "Attempts")
MAX_OUTPUTS_SHOWN = 10


def code_changes(batches: Sequence[Batch]) -> list[str]:
    """Return a warning for each of these batches whose code has changed since it was submitted.

    Other users' batches are left out, because git would run any program that their checkout's settings name.
    """
    mine = [batch for batch in batches if batch.code_version and batch.user == config.user_name()]
    now = {cwd: code_version(cwd) for cwd in {batch.cwd for batch in mine}}
    return [
        f"the code in {batch.cwd} has changed since batch {batch.id} was submitted; a job reads it when it starts"
        for batch in mine
        if now[batch.cwd] not in (None, batch.code_version)
    ]


def _when(moment: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment)) if moment else ""


def _gpus(job: Job) -> str:
    count = f"{job.gpus} on each of {job.nodes} nodes" if job.nodes > 1 else str(job.gpus)
    return f"{count}, on {where(job)}" if job.node else count


def _memory(job: Job) -> str:
    parts = [f"{format_size(job.mem_mib)} ({memory_source(job.mem_source)})"] if job.mem_mib else []
    parts += [f"{label} {format_size(mib)}" for label, mib in (("now", job.used_mib), ("peak", job.peak_mib)) if mib]
    if job.mem_mib and job.peak_mib:
        parts[-1] += f" ({job.peak_mib / job.mem_mib:.0%} of that)"
    return ", ".join(parts) or ("not measured" if job.gpus else "")


def _host(job: Job) -> str:
    texts = host_use(job)
    return ", ".join(texts[one] if one is RAM else one.describe(getattr(job, one.key)) for one in texts)


def _attempt(attempt: Attempt) -> str:
    outcome = attempt.reason or attempt.outcome
    code = f", code {attempt.code}" if attempt.code else ""
    nodes = " and ".join(placement.node for placement in attempt.placements)
    peak = f", peak {format_size(attempt.peak_mib)}" if attempt.peak_mib else ""
    return f"{attempt.number}. on {nodes}, {format_duration(attempt.seconds)}{peak}{code}: {outcome}"


def job_lines(job: Job, attempts: Sequence[Attempt], options: str) -> list[str]:
    ran = f" after {format_duration(job.finished_at - job.started_at)}" if job.finished_at and job.started_at else ""
    fields = {
        "Name": job.name,
        "Reason": job.reason,
        "Exit code": "" if job.exit_code is None else str(job.exit_code),
        "Command": job.command,
        "Directory": job.cwd,
        "Options": options,
        "Code": job.code or "",
        "Snapshot": job.snapshot or "",
        "Unchecked": attempts[-1].unchecked if attempts and ran else "",
        "User": job.user,
        "Batch": str(job.batch),
        "Priority": str(job.priority or ""),
        "After": format_ids(job.after, 10),
        "GPUs": _gpus(job),
        "Memory": _memory(job),
        "Host": _host(job),
        "Compute": "" if job.util is None else f"{job.util}% on average",
        "Process": f"{job.pid} on {job.host or job.node}" if job.pid else "",
        "Port": str(job.port or ""),
        "Service": "" if job.ready is None or job.finished_at else "ready" if job.ready else "not ready",
        "Log": f"{job.log_path} on {job.host or job.node}" if job.log_path else "",
        "Outputs": some_names(job.outputs or (), MAX_OUTPUTS_SHOWN),
        "Undone": "\n".join(undo_notes(job)),
        "Submitted": _when(job.submitted_at),
        "Starts": f"about {_when(job.expected_start_at)}" if job.expected_start_at else "",
        "Started": _when(job.started_at),
        "Ended": _when(job.finished_at) + ran,
        "Forced": job.forced or "",
        "Attempts": "\n".join(map(_attempt, attempts)) if job.attempts > 1 or not ran else "",
    }
    lines = [f"Job {job.id}: {paint(job.state, state_colour(job.state))}{f' ({job.failure})' if job.failure else ''}"]
    for label, value in fields.items():
        for number, text in enumerate(value.split("\n") if value else []):
            # A command or a path stays whole, to be copied.
            whole = f"{'' if number else label:{LABEL_WIDTH}}{printable(text)}"
            first, *more = folded(whole, sys.stdout, LABEL_WIDTH) if label in FOLDED_FIELDS else [whole]
            lines += [paint(first[:LABEL_WIDTH], "dim") + paint(first[LABEL_WIDTH:], None), *more]
    return lines
