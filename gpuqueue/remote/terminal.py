"""The size and mode of terminals, for a task whose terminal is on another machine than the user's."""

import os
import termios
import tty
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

DEFAULT_SIZE = (24, 80)


def terminal_size() -> list[int]:
    """Return the rows and columns of the terminal on standard input."""
    with suppress(OSError):
        columns, rows = os.get_terminal_size(0)
        return [rows, columns]
    return list(DEFAULT_SIZE)


def resize_terminal(fd: int, size: Sequence[int]) -> None:
    rows, columns = size
    with suppress(termios.error):
        termios.tcsetwinsize(fd, (rows, columns))


@contextmanager
def raw_terminal() -> Iterator[None]:
    """Read keys from standard input as they are typed, so that the task's terminal handles echo and Ctrl-C."""
    saved_mode = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, saved_mode)
