"""A TCP proxy on loopback between a node and Redis, which a fault can cut."""

import random
import socket
import threading
from contextlib import suppress

CUTS = {
    "refused": "connections are closed, and so is each new one",
    "stalled": "nothing passes; what was sent arrives late, once the link is back",
    "one-way": "requests arrive; a connection whose reply was dropped stays silent for good",
    "lossy": "requests arrive; some replies are lost with their connection",
}
LOST_SHARE = 0.15


class Link:
    def __init__(self, url: str, port: int, seed: int = 0) -> None:
        """Make a proxy for the Redis at `url`, which listens on `port`."""
        self._port, self._random = port, random.Random(seed)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{port}/", f":{self._listener.getsockname()[1]}/")
        self._cut = ""
        self._flowing = threading.Event()
        self._flowing.set()
        self._sockets: set[socket.socket] = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, how: str) -> None:
        assert how in CUTS
        self._cut = how
        if how == "stalled":
            self._flowing.clear()
        elif how == "refused":
            _hang_up(*self._sockets.copy())

    def mend(self) -> None:
        self._cut = ""
        self._flowing.set()

    def close(self) -> None:
        self.cut("refused")
        self._flowing.set()
        _hang_up(self._listener)

    def _accept(self) -> None:
        with self._listener, suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, node: socket.socket) -> None:
        with node, suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as redis:
            self._sockets.add(node)
            for end in (node, redis):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=self._carry, args=(redis, node, True), daemon=True)
            replies.start()
            self._carry(node, redis, False)
            replies.join()
        self._sockets.discard(node)

    def _carry(self, source: socket.socket, sink: socket.socket, replies: bool) -> None:
        silent = False
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and self._cut != "refused":
                self._flowing.wait()
                if replies and self._cut == "lossy" and self._random.random() < LOST_SHARE:
                    break
                silent |= replies and self._cut == "one-way"
                if not silent:
                    sink.sendall(data)
        _hang_up(source, sink)


def _hang_up(*ends: socket.socket) -> None:
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
