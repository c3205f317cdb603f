"""Keeps the worker folder of each `gpuqueue run`, which holds its logs after the worker has gone."""

import fcntl
import os
import shutil
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from gpuqueue import config


def of(pool: str) -> Path:
    return config.state_dir() / "runs" / pool


def delete_old(age_s: float) -> None:
    """Delete the folders that have been unused for this long, unless a worker or a supervisor holds a lock there."""
    for folder in of("").glob("run-*"):
        with suppress(OSError), ExitStack() as stack:
            for path in (folder, *folder.glob("runs/*/status")):
                fd = os.open(path, os.O_RDONLY)
                stack.callback(os.close, fd)
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if time.time() - max(path.stat().st_mtime for path in (folder, *folder.glob("logs/*/*"))) > age_s:
                shutil.rmtree(folder)
