"""Draws the cluster as `ls` and `top` show it."""

import re
import time
from collections.abc import Mapping, Sequence

from gpuqueue.cli.render.cutting import MIN_CUT_WIDTH, cut, width_of
from gpuqueue.cli.render.table import Cell, Column, line, state_colour, table_lines
from gpuqueue.model.descriptions import free_resources
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.jobs import Batch, Cluster, Job
from gpuqueue.model.nodes import Node
from gpuqueue.model.resources import RESOURCES
from gpuqueue.model.states import DISPLAY_ORDER, ENDED_STATES, JobState
from gpuqueue.model.units import format_clock, format_duration, format_size, plural

BAR_WIDTHS = (6, 30)  # the least and the most; a memory bar takes a third of what the other columns leave
OTHER_COLUMNS_WIDTH = 38
BRAND_PREFIX = re.compile(r"^(NVIDIA |GeForce |Tesla )+")
MIG_CARD_PREFIX = re.compile(r"^.* (?=MIG )")
BATCH_NAME_WIDTH = 24
JOB_COLUMNS_WIDTH = 46  # about the width of the columns before a job's name
SHOWN_FREE_SHARE = 0.75  # a measured resource, such as host memory, is worth a line once less than this is free


def gib(mib: float | None) -> str:
    return "-" if mib is None else format_size(mib, "G")


def counts_text(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{counts[state]:,} {state}" for state in DISPLAY_ORDER if counts.get(state)) or "no jobs"


def where(job: Job) -> str:
    """Return the job's nodes and GPUs, such as `a:0,1` or `a:0 b:0`, or "" if it has not started."""
    return " ".join(f"{place['node']}:{','.join(map(str, place['devices'])) or 'cpu'}" for place in job.places)


def _where_in_short(job: Job, width: int) -> str:
    if job.nodes == 1 or 0 < width_of(where(job)) <= width:
        return where(job)
    return f"{job.node}+{job.nodes - 1}" if job.node else f"{job.nodes} nodes"


def _node_notes(node: Node) -> list[Cell]:
    """Return why the node refuses jobs, and its free resources once jobs have been promised enough to matter."""
    warnings = [f"stepped aside: {node.problem}"] if node.problem else []
    if node.drain:
        warnings.append(node.drain.describe("draining"))
    notes: list[Cell] = [[(text, "yellow")] for text in [*warnings, *node.refusals.values()][:3]]
    if any(
        node.free[resource.key] < node.offered[resource.key] * (SHOWN_FREE_SHARE if resource.is_measured else 1)
        for resource in RESOURCES
    ):
        notes.append([(f"free: {free_resources(node)}", "dim")])
    return notes


def memory_bar(gpu: Gpu, width: int) -> Cell:
    """Return a bar in four parts: what jobs use, what others use, what is reserved but unused, and what is free."""
    if not gpu.total_mib or gpu.used_mib is None:
        return ""
    ours_mib = min(gpu.used_mib, sum(claim.used_mib for claim in gpu.claims))
    promised_mib = gpu.used_mib + sum(claim.untaken_mib for claim in gpu.claims)
    ours, used, promised = (
        min(width, round(width * m / gpu.total_mib)) for m in (ours_mib, gpu.used_mib, promised_mib)
    )
    return [
        ("█" * ours, "cyan"),
        ("█" * (used - ours), "yellow"),
        ("▒" * (promised - used), "cyan"),
        ("░" * (width - promised), "dim"),
    ]


def _users(gpu: Gpu) -> Cell:
    """Return the ids of the jobs on a GPU, and who uses it outside the queue."""
    if gpu.sliced:
        return [("cut into MIG slices", "dim")]
    if gpu.problem:
        return [("unavailable", "red")]
    ids = [str(job) for job in sorted(claim.job for claim in gpu.claims if claim.job is not None)]
    by_hand = {claim.user for claim in gpu.claims if claim.job is None}
    by_hand |= {p.user or "?" for p in gpu.processes if gpu.outsiders and not p.claim and not p.graphics}
    outside = f"({', '.join([*sorted(by_hand), 'outside'])})" if by_hand or gpu.outsiders else ""
    return [(" ".join(ids) + " " * bool(ids and outside), None), (outside, "yellow")]


def _model(gpu: Gpu) -> str:
    """Return the part of a GPU's name that tells it from others. For a MIG slice, that is its profile."""
    return (BRAND_PREFIX if gpu.parent is None else MIG_CARD_PREFIX).sub("", gpu.name)


def _gpu_row(gpu: Gpu, is_offline: bool, bar_width: int) -> list[Cell]:
    row: list[Cell] = ["", str(gpu.index), _model(gpu)]
    if is_offline:
        row += [[("offline", "red")], "", "", ""]
    else:
        row += [memory_bar(gpu, bar_width), gib(gpu.free_mib), "-" if gpu.util is None else f"{gpu.util}%", _users(gpu)]
    if gpu.drain:
        row.append([(f"GPU {gpu.index} {gpu.drain.describe('is drained')}", "yellow")])
    if gpu.problem and not gpu.sliced and not is_offline:
        row.append([(gpu.problem, "red")])
    return row


def node_lines(nodes: Sequence[Node], width: int) -> list[str]:
    if not nodes:
        return [line("No worker yet. Start one on each GPU server with `gpuqueue worker`.", width)]
    columns = [
        Column("NODE", max_width=max(12, width // 6), has_names=True),
        Column("GPU"),
        Column("MODEL", max_width=max(14, width // 6)),
        Column("MEMORY"),
        Column("FREE", align="r"),
        Column("UTIL", align="r"),
        Column("JOBS", shrinks_to=MIN_CUT_WIDTH),
    ]
    bar_width = min(BAR_WIDTHS[1], max(BAR_WIDTHS[0], (width - OTHER_COLUMNS_WIDTH) // 3))
    rows: list[list[Cell]] = []
    for node in nodes:
        own = [_gpu_row(gpu, node.state == "offline", bar_width) for gpu in node.gpus] or [[""] * len(columns)]
        own[0][0] = node.name
        if node.state != "offline":
            own[-1] += _node_notes(node)
        rows += own
    return table_lines(columns, rows, width)


def by_urgency(cluster: Cluster) -> list[Job]:
    """Return the job that was searched for, then running jobs, waiting ones, and ended ones from the latest back."""

    def rank(job: Job) -> tuple[int, float, int]:
        if job.state in ENDED_STATES:
            return len(DISPLAY_ORDER), -(job.finished_at or 0), job.id
        return DISPLAY_ORDER.index(JobState(job.state)), 0, job.id

    return sorted(cluster.jobs, key=lambda job: (job.id != cluster.searched_id, rank(job)))


def _memory(job: Job) -> str:
    if job.state == JobState.RUNNING and job.used_mib is not None and job.mem_mib:
        return f"{job.used_mib / 1024:.1f}/{gib(job.mem_mib)}"
    mib = job.peak_mib if job.state in ENDED_STATES else job.used_mib or job.mem_mib
    return gib(mib) if mib else ""


def job_lines(jobs: Sequence[Job], now: float, width: int) -> list[str]:
    many_users, where_width = len({job.user for job in jobs}) > 1, max(12, width // 6)
    columns = [
        Column("ID", align="r"),
        Column("STATE"),
        Column("WHERE", max_width=where_width, has_names=True),
        Column("MEMORY", align="r"),
    ]
    columns += [
        Column("TIME", align="r"),
        *[Column("USER", max_width=max(8, width // 10), has_names=True)] * many_users,
    ]
    columns += [Column("NAME", shrinks_to=MIN_CUT_WIDTH, has_names=True)]
    rows, last_reason = [], ""
    for job in jobs:
        row: list[Cell] = [str(job.id), [(job.state, state_colour(job.state))], _where_in_short(job, where_width)]
        row += [_memory(job), _time(job, now), *[job.user] * many_users]
        # A reason that neighbouring jobs share is said once. A short one fits beside the name.
        is_repeat = job.state != JobState.RUNNING and job.reason == last_reason
        reason = "" if is_repeat or job.state == JobState.HELD else job.reason
        beside = width_of(job.name + reason) + JOB_COLUMNS_WIDTH + 12 * many_users < width
        row.append([(job.name, None), (f"  {reason}" if reason and beside else "", "dim")])
        if reason and not beside:
            row.append([(reason, "dim")])
        rows.append(row)
        last_reason = job.reason
    return table_lines(columns, rows, width) if rows else []


def _time(job: Job, now: float) -> Cell:
    """Return how long the job has run, or how long it should still wait."""
    if job.started_at is not None:
        return format_duration((job.finished_at or now) - job.started_at)
    left_s = (job.expected_start_at or 0) - now
    return [(f"in {format_duration(left_s)}", "dim")] if left_s >= 1 else ""


def expected(seconds_left: float) -> str:
    """Return a forecast as a duration and as a time on the clock."""
    now = time.time()
    return f"about {format_duration(seconds_left)} left ({format_clock(now + seconds_left, now)})"


def batch_line(batch: Batch, now: float, width: int) -> str:
    ended = sum(batch.counts[state] for state in ENDED_STATES)
    name = cut(batch.name, BATCH_NAME_WIDTH, BATCH_NAME_WIDTH // 2)
    text = f"batch {batch.id} ({name}): {ended:,} of {len(batch.ids):,} ended"
    return line(text + (f", {expected(batch.expected_finish_at - now)}" if batch.expected_finish_at else ""), width)


def summary_lines(cluster: Cluster, width: int, max_batches: int = 5) -> list[str]:
    """Return the progress of batches that have several jobs or a forecast, and then the count of all jobs."""
    shown = [batch for batch in cluster.batches if len(batch.ids) > 1 or batch.expected_finish_at]
    lines = [batch_line(batch, cluster.now, width) for batch in shown[:max_batches]]
    return [*lines, line(counts_text(cluster.counts), width)]


def limit_lines(cluster: Cluster, width: int) -> list[str]:
    """Return the lab's limits, if it has any."""
    limits = cluster.limits
    parts = [f"{plural(limits.max_gpus, 'GPU')} per user"] if limits.max_gpus else []
    parts += [f"{plural(gpus, 'GPU')} for {user}" for user, gpus in sorted(limits.user_gpus.items())]
    parts += [f"{amount} per user" for amount in limits.max_resources.describe()]
    parts += [
        f"{amount} for {user}" for user, own in sorted(limits.user_resources.items()) for amount in own.describe()
    ]
    if limits.short_gpus:
        parts.append(
            f"{plural(limits.short_gpus, 'GPU')} kept for jobs of up to {format_duration(limits.short_time_s)}"
        )
    parts += [f"time limits up to {format_duration(limits.max_time_s)}"] if limits.max_time_s else []
    return [line([(f"Limits: {', '.join(parts)}", "dim")], width)] if parts else []


def cluster_lines(cluster: Cluster, width: int) -> list[str]:
    jobs = job_lines(by_urgency(cluster), cluster.now, width)
    if cluster.truncated:
        jobs.append(line([(f"The list is cut to {len(cluster.jobs)} jobs; --all shows the rest.", "dim")], width))
    if jobs:
        jobs.append("")
    return [*node_lines(cluster.nodes, width), *limit_lines(cluster, width), "", *jobs, *summary_lines(cluster, width)]
