"""Reads and writes the pipes and terminals that are a task's standard streams."""

import os
import select
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from gpuqueue.remote.threads import start_thread

CHUNK_BYTES = 64 * 1024
POLL_S = 0.1


class Streams(NamedTuple):
    """The file descriptors of standard input, output and error."""

    input: int
    output: int
    error: int
    is_new_terminal: bool = False  # the input is a terminal that its reader should take as its controlling one


def write_all(fd: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(fd, data) :]
        except BlockingIOError:  # a terminal that another program has left non-blocking
            select.select([], [fd], [])


def read_chunks(fd: int, writer_exited: threading.Event) -> Iterator[bytes]:
    """Yield what a pipe or terminal gives, until its end or, once `writer_exited` is set, until it is empty.

    The end may never come, since a process that a task has left behind can hold the other side open.
    """
    with suppress(OSError):
        while True:
            had_exited = writer_exited.is_set()
            readable, _, _ = select.select([fd], [], [], 0 if had_exited else POLL_S)
            if readable:
                if not (data := os.read(fd, CHUNK_BYTES)):
                    return
                yield data
            elif had_exited:
                return


@contextmanager
def line_buffered(target: int, prefix: bytes, lock: threading.Lock) -> Iterator[int]:
    """Yield a pipe whose lines go to `target` whole, each after `prefix`.

    The lines of tasks that share the target and the lock do not run into each other.
    """
    read_end, write_end = os.pipe()
    writer_exited = threading.Event()

    def copy_lines() -> None:
        unfinished = b""
        with suppress(OSError):
            for data in read_chunks(read_end, writer_exited):
                lines = (unfinished + data).splitlines(keepends=True)
                unfinished = b"" if lines[-1].endswith(b"\n") or len(lines[-1]) > CHUNK_BYTES else lines.pop()
                with lock:
                    write_all(target, b"".join(prefix + line for line in lines))
            if unfinished:
                with lock:
                    write_all(target, prefix + unfinished)
        os.close(read_end)

    copier = start_thread(copy_lines)
    try:
        yield write_end
    finally:
        writer_exited.set()
        os.close(write_end)
        copier.join()
