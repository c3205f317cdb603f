"""Keeps a shell's pick alive: `holder.py PID FD...` ends when the shell does, or when its entries are removed.

It is run as a script, on the standard library alone, so that it stays small.
"""

import os
import sys
import time

POLL_S = 0.25


def start_time(pid: str) -> bytes | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            state, *fields = file.read().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return None
    return None if state == b"Z" else fields[18]


def main(pid: str, *fds: str) -> None:
    started = start_time(pid)
    while started and start_time(pid) == started and any(os.fstat(int(fd)).st_nlink for fd in fds):
        time.sleep(POLL_S)


if __name__ == "__main__":
    main(*sys.argv[1:])
