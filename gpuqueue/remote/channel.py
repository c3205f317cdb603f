"""An encrypted TCP connection between two processes that know the same job's secret."""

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

from gpuqueue.errors import GpuqueueError

HANDSHAKE_TIMEOUT_S = 20
SALT_BYTES = 16
NONCE_BYTES = 12
LENGTH_BYTES = 4
MAX_FRAME_BYTES = 8 * 1024**2
# With these, a connection ends about two minutes after the other machine has gone.
TCP_OPTIONS = {socket.TCP_KEEPIDLE: 60, socket.TCP_KEEPINTVL: 10, socket.TCP_KEEPCNT: 6, socket.TCP_NODELAY: 1}

Message = dict[str, Any]
Peer = dict[str, Any]  # where one node's agent listens: "rank", "name", "address" and "port"


class Channel:
    """Carries messages, each a JSON object and some bytes. Any failure, and a wrong secret, raises `OSError`."""

    def __init__(self, connection: socket.socket, secret: str, is_caller: bool) -> None:
        self._socket = connection
        self._reader = connection.makefile("rb")
        self._send_lock = threading.Lock()
        # A frame's number is its nonce, so none can be repeated, dropped or reordered unnoticed.
        self._send_nonces, self._receive_nonces = count(), count()
        try:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in TCP_OPTIONS.items():
                connection.setsockopt(socket.IPPROTO_TCP, option, value)
            connection.settimeout(HANDSHAKE_TIMEOUT_S)
            self._handshake(secret, is_caller)
            connection.settimeout(None)
        except OSError:
            self.close()
            raise

    @classmethod
    def connect(cls, address: str, port: int, secret: str) -> "Channel":
        return cls(socket.create_connection((address, port), HANDSHAKE_TIMEOUT_S), secret, is_caller=True)

    def _handshake(self, secret: str, is_caller: bool) -> None:
        """Derive the keys from both ends' salts, and check with an empty message that both have the secret."""
        own_salt = os.urandom(SALT_BYTES)
        self._socket.sendall(own_salt)
        their_salt = self._reader.read(SALT_BYTES)
        # Each connection and direction has its own key, so no frame can be replayed in another, or sent back.
        self._send_cipher = _cipher(secret, own_salt + their_salt, is_caller)
        self._receive_cipher = _cipher(secret, their_salt + own_salt, not is_caller)
        self.send({})
        self.receive()

    @property
    def local_address(self) -> str:
        """Return this machine's address on the network that leads to the other end."""
        return str(self._socket.getsockname()[0])

    def send(self, message: Message, data: bytes = b"") -> None:
        with self._send_lock:
            nonce = next(self._send_nonces).to_bytes(NONCE_BYTES)
            frame = self._send_cipher.encrypt(nonce, json.dumps(message).encode() + b"\n" + data, None)
            self._socket.sendall(len(frame).to_bytes(LENGTH_BYTES) + frame)

    def try_send(self, message: Message, data: bytes = b"") -> None:
        """Send a message, unless the connection has ended."""
        with suppress(OSError):
            self.send(message, data)

    def receive(self) -> tuple[Message, bytes]:
        length = int.from_bytes(self._reader.read(LENGTH_BYTES))
        frame = self._reader.read(min(length, MAX_FRAME_BYTES))
        try:
            plain = self._receive_cipher.decrypt(next(self._receive_nonces).to_bytes(NONCE_BYTES), frame, None)
        except InvalidTag:
            raise ConnectionError("the connection has ended, or is not this job's") from None
        message, _, data = plain.partition(b"\n")
        return json.loads(message), data

    def __iter__(self) -> Iterator[tuple[Message, bytes]]:
        """Yield the messages until the connection ends."""
        with suppress(OSError):
            while True:
                yield self.receive()

    def shutdown(self) -> None:
        """End the connection, and wake any thread that reads from it."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._reader.close()
        self._socket.close()


def _cipher(secret: str, salts: bytes, is_from_caller: bool) -> ChaCha20Poly1305:
    return ChaCha20Poly1305(hashlib.sha256(secret.encode() + salts + bytes([is_from_caller])).digest())


def listen(address: str = "", port: int = 0) -> socket.socket:
    """Return a listening socket. By default it is on all addresses, and on a free port."""
    dual_stack = not address and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if dual_stack or ":" in address else socket.AF_INET
    return socket.create_server((address, port), family=family, dualstack_ipv6=dual_stack, backlog=128)


def connect_to_peer(peer: Peer, secret: str) -> Channel:
    """Open a channel to a node's agent, or raise an error that names the node."""
    try:
        return Channel.connect(peer["address"], peer["port"], secret)
    except OSError as error:
        where = f"{peer['name']} at {peer['address']}:{peer['port']}"
        raise GpuqueueError(f"cannot reach {where} ({error}).\nAllow TCP between the lab's machines.") from None
