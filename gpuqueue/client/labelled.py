"""Finds this machine's address, for `srun`."""

import socket
from contextlib import suppress

from gpuqueue.client import Client


class Labelled:
    def __init__(self, client: Client) -> None:
        self._address = client.connection.address

    def own_address(self) -> str:
        """Return this machine's address on its way to Redis."""
        host, _, port = self._address.rpartition(":")
        with suppress(OSError, ValueError):
            family, kind, _, _, target = socket.getaddrinfo(host, int(port), type=socket.SOCK_DGRAM)[0]
            with socket.socket(family, kind) as probe:
                probe.connect(target)  # this sends nothing
                return str(probe.getsockname()[0])
        return "127.0.0.1"
