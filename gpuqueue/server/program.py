"""Finds a Redis server program, or fetches one. `python -m gpuqueue.server.program FOLDER` does the fetching."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from gpuqueue.errors import GpuqueueError
from gpuqueue.server.data_format import REDIS, VALKEY, ServerRelease, mismatch

PROGRAMS = ("redis-server", "valkey-server")
MIN_VERSION = (6, 2)
CHANNEL = "conda-forge"
PACKAGE = "valkey-server"
FETCH_TIMEOUT_S = 300


def find_redis(data: Path | None = None) -> str:
    """Return the path of a server that is new enough: from PATH, or else fetched once for this user.

    Of several, the first that can open the folder `data` wins.
    """
    if found := _choose(data):
        return found[0]
    prefix = _fetched_prefix()
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with open(prefix.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            _fetch(prefix)
    return str(prefix / "bin" / PACKAGE)


def data_problem(data: Path) -> str | None:
    """Return why the server that `find_redis` gives cannot open the folder, and the cure. It fetches nothing."""
    found = _choose(data)
    return mismatch(data, found[1] if found else ServerRelease(VALKEY, ()))


def _choose(data: Path | None) -> tuple[str, ServerRelease] | None:
    fetched = [str(prefix / "bin" / PACKAGE)] if ((prefix := _fetched_prefix()) / "complete").exists() else []
    first = None
    for path in [*filter(None, map(shutil.which, PROGRAMS)), *fetched]:
        if (release := _release(path)).version >= MIN_VERSION:
            if not (data and mismatch(data, release)):
                return os.path.abspath(path), release
            first = first or (os.path.abspath(path), release)
    return first


def _fetched_prefix() -> Path:
    # Homes are shared between unlike machines.
    return Path.home() / ".local" / "share" / "gpuqueue" / f"valkey-{os.uname().machine}"


def _release(program: str) -> ServerRelease:
    """Ask the program what it is, since Valkey also installs itself as redis-server."""
    try:
        done = subprocess.run([program, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return ServerRelease(REDIS, ())
    match = re.search(rb"v=(\d+)\.(\d+)", done.stdout)
    version = tuple(map(int, match.groups())) if match else ()
    return ServerRelease(REDIS if done.stdout.startswith(b"Redis") else VALKEY, version)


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
