"""Opens the address that `--bind` and `--port` name."""

import os
import socket

from gpuqueue.errors import GpuqueueError, InputError


def listen(bind: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(bind, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise InputError(f"--bind: {bind!r} is not an address.\nGive one of this machine's.") from None
    family, *_, address = min(found, key=lambda entry: entry[0])  # IPv4, if the name has both
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise GpuqueueError(f"cannot listen on {bind} port {port} ({cause}).\nGive another --port or --bind.") from None
