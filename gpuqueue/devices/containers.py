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
MAX_AGE_S = 0.1


def attempts_by_root() -> dict[int, str]:
    """Return the key of an attempt for the first process of each of its containers."""
    return _read(time.monotonic() // MAX_AGE_S)


def roots_of(key: str) -> list[int]:
    """Return the first process of each of an attempt's containers."""
    return [pid for pid, owner in attempts_by_root().items() if owner == key]


@lru_cache(maxsize=1)  # every GPU and every job asks at each look
def _read(_period: float) -> dict[int, str]:
    with suppress(OSError):
        return {int(pid): key.decode() for key, pid in ADDRESS.findall(Path("/proc/net/unix").read_bytes())}
    return {}
