"""`gpuqueue top`: a full-screen view of the cluster that keeps itself up to date."""

import os
import re
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import click

from gpuqueue.cli.common import filter_options, with_client
from gpuqueue.cli.render.cluster import by_urgency, cluster_lines, job_lines, node_lines, summary_lines
from gpuqueue.cli.render.table import line, terminal_width
from gpuqueue.client import Client
from gpuqueue.devices.threads import in_background
from gpuqueue.errors import GpuqueueError
from gpuqueue.model.jobs import Cluster

REFRESH_S = 1
PAUSE_FACTOR = 5  # a slow read, such as a filter over 100,000 jobs, is repeated less often
POLL_S = 0.1
MAX_JOBS = 100  # the jobs to read, unless the terminal has more rows than that
ENTER, LEAVE = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l"  # own screen, no cursor, no wrapping
KEY = re.compile(rb"\x1b[\[O][\d;]*.|.", re.DOTALL)
QUIT_KEYS = (b"q", b"Q", b"\x04")
# How many lines and pages each key scrolls.
SCROLL_KEYS = {
    **dict.fromkeys((b"j", b"\x1b[B", b"\x1bOB"), (1, 0)),
    **dict.fromkeys((b"k", b"\x1b[A", b"\x1bOA"), (-1, 0)),
    **dict.fromkeys((b" ", b"\x1b[6~"), (0, 1)),
    **dict.fromkeys((b"b", b"\x1b[5~"), (0, -1)),
}


@dataclass
class Screen:
    """What `top` shows: the last reading of the cluster, and how far the user has scrolled."""

    cluster: Cluster
    error: str = ""  # why the latest read failed, if it did
    first: int = 0  # the line that it is scrolled to
    page: int = 1  # the number of lines that scroll

    def lines(self, width: int, height: int) -> list[str]:
        cluster = self.cluster
        listed = job_lines(by_urgency(cluster), cluster.now, width)
        if cluster.truncated:
            listed.append(line([("The list is cut; `gpuqueue ls --all` is whole.", "dim")], width))
        body = [*node_lines(cluster.nodes, width), "", *listed]
        summary = summary_lines(cluster, width, max_batches=height // 8)
        self.page = max(1, height - len(summary) - 2)
        self.first = max(0, min(self.first, len(body) - self.page))
        seen = time.strftime("%H:%M:%S", time.localtime(cluster.now))
        keys = "q quits" + (", j and k scroll" if len(body) > self.page else "")
        status = (f"As of {seen}: {self.error}", "red") if self.error else (f"{seen}  {keys}", "dim")
        shown = body[self.first : self.first + self.page]
        return [*shown, *[""] * (self.page - len(shown) + 1), *summary, line([status], width)][-height:]


@contextmanager
def _own_screen(keyboard: int) -> Iterator[None]:
    """Switch to the terminal's second screen and to reading single keys, and switch back afterwards."""
    before = termios.tcgetattr(keyboard)
    try:
        tty.setcbreak(keyboard)
        mode = termios.tcgetattr(keyboard)
        mode[tty.CC][termios.VSUSP] = b"\0"  # Ctrl-Z would leave the shell on this screen
        termios.tcsetattr(keyboard, termios.TCSANOW, mode)
        click.echo(ENTER, nl=False)
        yield
    finally:
        with suppress(OSError, termios.error):  # the terminal may have gone
            termios.tcsetattr(keyboard, termios.TCSAFLUSH, before)
            click.echo(LEAVE, nl=False)


def _size() -> tuple[int, int]:
    """Ask the terminal for its width and height. The variables COLUMNS and LINES do not follow a resize."""
    width, height = os.get_terminal_size()
    return width or 80, height or 24


def _read_again(read: Callable[[], Cluster], pause_s: float) -> tuple[Cluster | GpuqueueError, float]:
    """Pause, then read the cluster. Return it or the error, and the seconds to pause before the next read."""
    time.sleep(pause_s)
    began = time.monotonic()
    try:
        return read(), max(REFRESH_S, PAUSE_FACTOR * (time.monotonic() - began))
    except GpuqueueError as error:
        return error, REFRESH_S


def _watch(read: Callable[[], Cluster], screen: Screen, keyboard: int) -> None:
    """Draw the screen and obey keys until the user quits. A thread reads Redis, so keys work even if it hangs."""
    reading, drawn_at_size = in_background(partial(_read_again, read, REFRESH_S)), None
    while True:
        if reading.done():
            found, pause_s = reading.result()
            if isinstance(found, Cluster):
                screen.cluster, screen.error = found, ""
            else:
                screen.error = str(found).splitlines()[0]
            reading, drawn_at_size = in_background(partial(_read_again, read, pause_s)), None
        if drawn_at_size != (size := _size()):
            rows = enumerate(screen.lines(*size), 1)
            click.echo("".join(f"\x1b[{row}H\x1b[K{text}" for row, text in rows), nl=False)
            drawn_at_size = size
        if select.select([keyboard], [], [], POLL_S)[0]:
            for key in KEY.findall(os.read(keyboard, 1024) or QUIT_KEYS[0]):
                if key in QUIT_KEYS:
                    return
                lines, pages = SCROLL_KEYS.get(key, (0, 0))
                screen.first, drawn_at_size = screen.first + lines + pages * screen.page, None


@click.command()
@filter_options
@with_client
def top(client: Client, **filters: Any) -> None:
    """Watch the cluster in the terminal: `ls`, live. q quits. With no terminal it prints once."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        click.echo("\n".join(cluster_lines(client.cluster(**filters), terminal_width())))
        return

    def read() -> Cluster:
        return client.cluster(**filters, limit=max(MAX_JOBS, _size()[1]))

    screen = Screen(read())
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with _own_screen(sys.stdin.fileno()):
        _watch(read, screen, sys.stdin.fileno())
