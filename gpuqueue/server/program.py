"""Finds a Redis server program, or fetches one. `python -m gpuqueue.server.program FOLDER` does the fetching."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from gpuqueue.errors import GpuqueueError

PROGRAMS = ("redis-server", "valkey-server")
LEAST_VERSION = (6, 2)
CHANNEL = "conda-forge"
PACKAGE = "valkey-server"
FETCH_TIMEOUT_S = 300


def find_redis() -> str:
    """The path of a server that is new enough: from PATH, or else fetched once for this user."""
    for name in PROGRAMS:
        if (path := shutil.which(name)) and _version(path) >= LEAST_VERSION:
            return os.path.abspath(path)
    # Homes are shared between unlike machines.
    prefix = Path.home() / ".local" / "share" / "gpuqueue" / f"valkey-{os.uname().machine}"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with open(prefix.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            _fetch(prefix)
    return str(prefix / "bin" / PACKAGE)


def _version(program: str) -> tuple[int, ...]:
    try:
        done = subprocess.run([program, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return ()
    match = re.search(rb"v=(\d+)\.(\d+)", done.stdout)
    return tuple(map(int, match.groups())) if match else ()


def _fetch(prefix: Path) -> None:
    print(f"No Redis 6.2 or later is on PATH. Fetching {PACKAGE} from {CHANNEL}, once, into {prefix}.", file=sys.stderr)
    shutil.rmtree(prefix, ignore_errors=True)
    # In a process of its own, since rattler is large and leaves threads behind.
    command = [sys.executable, "-P", "-m", "gpuqueue.server.program", str(prefix)]
    try:
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=FETCH_TIMEOUT_S, check=True)
    except subprocess.SubprocessError:
        raise GpuqueueError(
            f"could not fetch {PACKAGE} from {CHANNEL}.\n"
            "Check the network and the disk, or install redis-server with the system's package manager."
        ) from None
    (prefix / "complete").touch()


async def _install(prefix: str) -> None:
    from rattler import VirtualPackage, install, solve

    records = await solve([CHANNEL], [PACKAGE], virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    import asyncio

    asyncio.run(_install(sys.argv[1]))
    os._exit(0)  # rattler's threads can crash the interpreter while it shuts down
