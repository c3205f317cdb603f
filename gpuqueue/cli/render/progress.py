"""What `wait` shows while jobs run, and when they have ended."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

from gpuqueue import config
from gpuqueue.cli.common import say
from gpuqueue.cli.render.cluster import counts_text, expected
from gpuqueue.cli.render.job import code_changes
from gpuqueue.client import selection
from gpuqueue.client.waiting import Progress
from gpuqueue.scheduling.failures import cause
from gpuqueue.store import jobs
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Record
from gpuqueue.text import printable
from gpuqueue.units import format_ids, plural

PLAIN_EVERY_S = 10  # between lines, where there is no terminal
MOST_CAUSES = 8

Picture = Callable[[int, int], list[str]]  # lines to show above the bar, for a width and a height


def _status(progress: Progress) -> str:
    left = [expected(progress.seconds_left)] if progress.seconds_left is not None else []
    return "; ".join([counts_text(progress.counts), *left])


def show_progress(updates: Iterable[Progress], picture: Picture | None = None) -> Progress:
    """Returns the last update."""
    return _live(updates, picture) if sys.stderr.isatty() else _plain(updates)


def _plain(updates: Iterable[Progress]) -> Progress:
    said, said_at = None, time.monotonic() - PLAIN_EVERY_S + 3
    for progress in updates:
        if progress.open and said != (progress.counts, progress.note) and time.monotonic() - said_at > PLAIN_EVERY_S:
            say(_status(progress) + (f" ({progress.note})" if progress.note else ""))
            said, said_at = (progress.counts, progress.note), time.monotonic()
    return progress


def _live(updates: Iterable[Progress], picture: Picture | None) -> Progress:
    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    console = Console(stderr=True)
    with Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False) as live:
        for progress in updates:
            ended, bar = progress.total - progress.open, Table.grid(padding=(0, 1))
            for _ in range(3):
                bar.add_column(no_wrap=True)
            bar.add_row(
                ProgressBar(progress.total, ended, width=12), f"{ended:,}/{progress.total:,}", _status(progress)
            )
            above = [Text.from_ansi(text) for text in picture(console.width, console.height - 4)] if picture else []
            below = [Text(printable(progress.note), style="yellow")] if progress.note else []
            with suppress(OSError):  # the terminal may have gone
                live.update(Group(*above, bar, *below), refresh=True)
    return progress


def summary(store: Store, spans: Sequence[range], counts: Mapping[str, int]) -> list[str]:
    """The counts, then the failures grouped by cause."""
    groups: dict[tuple[str, str], list[Record]] = defaultdict(list)
    bad = jobs.read(store, selection.existing(store, spans, ("failed", "cancelled")))
    for record in bad:
        groups[record.state, cause(record.reason)].append(record)
    lines = [f"{counts_text(counts)}."]
    for (state, _), records in sorted(groups.items(), key=lambda g: (g[0][0] != "failed", -len(g[1])))[:MOST_CAUSES]:
        ids = format_ids((record.id for record in records), 6)
        lines.append(printable(f"  {len(records):,} {state} ({ids}): {records[0].reason}"))
    if len(groups) > MOST_CAUSES:
        lines.append(f"  and {plural(len(groups) - MOST_CAUSES, 'other cause')}")
    if first := next((record for record in bad if record.state == "failed"), None):
        elsewhere = f" --url {config.PRIVATE}" if store.private and config.redis_url() else ""
        lines.append(f"See `gpuqueue logs{elsewhere} {first.id}`.")
    ends = jobs.read(store, [job_id for span in spans[:MOST_CAUSES] for job_id in (span[0], span[-1])])
    return lines + [printable(f"Note: {note}") for note in code_changes(store, sorted({r.batch for r in ends}))]
