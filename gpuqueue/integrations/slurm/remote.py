"""Tasks on another node. Each runner of such a job has a `Station`, which an `srun` reaches through `RemoteTasks`.

The runners first report to the job's *home*: the `srun` that queued the job, or else the runner of its script. The
home then calls each of them, tells it of the others, and holds that line until the job is over.
"""

import fcntl
import os
import signal
import socket
import struct
import termios
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import asdict
from functools import partial
from queue import SimpleQueue
from typing import Any

from gpuqueue.errors import GpuqueueError
from gpuqueue.integrations.slurm.channel import Channel, listen
from gpuqueue.integrations.slurm.job_site import JobSite
from gpuqueue.integrations.slurm.outputs import write_all
from gpuqueue.integrations.slurm.tasks import CHUNK_BYTES, LocalTasks, NodeOrder, OnExit, Streams, chunks_of, in_thread

GATHER_S = 90  # how long a job's runners may take to find each other
POLL_S = 0.2
Peers = list[dict[str, Any]]


class Home:
    """Gathers a job's runners, and tells them when the job is over."""

    def __init__(self, port: int = 0) -> None:
        self._door = listen(port=port)
        self._door.settimeout(POLL_S)
        self.port: int = self._door.getsockname()[1]
        self._lines: list[Channel] = []

    def gather(self, secret: str, count: int, check: Callable[[], None]) -> Peers:
        """Return the runners in order of rank, once each is ready. `check` is called meanwhile, and may raise."""
        found: dict[int, dict[str, Any]] = {}
        with self._door:
            while len(found) < count:
                check()
                with suppress(OSError), closing(Channel(self._door.accept()[0], secret, is_caller=False)) as channel:
                    peer = channel.receive()[0]
                    found[peer["rank"]] = peer
                    list(channel)  # the caller hangs up first, which leaves this port free for the job's own use
        peers = [found[rank] for rank in range(count)]
        for peer in peers:
            self._lines.append(call(peer, secret))
            self._lines[-1].send({"peers": peers})
            self._lines[-1].receive()
        return peers

    def dismiss(self, status: int, is_ending: bool = False) -> None:
        for line in self._lines:
            with suppress(OSError):
                line.send({"status": status, "ending": is_ending})


def call(peer: dict[str, Any], secret: str) -> Channel:
    try:
        return Channel.call(peer["address"], peer["port"], secret)
    except OSError as error:
        where = f"{peer['name']} at {peer['address']}:{peer['port']}"
        raise GpuqueueError(f"cannot reach {where} ({error}).\nAllow TCP between the lab's machines.") from None


class Station:
    """Runs the tasks that an `srun` elsewhere asks for."""

    def __init__(self, secret: str, settle: Callable[[Peers], JobSite]) -> None:
        self._secret, self._settle = secret, settle
        self._site: JobSite | None = None
        self._dismissal: SimpleQueue[dict[str, Any]] = SimpleQueue()
        self._running: dict[threading.Thread, tuple[LocalTasks, NodeOrder]] = {}

    def report(self, addresses: Sequence[str], port: int, rank: int, name: str, patience_s: float) -> None:
        """Tell the home where this runner is, and take calls from then on."""
        deadline, errors = time.monotonic() + patience_s, {}
        while True:
            for address in addresses:
                try:
                    with closing(Channel.call(address, port, self._secret)) as channel:
                        door = listen(channel.line.getsockname()[0])
                        in_thread(partial(self._take_calls, door))
                        own_address, own_port = door.getsockname()[:2]
                        channel.send({"rank": rank, "name": name, "address": own_address, "port": own_port})
                        return
                except OSError as error:
                    errors[address] = f"{address}:{port} ({error})"
            if time.monotonic() > deadline:
                raise GpuqueueError(f"cannot reach the job's srun or first node at {', '.join(errors.values())}")
            time.sleep(POLL_S)

    def wait(self) -> int:
        """Return the status that the home gives the job. While the job is being ended, its tasks may still save."""
        began = time.monotonic()
        while self._dismissal.empty():
            if not self._site and time.monotonic() - began > GATHER_S:
                raise GpuqueueError("the job's srun or first node has not called back")
            time.sleep(POLL_S / 4)
        word = self._dismissal.get()
        if word.get("ending") or (self._site and self._site.is_ending):
            for thread in list(self._running):
                thread.join()
        if "status" not in word:
            raise GpuqueueError("the job's srun or first node has gone")
        return int(word["status"])

    def hang_up_terminals(self) -> None:
        """Send HUP to the tasks that have a terminal, since interactive shells ignore TERM."""
        for tasks, order in list(self._running.values()):
            if order.terminal_size:
                tasks.signal(signal.SIGHUP)

    def _take_calls(self, door: socket.socket) -> None:
        while True:
            with suppress(OSError):
                in_thread(partial(self._answer, door.accept()[0]))

    def _answer(self, line: socket.socket) -> None:
        with suppress(OSError), closing(Channel(line, self._secret, is_caller=False)) as channel:
            message = channel.receive()[0]
            if "peers" in message:
                self._site = self._settle(message["peers"])
                channel.send({})
                self._dismissal.put(next(iter(channel), ({}, b""))[0])
            elif self._site:
                self._run(self._site, NodeOrder(**message), channel)

    def _run(self, site: JobSite, order: NodeOrder, channel: Channel) -> None:
        if on_terminal := bool(order.terminal_size and 0 in order.tasks):
            master, slave = os.openpty()
            _resize(master, order.terminal_size or [])
            theirs, feed, sources = Streams(slave, slave, slave), os.dup(master), {"output": master}
        else:
            (reading, feed), output, error = os.pipe(), os.pipe(), os.pipe()
            theirs, sources = Streams(reading, output[1], error[1]), {"output": output[0], "error": error[0]}
        tasks, over = LocalTasks(site, order, theirs, on_terminal), threading.Event()
        self._running[threading.current_thread()] = (tasks, order)
        senders = [in_thread(partial(_send, channel, name, fd, over)) for name, fd in sources.items()]
        listener = in_thread(partial(_obey, channel, site, tasks, feed, on_terminal))
        endings: list[dict[str, int]] = []

        def on_exit(task: int, status: int) -> None:
            endings.append({"task": task, "status": status})
            if len(endings) < len(order.tasks):  # the last one follows the output
                _tell(channel, endings[-1])

        tasks.run(on_exit)
        over.set()
        for fd in set(theirs):
            os.close(fd)
        for sender in senders:
            sender.join()
        _tell(channel, {"endings": endings})
        del self._running[threading.current_thread()]
        listener.join()


def _tell(channel: Channel, message: dict[str, Any], data: bytes = b"") -> None:
    with suppress(OSError):
        channel.send(message, data)


def _resize(terminal: int, size: Sequence[int]) -> None:
    with suppress(OSError):
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", *size, 0, 0))


def _send(channel: Channel, stream: str, source: int, over: threading.Event) -> None:
    for data in chunks_of(source, over):
        _tell(channel, {"stream": stream}, data)
    os.close(source)


def _obey(channel: Channel, site: JobSite, tasks: LocalTasks, feed: int, on_terminal: bool) -> None:
    """Carry out what `srun` sends. A thread writes the input, so a task that does not read still gets signals."""
    inputs: SimpleQueue[bytes] = SimpleQueue()

    def write_input() -> None:
        with suppress(OSError):
            while data := inputs.get():
                write_all(feed, data)
                channel.send({"more": True})
            if on_terminal:
                os.write(feed, b"\x04")
        os.close(feed)

    in_thread(write_input)
    for message, data in channel:
        if "signal" in message:
            tasks.signal(message["signal"])
        elif "size" in message:
            _resize(feed, message["size"])
        else:
            inputs.put(data)
    inputs.put(b"")
    if not site.is_ending:
        tasks.signal(signal.SIGHUP if on_terminal else signal.SIGTERM)


class RemoteTasks:
    """A step's tasks on another node."""

    def __init__(self, peer: dict[str, Any], secret: str, order: NodeOrder, streams: Streams) -> None:
        self._name, self._order, self._streams = peer["name"], order, streams
        self._channel, self._more = call(peer, secret), threading.Semaphore()
        self._channel.send(asdict(order))

    def signal(self, number: int) -> None:
        in_thread(partial(_tell, self._channel, {"signal": number}))  # a signal handler must not wait for a lock

    def resize(self, size: Sequence[int]) -> None:
        in_thread(partial(_tell, self._channel, {"size": size}))

    def run(self, on_exit: OnExit) -> None:
        """Pass the streams on until the tasks have ended. Those that were not heard of again count as killed."""
        statuses = dict.fromkeys(self._order.tasks, -signal.SIGKILL.value)
        if 0 in statuses:
            in_thread(self._send_input)
        for message, data in self._channel:
            if "stream" in message:
                try:
                    write_all(getattr(self._streams, message["stream"]), data)
                except OSError:
                    self.signal(signal.SIGTERM)  # as in `srun yes | head`
            elif "more" in message:
                self._more.release()
            elif "endings" in message:
                statuses |= {one["task"]: one["status"] for one in message["endings"] if one["task"] in statuses}
                break
            else:
                del statuses[message["task"]]
                on_exit(message["task"], message["status"])
        self._channel.hang_up()
        for task, status in statuses.items():
            on_exit(task, status)

    def _send_input(self) -> None:
        with suppress(OSError):
            while self._more.acquire() and (data := os.read(self._streams.input, CHUNK_BYTES)):
                self._channel.send({}, data)
        _tell(self._channel, {})
