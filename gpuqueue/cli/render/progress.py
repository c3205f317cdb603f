"""Draws what `wait` shows while jobs run, and when they have ended."""

import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

from gpuqueue import config
from gpuqueue.cli.common import say
from gpuqueue.cli.render.cluster import counts_text, expected
from gpuqueue.cli.render.job import code_changes
from gpuqueue.client import Client
from gpuqueue.client.lookup import Lookup
from gpuqueue.client.summary import Summary
from gpuqueue.client.waiting import Progress
from gpuqueue.model.text import printable
from gpuqueue.model.units import format_ids, plural

PLAIN_EVERY_S = 10  # the time between two lines of progress, where there is no terminal
MOST_CAUSES = 8

Picture = Callable[[int, int], list[str]]  # lines to show above the bar, for a width and a height


def _status(progress: Progress) -> str:
    left = [expected(progress.seconds_left)] if progress.seconds_left is not None else []
    return "; ".join([counts_text(progress.counts), *left])


def show_progress(updates: Iterable[Progress], picture: Picture | None = None) -> Progress:
    """Show each update on standard error, as a live bar if that is a terminal, and return the last one."""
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


def summary(client: Client, spans: Sequence[range], counts: Mapping[str, int]) -> list[str]:
    """Return the lines that end a wait: the number of jobs in each state, then the failures grouped by cause."""
    ended = Summary(client)
    groups, lines = ended.setbacks(spans), [f"{counts_text(counts)}."]
    for state, ids, reason, varies in groups[:MOST_CAUSES]:
        whose = f" (job {ids[0]}; the others are alike)" if varies else ""
        lines.append(printable(f"  {len(ids):,} {state} ({format_ids(ids, 6)}): {reason}{whose}"))
    if len(groups) > MOST_CAUSES:
        lines.append(f"  and {plural(len(groups) - MOST_CAUSES, 'other cause')}")
    if failed := [group.ids[0] for group in groups if group.state == "failed"]:
        elsewhere = f" --url {config.PRIVATE}" if ended.is_private and config.redis_url() else ""
        lines.append(f"See `gpuqueue logs{elsewhere} {min(failed)}`.")
    changes = code_changes(Lookup(client).batches(ended.batch_numbers(spans[:MOST_CAUSES])))
    return lines + [printable(f"Note: {note}") for note in changes]
