"""Finds this node's address, and free ports for its jobs."""

import random
import socket
from contextlib import suppress

import psutil

from gpuqueue.errors import InputError

PORTS = range(20000, 29000)  # below torchrun's default, and below the ports that the kernel hands out
LOOPBACK = "127.0.0.1"


def reserve_port(wanted: int = 0) -> tuple[int, socket.socket]:
    """Return a free port, and a socket whose name keeps every worker on this machine off it while it is held."""
    while True:
        port, wanted, token = wanted or random.choice(PORTS), 0, socket.socket(socket.AF_UNIX)
        try:
            token.bind(f"\0gpuqueue-port-{port}")
            with socket.socket() as probe:
                probe.bind(("", port))
        except OSError:
            token.close()
        else:
            return port, token


def resolved(name: str) -> str:
    """Return the numeric address of a name. PyTorch hangs on a name that one of the nodes cannot resolve."""
    try:
        found = socket.getaddrinfo(name, None, type=socket.SOCK_DGRAM)
    except (OSError, ValueError):
        raise InputError(
            f"--address: {name!r} is no address, and no name that this machine can resolve.\n"
            "Give the IP address by which the other nodes reach this one."
        ) from None
    return str(min(found)[4][0])


def address_towards(host: str | None) -> str:
    """Return this machine's address on its route to a host, or "" if it has none. No packet is sent."""
    with suppress(OSError, ValueError):
        for family, kind, _, _, target in sorted(socket.getaddrinfo(host or LOOPBACK, 1, type=socket.SOCK_DGRAM)):
            with suppress(OSError), socket.socket(family, kind) as probe:
                probe.connect(target)
                return str(probe.getsockname()[0])
    return ""


def interface_of(address: str) -> str:
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, found in interfaces if any(one.address == address for one in found)), "")
