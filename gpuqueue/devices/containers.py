"""Finds the processes that container engines run for jobs, outside those jobs' process trees.

For the first process of each such container, its job's keeper holds a socket whose name every user can read
(worker/supervision/containers/keeper.py).
"""

import re
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

ADDRESS = re.compile(rb" @gpuqueue-container/([\w.-]+)/(\d+)$", re.MULTILINE)


def attempts_by_root(max_age_s: float = 0.1) -> dict[int, str]:
    """Return the key of an attempt for the first process of each of its containers."""
    return _read(time.monotonic() // max_age_s * max_age_s)


def roots_of(key: str) -> list[int]:
    """Return the first process of each of an attempt's containers."""
    return [pid for pid, owner in attempts_by_root(max_age_s=2).items() if owner == key]


@lru_cache(maxsize=32)  # every GPU and every job asks at each look, and a server can have thousands of sockets
def _read(_period: float) -> dict[int, str]:
    with suppress(OSError):
        return {int(pid): key.decode() for key, pid in ADDRESS.findall(Path("/proc/net/unix").read_bytes())}
    return {}
