"""Draws a bar while a project is sent or outputs are fetched."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial


@contextmanager
def transfer_bar(min_bytes: int = 0) -> Iterator[Callable[[str, int, int], None]]:
    """Yield a function that takes a title, the bytes done and the bytes in all, or 0 if those are not known.

    It draws only on a terminal, and only for at least `min_bytes`.
    """
    with ExitStack() as stack:

        @cache
        def bar() -> Callable[..., None]:
            from rich import progress as bars
            from rich.console import Console

            figures = bars.DownloadColumn(), bars.TransferSpeedColumn(), bars.TimeRemainingColumn(compact=True)
            columns = "{task.description}", bars.BarColumn(20), *figures
            progress = bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            return partial(stack.enter_context(progress).update, progress.add_task("", total=None, visible=False))

        def show(title: str, done_bytes: int, total_bytes: int) -> None:
            if total_bytes >= min_bytes and sys.stderr.isatty():
                bar()(description=title, completed=done_bytes, total=total_bytes or None, visible=True)

        yield show
