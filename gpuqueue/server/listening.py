"""Opens the address that `--bind` and `--port` name, and says how other machines reach it."""

import ipaddress
import os
import socket

import psutil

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


def own_addresses() -> list[str]:
    """Return this machine's IPv4 addresses that others may reach, in the kernel's order of its interfaces."""
    found = (one.address for listed in psutil.net_if_addrs().values() for one in listed if one.family == socket.AF_INET)
    return [address for address in found if not ipaddress.ip_address(address).is_loopback]


def own_name() -> str:
    """Return this machine's host name or, if not even this machine can resolve that, an address."""
    try:
        socket.getaddrinfo(socket.gethostname(), None)
    except (OSError, UnicodeError):
        return next(iter(own_addresses()), "localhost")
    return socket.gethostname()
