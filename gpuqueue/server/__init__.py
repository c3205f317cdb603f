"""Runs Redis: what every server of ours shares, and each user's private one. `lab` has the lab's."""

import fcntl
import os
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from gpuqueue import config
from gpuqueue.errors import Unreachable

# A write is on disk before it is acknowledged, and nothing is ever evicted.
DURABLE = {"appendonly": "yes", "appendfsync": "always", "save": "", "maxmemory-policy": "noeviction"}
MAX_SOCKET_BYTES = 107
START_TIMEOUT_S = 20  # not counting the time that Redis says it is loading
PING_TIMEOUT_S = 1
LEAVING_S = 0.5  # time for Redis to notice connections that have just been closed
POLL_S = 0.01


def configuration(folder: Path, settings: Mapping[str, object]) -> bytes:
    """Return the settings for the standard input of `redis-server -`. Arguments would show in the process list.

    A tuple is a value of several words.
    """
    lines = []
    for name, value in {**DURABLE, "dir": folder, "set-proc-title": "no", **settings}.items():
        words = value if isinstance(value, tuple) else (value,)
        lines.append(f"{name} {' '.join(map(_quoted, words))}\n")
    return "".join(lines).encode()


def _quoted(word: object) -> str:
    escaped = "".join(chr(byte) if bytes([byte]).isalnum() else f"\\x{byte:02x}" for byte in os.fsencode(str(word)))
    return f'"{escaped}"'


@contextmanager
def folder_lock(folder: Path) -> Iterator[int | None]:
    """Lock the data folder and yield the descriptor, or None if a Redis runs on it. Redis inherits the lock."""
    descriptor = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        held = None
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            held = descriptor
        yield held
    finally:
        os.close(descriptor)


def last_words(log: str) -> str:
    """Return the last line of Redis's log, without its process id and time."""
    lines = log.strip().splitlines() or ["no message"]
    return lines[-1].split(" # ", 1)[-1].strip(" .")


def private_url() -> str:
    return f"unix://{quote(os.fsencode(_socket_path(_private_folder())))}"


def ensure_private() -> None:
    """Start this user's private Redis unless it answers, and wait until it does."""
    folder = _private_folder()
    path = _socket_path(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    for private in {folder, path.parent}:
        config.private_dir(private)
    started = False
    deadline = time.monotonic() + START_TIMEOUT_S
    while (state := _ping(path)) != "up":
        if state == "loading":
            deadline = time.monotonic() + START_TIMEOUT_S
        elif time.monotonic() > deadline:
            raise Unreachable(
                f"your private Redis runs, but does not answer at {path}.\n"
                f"End the process named in {folder / 'pid'}, and try again; its jobs are kept."
            )
        else:
            with folder_lock(folder) as lock:
                if lock is not None:
                    if started:
                        raise Unreachable(f"your private Redis did not start: {_why_not_started(folder)}")
                    _start_private(folder, path, lock)
                    started, deadline = True, time.monotonic() + START_TIMEOUT_S
        time.sleep(POLL_S)


def stop_private_if_unused() -> None:
    """Shut the private Redis down unless a client is connected. The caller closes its own connections first."""
    import psutil
    import redis

    from gpuqueue.devices.processes import wait_for_end

    with suppress(redis.RedisError, psutil.NoSuchProcess), redis.Redis.from_url(private_url()) as connection:
        deadline = time.monotonic() + LEAVING_S
        while (info := connection.info())["connected_clients"] > 1:
            if time.monotonic() > deadline:
                return
            time.sleep(POLL_S)
        process = psutil.Process(info["process_id"])
        connection.shutdown()
        wait_for_end([process], START_TIMEOUT_S)


def data_problems() -> list[str]:
    """Return, for each of this user's Redis folders that the installed server cannot open, the cause and the cure."""
    from gpuqueue.server.program import data_problem

    folders = [folder for folder in (_private_folder(), config.state_dir() / "server") if os.path.isdir(folder)]
    return [" ".join(problem.splitlines()) for problem in map(data_problem, folders) if problem]


def _why_not_started(folder: Path) -> str:
    from gpuqueue.server.program import data_problem

    log = folder / "log"
    return data_problem(folder) or f"{last_words(log.read_text(errors='replace'))}.\nSee {log}."


def _private_folder() -> Path:
    return config.state_dir() / "redis"


def _socket_path(folder: Path) -> Path:
    if len(os.fsencode(folder / "socket")) <= MAX_SOCKET_BYTES:
        return folder / "socket"
    import hashlib

    name = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:16]
    return Path(f"/var/tmp/gpuqueue-{os.getuid()}/{name}.socket")


def _ping(path: Path) -> str:
    """Return up, loading or down. This runs before every command, so it avoids the slow import of redis."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(PING_TIMEOUT_S)
        try:
            probe.connect(os.fsencode(path))
            probe.sendall(b"PING\r\n")
            reply = probe.recv(256)
        except (TimeoutError, BlockingIOError):
            return "up"  # but busy; the client has its own timeout
        except OSError:
            return "down"
    return "loading" if reply.startswith(b"-LOADING") else "up" if reply else "down"


def _start_private(folder: Path, path: Path, lock: int) -> None:
    import subprocess

    from gpuqueue.server.program import find_redis

    settings = {
        "port": 0,
        "unixsocket": path,
        "unixsocketperm": 600,
        "daemonize": "yes",
        "pidfile": folder / "pid",
        "logfile": folder / "log",
        "loglevel": "warning",
    }
    command = [find_redis(folder), "-"]
    (folder / "log").write_bytes(b"")
    with open(folder / "log", "ab") as log:
        subprocess.run(
            command,
            input=configuration(folder, settings),
            stdout=log,
            stderr=log,
            pass_fds=[lock],
            umask=0o077,
            start_new_session=True,
        )
