"""An encrypted connection between two processes that know one job's secret."""

import hashlib
import json
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

GREETING_S = 20
SALT_BYTES = 16
MOST_BYTES = 8 * 1024**2
# The connection ends about two minutes after the other machine has gone.
KEEP_ALIVE = {socket.TCP_KEEPIDLE: 60, socket.TCP_KEEPINTVL: 10, socket.TCP_KEEPCNT: 6, socket.TCP_NODELAY: 1}


def listen(address: str = "", port: int = 0) -> socket.socket:
    """Return a socket that listens on that address or else on all."""
    both = not address and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in address else socket.AF_INET
    return socket.create_server((address, port), family=family, dualstack_ipv6=both, backlog=128)


class Channel:
    """Carries messages, each a JSON object and some bytes. Any failure, and a wrong secret, is an `OSError`."""

    def __init__(self, line: socket.socket, secret: str, is_caller: bool) -> None:
        self.line, self._reader, self._sending = line, line.makefile("rb"), threading.Lock()
        try:
            line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in KEEP_ALIVE.items():
                line.setsockopt(socket.IPPROTO_TCP, option, value)
            line.settimeout(GREETING_S)
            line.sendall(mine := os.urandom(SALT_BYTES))
            theirs = self._reader.read(SALT_BYTES)
            # Each connection and direction has a key of its own, so no message can be played again or sent back.
            keys = [
                secret.encode() + mine + theirs + bytes([is_caller]),
                secret.encode() + theirs + mine + bytes([not is_caller]),
            ]
            self._out, self._in = (ChaCha20Poly1305(hashlib.sha256(key).digest()) for key in keys)
            self._sent, self._received = count(), count()
            self.send({})
            self.receive()
            line.settimeout(None)
        except OSError:
            self.close()
            raise

    @classmethod
    def call(cls, address: str, port: int, secret: str) -> "Channel":
        return cls(socket.create_connection((address, port), GREETING_S), secret, is_caller=True)

    def send(self, message: dict[str, Any], data: bytes = b"") -> None:
        with self._sending:
            sealed = self._out.encrypt(next(self._sent).to_bytes(12), json.dumps(message).encode() + b"\n" + data, None)
            self.line.sendall(len(sealed).to_bytes(4) + sealed)

    def receive(self) -> tuple[dict[str, Any], bytes]:
        try:
            sealed = self._reader.read(min(int.from_bytes(self._reader.read(4)), MOST_BYTES))
            message, _, data = self._in.decrypt(next(self._received).to_bytes(12), sealed, None).partition(b"\n")
        except InvalidTag:
            raise ConnectionError("the connection has ended, or is not this job's") from None
        return json.loads(message), data

    def __iter__(self) -> Iterator[tuple[dict[str, Any], bytes]]:
        """Yield the messages until the connection ends."""
        with suppress(OSError):
            while True:
                yield self.receive()

    def hang_up(self) -> None:
        """End the connection, and wake any thread that reads from it."""
        with suppress(OSError):
            self.line.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._reader.close()
        self.line.close()
