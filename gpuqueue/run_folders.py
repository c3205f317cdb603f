"""Each `gpuqueue run` has a worker folder of its own, which keeps its logs after the worker has gone."""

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
    """A folder stays while its worker, or the supervisor of one of its jobs, holds a lock in it."""
    for folder in of("").glob("run-*"):
        with suppress(OSError), ExitStack() as stack:
            for path in (folder, *folder.glob("runs/*/status")):
                fd = os.open(path, os.O_RDONLY)
                stack.callback(os.close, fd)
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if time.time() - max(path.stat().st_mtime for path in (folder, *folder.glob("logs/*/*"))) > age_s:
                shutil.rmtree(folder)
