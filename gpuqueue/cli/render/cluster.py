"""The cluster as `ls` and `top` show it."""

import re
import time
from collections.abc import Mapping, Sequence

from gpuqueue.cli.render.table import STATE_COLOURS, Cell, Column, line, table_lines, width_of
from gpuqueue.hardware import Gpu, Node
from gpuqueue.model import ENDED_STATES, Batch, Cluster, Job
from gpuqueue.units import format_duration, format_size

BAR_WIDTHS = (6, 30)  # least and most; it takes a third of what is beyond the other columns
OTHER_COLUMNS_WIDTH = 38
MAKERS_WORDS = re.compile(r"^(NVIDIA |GeForce |Tesla )+")
ORDER = ("running", "unknown", "queued", "held", "succeeded", "failed", "cancelled")
JOB_COLUMNS_WIDTH = 46  # about what stands before a job's name


def gib(mib: float | None) -> str:
    return "-" if mib is None else format_size(mib, "G")


def counts_text(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{counts[state]:,} {state}" for state in ORDER if counts.get(state)) or "no jobs"


def where(job: Job) -> str:
    return f"{job.node}:{','.join(map(str, job.devices)) or 'cpu'}" if job.node else ""


def memory_bar(gpu: Gpu, width: int) -> Cell:
    """The queue's jobs, what others hold, what is reserved but not yet taken, and room."""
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


def _tenants(gpu: Gpu) -> Cell:
    if gpu.problem:
        return [(f"unavailable: {gpu.problem}", "red")]
    ids = [str(job) for job in sorted(claim.job for claim in gpu.claims if claim.job is not None)]
    by_hand = {claim.user for claim in gpu.claims if claim.job is None}
    by_hand |= {p.user or "?" for p in gpu.processes if gpu.outsiders and not p.claim and not p.graphics}
    outside = f"({', '.join([*sorted(by_hand), 'outside'])})" if by_hand or gpu.outsiders else ""
    return [(" ".join(ids) + " " * bool(ids and outside), None), (outside, "yellow")]


def node_lines(nodes: Sequence[Node], width: int) -> list[str]:
    if not nodes:
        return [line("No worker yet. Start one on each GPU server with `gpuqueue worker`.", width)]
    columns = [
        Column("NODE", most=20),
        Column("GPU"),
        Column("MODEL", most=max(14, width // 6)),
        Column("MEMORY"),
        Column("FREE", right=True),
        Column("UTIL", right=True),
        Column("JOBS", flexible=True),
    ]
    bar_width = min(BAR_WIDTHS[1], max(BAR_WIDTHS[0], (width - OTHER_COLUMNS_WIDTH) // 3))
    rows: list[list[Cell]] = []
    for node in nodes:
        first = len(rows)
        for gpu in node.gpus:
            figures = [
                memory_bar(gpu, bar_width),
                gib(gpu.free_mib),
                "-" if gpu.util is None else f"{gpu.util}%",
                _tenants(gpu),
            ]
            if node.state == "offline":
                figures = [[("offline", "red")], "", "", ""]
            rows.append(["", str(gpu.index), MAKERS_WORDS.sub("", gpu.name), *figures])
        if len(rows) == first:
            rows.append([""] * len(columns))
        rows[first][0] = node.name
        notes = [f"stepped aside: {node.problem}"] if node.problem else ["draining"] * (node.state == "draining")
        rows[-1] += [[(note, "yellow")] for note in (*notes, *node.refusals.values())[:3] if node.state != "offline"]
    return table_lines(columns, rows, width)


def _memory(job: Job) -> str:
    held_mib = job.used_mib if job.state == "running" else job.peak_mib if job.state in ENDED_STATES else None
    if job.state == "running" and held_mib is not None and job.mem_mib:
        return f"{held_mib / 1024:.1f}/{gib(job.mem_mib)}"
    mib = held_mib if job.state in ENDED_STATES else held_mib or job.mem_mib
    return gib(mib) if mib else ""


def job_lines(jobs: Sequence[Job], now: float, width: int) -> list[str]:
    many_users = len({job.user for job in jobs}) > 1
    columns = [Column("ID", right=True), Column("STATE"), Column("WHERE", most=16), Column("MEMORY", right=True)]
    columns += [Column("TIME", right=True), *[Column("USER", most=10)] * many_users, Column("NAME", flexible=True)]
    rows, last_reason = [], ""
    for job in jobs:
        seconds = "" if job.started_at is None else format_duration((job.finished_at or now) - job.started_at)
        row: list[Cell] = [str(job.id), [(job.state, STATE_COLOURS.get(job.state))], where(job), _memory(job), seconds]
        row += [job.user] * many_users
        # A reason that a run of jobs share is said once. A short one fits beside the name.
        reason = "" if job.state == "held" or (job.state != "running" and job.reason == last_reason) else job.reason
        beside = width_of(job.name + reason) + JOB_COLUMNS_WIDTH + 12 * many_users < width
        row.append([(job.name, None), (f"  {reason}" if reason and beside else "", "dim")])
        rows.append(row + [[(reason, "dim")]] * bool(reason and not beside))
        last_reason = job.reason
    return table_lines(columns, rows, width) if rows else []


def expected(seconds_left: float) -> str:
    clock = time.strftime(
        "%H:%M" if seconds_left < 20 * 3600 else "%a %H:%M", time.localtime(time.time() + seconds_left)
    )
    return f"about {format_duration(seconds_left)} left ({clock})"


def batch_line(batch: Batch, now: float, width: int) -> str:
    ended = sum(batch.counts[state] for state in ENDED_STATES)
    text = f"batch {batch.id} ({batch.name[:24]}): {ended:,} of {len(batch.ids):,} ended"
    return line(text + (f", {expected(batch.expected_finish_at - now)}" if batch.expected_finish_at else ""), width)


def summary_lines(cluster: Cluster, width: int, most_batches: int = 5) -> list[str]:
    telling = [batch for batch in cluster.batches if len(batch.ids) > 1 or batch.expected_finish_at]
    lines = [batch_line(batch, cluster.now, width) for batch in telling[:most_batches]]
    return [*lines, line(counts_text(cluster.counts), width)]


def cluster_lines(cluster: Cluster, width: int) -> list[str]:
    jobs = job_lines(cluster.jobs, cluster.now, width)
    if cluster.truncated:
        jobs.append(line([(f"The list is cut to {len(cluster.jobs)} jobs; --all shows the rest.", "dim")], width))
    return [*node_lines(cluster.nodes, width), "", *jobs, *[""] * bool(jobs), *summary_lines(cluster, width)]
