"""Keeps a secret that was typed as an argument out of `ps`, where every user of the machine could read it."""

import os
from contextlib import suppress
from pathlib import Path

ARGUMENTS_START = 45  # `arg_start` in /proc/PID/stat, counted from the field after the program's name


def hide(secret: str | None) -> None:
    """Overwrite the text wherever this process's command line has it. `sys.argv` is a copy, and stays as it is."""
    if not secret:
        return
    with suppress(OSError), open("/proc/self/mem", "r+b", buffering=0) as memory:
        text, line = os.fsencode(secret), Path("/proc/self/cmdline").read_bytes()
        memory.seek(int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[ARGUMENTS_START]))
        memory.write(line.replace(text, b"x" * len(text)))
