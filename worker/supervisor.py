"""Owns one job: its processes, log, time limit and exit status.

It runs as a script under `python -I -S`, imports nothing of gpuqueue and never talks to Redis, so it is small and
outlives the worker and upgrades. It is started ahead of need, and gets its order and open files through standard input.
It forks once: the child does the work, and the parent takes over if the child is killed.

The status file holds one line of JSON in its first HEADER_BYTES, then the end of the output. It is locked while
either process lives, and its space is set aside first, so a full disk cannot lose an outcome.
"""

from __future__ import annotations

import ctypes
import json
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress

TYPE_CHECKING = False  # importing typing would cost every job half a MiB
if TYPE_CHECKING:
    from typing import Any

HEADER_BYTES = 2048
TAIL_BYTES = 64 * 1024
SEGMENT_BYTES = 128 * 1024**2
LATE_SEGMENTS = 3  # kept, with the first
MOST_FDS = 80
LINGER_S = 2  # for what a job leaves behind to finish, such as a `tee`
TOUCH_S = 30  # the status file's time says how long a job ran before a power cut
SHUTDOWN_S = 120
MOST_ARGUMENT_BYTES = 100_000
PR_SET_CHILD_SUBREAPER = 36
NOTED_SIGNALS = (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


class Log:
    """Output that cannot be written is dropped: the job matters more than its log."""

    def __init__(self, folder: int, copy: int | None, segment_bytes: int) -> None:
        self.folder, self.copy, self.segment_bytes = folder, copy, segment_bytes
        self.tail = b""
        self.fd: int | None = None
        self.starts = sorted(int(name[:-4]) for name in os.listdir(folder) if name[:-4].isdigit())
        self.offset = self.starts[-1] + os.stat(f"{self.starts[-1]}.log", dir_fd=folder).st_size if self.starts else 0
        self.written = self.offset
        if self.starts:  # we take over from a process that was killed
            with suppress(OSError), open(os.open(f"{self.starts[-1]}.log", os.O_RDONLY, dir_fd=folder), "rb") as last:
                last.seek(max(0, self.offset - self.starts[-1] - TAIL_BYTES))
                self.tail = last.read(TAIL_BYTES)

    def write(self, data: bytes) -> None:
        self.tail = (self.tail + data)[-TAIL_BYTES:]
        with suppress(OSError):
            if self.fd is None or self.written != self.offset or self.offset - self.starts[-1] >= self.segment_bytes:
                self._next_segment()
            self.written = self.offset + os.write(self.fd or -1, data)
        self.offset += len(data)
        if self.copy is not None:
            with suppress(OSError):
                os.write(self.copy, data)

    def _next_segment(self) -> None:
        if self.fd is not None:
            empty = not os.fstat(self.fd).st_size
            os.close(self.fd)
            self.fd = None
            if empty:
                os.unlink(f"{self.starts.pop()}.log", dir_fd=self.folder)
        self.fd = os.open(f"{self.offset}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600, dir_fd=self.folder)
        self.starts = sorted({*self.starts, self.offset})
        while len(self.starts) > 1 + LATE_SEGMENTS:
            os.unlink(f"{self.starts.pop(1)}.log", dir_fd=self.folder)


def descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            children.setdefault(int(stat.read().rpartition(b")")[2].split()[1]), []).append(int(name))
    found = [os.getpid()]
    for pid in found:
        found += children.pop(pid, [])
    return found[1:]


def stat_of(path: str) -> os.stat_result | None:
    """None unless it is a regular file."""
    with suppress(OSError, ValueError):
        return os.stat(path) if os.path.isfile(path) else None
    return None


def signal_all(*numbers: int) -> None:
    for pid in descendants():
        for number in numbers:
            with suppress(OSError):
                os.kill(pid, number)


class Supervisor:
    def __init__(self, order: dict[str, Any], fds: list[int]) -> None:
        self.order = order
        # The others are only held: the job's ledger entries and its port.
        self.status, self.stop, self.wake, self.folder, *_ = fds
        self.reading, self.writing = os.pipe()
        os.set_blocking(self.reading, False)
        self.copy: int | None = None
        self.error_files: list[tuple[str, bool, os.stat_result | None]] = []  # as they were before the job
        self.state: dict[str, Any] = {"started": time.monotonic()}
        self.shutdown_at = float("-inf")
        signal.signal(signal.SIGTERM, self.note_shutdown)

    def note_shutdown(self, *_: object) -> None:
        """A handler, so that the TERM is known before the job's end is, wherever it finds us."""
        self.shutdown_at = time.monotonic()

    def save(self, **changes: object) -> None:
        self.state |= changes
        with suppress(OSError):
            self.write_state()

    def write_state(self) -> None:
        os.pwrite(self.status, json.dumps(self.state).encode().ljust(HEADER_BYTES), 0)

    def run(self) -> None:
        self.write_state()  # a blank status tells the worker that nothing was launched, so this one must not fail
        self.adopt_orphans()
        try:
            self.prepare()
        except (OSError, ValueError) as error:
            unseen = not os.path.isdir(f"{self.order['cwd']}/.")
            self.conclude(b"", stopped="unseen" if unseen else "launch", detail=str(error)[:200])
            return
        if child := os.fork():
            os.close(self.writing)
            if os.waitpid(child, 0)[1]:
                with suppress(ValueError):
                    self.state = json.loads(os.pread(self.status, HEADER_BYTES, 0))
                if orphans := descendants():  # it may have been killed before it could say what it had spawned
                    self.state.setdefault("pid", orphans[0])
                if "pid" in self.state and "seconds" not in self.state:
                    self.watch()
            return
        self.adopt_orphans()
        try:
            self.save(pid=self.spawn())
        except (OSError, ValueError) as error:
            self.conclude(b"", stopped="launch", detail=f"cannot start bash: {error}"[:200])
            return
        os.close(self.writing)
        self.watch()

    def prepare(self) -> None:
        """Become the job's user first: all that follows is opened as them."""
        order = self.order
        if account := order["account"]:
            os.setgroups(account["groups"])
            os.setgid(account["gid"])
            os.setuid(account["uid"])
        os.umask(order["umask"])
        os.chdir(order["cwd"])
        if order["output"]:
            os.makedirs(os.path.dirname(order["output"]) or ".", exist_ok=True)
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK | (0 if order["append"] else os.O_TRUNC)
            self.copy = os.open(order["output"], flags, 0o666)
        self.error_files = [(path, appended, stat_of(path)) for path, appended in order["error_files"]]

    def adopt_orphans(self) -> None:
        """So that a process that detaches is still ours to end."""
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def spawn(self) -> int:
        prelude, command = os.fsencode(self.order["prelude"]), os.fsencode(self.order["command"])
        if len(command) > MOST_ARGUMENT_BYTES:
            prelude, command = prelude + b"\n" + command, b""
        actions: list[tuple[Any, ...]] = [
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_DUP2, self.writing, 1),
            (os.POSIX_SPAWN_DUP2, self.writing, 2),
        ]
        if prelude:  # it may hold secrets, so it stays out of the process list
            script = os.memfd_create("prelude")
            os.write(script, b"exec 3<&-\n" + prelude)
            actions.append((os.POSIX_SPAWN_DUP2, script, 3))
            command = b"source /dev/fd/3\n" + command
        argv = [b"bash", b"-o", b"pipefail", b"-c", command]
        return os.posix_spawn(
            self.order["bash"],
            argv,
            self.order["env"],
            file_actions=actions,
            setpgroup=0,
            setsigdef=signal.valid_signals(),
        )

    def watch(self) -> None:
        log = Log(self.folder, self.copy, self.order.get("segment_bytes", SEGMENT_BYTES))
        signals, notify = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(notify, warn_on_full_buffer=False)
        sources = [self.reading, self.stop, signals]
        limit_at = self.state["started"] + (self.order["limit_s"] or float("inf"))
        term_at = time.monotonic() if "stopped" in self.state else float("inf")
        kill_at, touch_at = float("inf"), time.monotonic() + 0.2
        while self.reap():
            now = time.monotonic()
            if "exit_code" in self.state:
                term_at = min(term_at, now + LINGER_S)
            elif now >= limit_at and "stopped" not in self.state:
                self.save(stopped="time_limit")
                term_at = now
            if now >= kill_at:
                signal_all(signal.SIGKILL)
            elif now >= term_at and kill_at == float("inf"):
                if "stopped" not in self.state:
                    log.write(b"\n[gpuqueue: ending the processes that the job left behind]\n")
                signal_all(signal.SIGTERM, signal.SIGCONT)
                kill_at = now + self.order["kill_after_s"]
            if now >= touch_at:
                self.save()
                self.flush()
                touch_at = now + TOUCH_S
            next_at = min(at for at in (limit_at, term_at, kill_at, touch_at) if at > now)
            for fd in select.select(sources, [], [], 0.1 if now >= kill_at else next_at - now)[0]:
                data = os.read(fd, TAIL_BYTES)
                if fd == self.reading:
                    log.write(data) if data else sources.remove(fd)
                elif fd == self.stop and not self.state.keys() & {"stopped", "exit_code"}:
                    self.save(stopped=data.split()[0].decode())
                    term_at = now
        with suppress(BlockingIOError):
            while data := os.read(self.reading, TAIL_BYTES):
                log.write(data)
        if self.state.get("exit_code") and "stopped" not in self.state:
            self.copy_errors(log)
        self.conclude(log.tail)

    def copy_errors(self, log: Log) -> None:
        """A job that redirects its errors has left the cause of its failure there."""
        for path, appended, before in self.error_files:
            now = stat_of(path)
            if not now or (before and (before.st_mtime_ns, before.st_size) == (now.st_mtime_ns, now.st_size)):
                continue
            with suppress(OSError), open(path, "rb") as file:
                file.seek(max(now.st_size - TAIL_BYTES, before.st_size if before and appended else 0))
                if text := file.read(TAIL_BYTES):
                    log.write(b"[gpuqueue: the end of %s follows]\n%s" % (os.fsencode(path), text))

    def reap(self) -> bool:
        """Whether any process of the job is left."""
        while True:
            try:
                # Only a look: should we be killed before the status is saved, our parent can still collect it.
                ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            except ChildProcessError:
                return False
            if not ended:
                return True
            if ended.si_pid == self.state["pid"] and "exit_code" not in self.state:
                code = ended.si_status + (0 if ended.si_code == os.CLD_EXITED else 128)
                # A machine that shuts down sends TERM to the job and to us alike. That is no fault of the job's.
                shutting_down = time.monotonic() - self.shutdown_at < SHUTDOWN_S
                if shutting_down and code in (128 + signal.SIGTERM, 128 + signal.SIGKILL):
                    self.state.setdefault("stopped", "shutdown")
                self.save(exit_code=code)
            os.waitpid(ended.si_pid, 0)

    def conclude(self, tail: bytes, **changes: object) -> None:
        with suppress(OSError):
            os.pwrite(self.status, tail, HEADER_BYTES)
        self.save(**changes, tail_bytes=len(tail), seconds=time.monotonic() - self.state["started"])
        with suppress(OSError):
            os.write(self.wake, b".")
        self.flush()

    def flush(self) -> None:
        with suppress(OSError):
            os.fsync(self.status)


def main() -> None:
    for number in NOTED_SIGNALS:
        signal.signal(number, lambda *_: None)
    with socket.socket(fileno=os.dup(0)) as line:
        text, fds, _, _ = socket.recv_fds(line, 1 << 16, MOST_FDS)
        for fd in fds:
            os.set_inheritable(fd, False)
        while more := line.recv(1 << 16):
            text += more
    if fds:  # without them, the worker has left and this spare was never needed
        Supervisor(json.loads(text), fds).run()
    sys.stderr.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
