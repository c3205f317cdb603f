"""Draws what `wait` shows while jobs run."""

import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from gpuqueue.cli.common import say
from gpuqueue.cli.render.cluster import counts_text, expected
from gpuqueue.client.wait import Progress
from gpuqueue.model.text import printable

PLAIN_EVERY_S = 10  # the time between two lines of progress, where there is no terminal

LiveView = Callable[[int, int], list[str]]  # lines to show above the bar, for a width and a height


def _status(progress: Progress) -> str:
    left = [expected(progress.seconds_left)] if progress.seconds_left is not None else []
    return "; ".join([counts_text(progress.counts), *left])


def show_progress(updates: Iterable[Progress], view: LiveView | None = None) -> Progress:
    """Show each update on standard error, as a live bar if that is a terminal, and return the last one."""
    return _live(updates, view) if sys.stderr.isatty() else _plain(updates)


def _plain(updates: Iterable[Progress]) -> Progress:
    said, said_at = None, time.monotonic() - PLAIN_EVERY_S + 3
    for progress in updates:
        if progress.open and said != (progress.counts, progress.note) and time.monotonic() - said_at > PLAIN_EVERY_S:
            say(_status(progress) + (f" ({progress.note})" if progress.note else ""))
            said, said_at = (progress.counts, progress.note), time.monotonic()
    return progress


def _live(updates: Iterable[Progress], view: LiveView | None) -> Progress:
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
            above = [Text.from_ansi(text) for text in view(console.width, console.height - 4)] if view else []
            below = [Text(printable(progress.note), style="yellow")] if progress.note else []
            with suppress(OSError):  # the terminal may have gone
                live.update(Group(*above, bar, *below), refresh=True)
    return progress
