"""Keeps the worker folder of each `gpuqueue run`, which holds its logs after the worker has gone."""

import fcntl
import os
import shutil
import time
from collections.abc import Collection
from contextlib import ExitStack, suppress
from pathlib import Path

from gpuqueue import config


def of(pool: str) -> Path:
    return config.state_dir() / "runs" / pool


def delete_old(age_s: float, stored_tokens: Collection[str]) -> None:
    """Delete the folders that have been unused for this long.

    One stays while it has logs of a batch that is still stored, or a worker or a supervisor holds a lock there.
    """
    for folder in of("").glob("run-*"):
        if any(logs.name in stored_tokens for logs in folder.glob("logs/*")):
            continue
        with suppress(OSError), ExitStack() as stack:
            for path in (folder, *folder.glob("runs/*/status")):
                fd = os.open(path, os.O_RDONLY)
                stack.callback(os.close, fd)
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if time.time() - max(path.stat().st_mtime for path in (folder, *folder.glob("logs/*/*"))) > age_s:
                shutil.rmtree(folder)
