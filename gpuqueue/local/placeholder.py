"""The job behind `gpuqueue shell`: it holds the GPU's reservation for as long as a shell is attached to it.

The two meet on a Unix socket. Each learns from the socket's closing that the other has ended, however that happened.
"""

import json
import os
import socket
import struct
import sys
import time
from contextlib import suppress

from gpuqueue.model.environment import UNLESS_SET

ATTACH_WITHIN_S = 600
HANDED_OVER = ("CUDA_", "GPUQUEUE_", "LD_PRELOAD", "MASTER_PORT", "PET_MASTER_PORT", *UNLESS_SET)


def command(ticket: str) -> list[str]:
    return [sys.executable, "-P", "-m", "gpuqueue.placeholder", ticket]


def attach(ticket: str) -> tuple[socket.socket, dict[str, str]] | None:
    """Return the socket to the waiting placeholder and its variables, or None if this user has no such ticket here."""
    link = socket.socket(socket.AF_UNIX)
    with suppress(OSError, ValueError):
        link.connect(_address(ticket))
        if _is_own(link):
            with link.makefile("rb") as stream:
                return link, json.loads(stream.readline())
    link.close()
    return None


def hold(ticket: str, within_s: float = ATTACH_WITHIN_S) -> None:
    if not (link := _accept(ticket, time.monotonic() + within_s)):
        print("Nobody attached in time, so the GPU is free again.")
        return
    print("The shell is attached.", flush=True)
    variables = {name: value for name, value in os.environ.items() if name.startswith(HANDED_OVER)}
    with link, suppress(OSError):
        link.sendall(json.dumps(variables).encode() + b"\n")
        link.recv(1)


def _accept(ticket: str, deadline: float) -> socket.socket | None:
    with socket.socket(socket.AF_UNIX) as listener, suppress(TimeoutError):
        listener.bind(_address(ticket))
        listener.listen()
        while (left_s := deadline - time.monotonic()) > 0:
            listener.settimeout(left_s)
            link = listener.accept()[0]
            if _is_own(link):
                return link
            link.close()
    return None


def _address(ticket: str) -> str:
    return f"\0gpuqueue-shell-{ticket}"  # abstract, so there is no file to clean up


def _is_own(link: socket.socket) -> bool:
    """Return whether this user is at the other end. The ticket shows in `ls`, so it is no proof of that."""
    _pid, uid, _gid = struct.unpack("iII", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(uid == os.geteuid())
