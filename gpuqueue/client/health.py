"""Answers the questions that `doctor` has about Redis."""

import ipaddress
import logging
import socket
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from gpuqueue import config
from gpuqueue.client.part import Part
from gpuqueue.model.nodes import Node
from gpuqueue.store import health, messages, nodes
from gpuqueue.store.connection import Full, NoChannels


class Workers(NamedTuple):
    """Every worker that Redis knows, and Redis's own time."""

    nodes: Sequence[Node]
    now: float


class Health(Part):
    """Checks whether a Redis is fit to hold the queue."""

    def where(self) -> str:
        """Return the words that name this Redis to its user. They hold no password."""
        return "your private Redis" if self._store.private else f"Redis at {self._store.address}"

    def version(self) -> str:
        return health.info(self._store)["redis_version"]

    def warnings(self) -> list[str]:
        """Return a warning for each way in which this Redis may lose jobs or give them away, with its cure."""
        found = health.warnings(self._store)
        if health.syncs_every_write(self._store) is False:
            found.append("a crash of Redis can lose the last second's submits. Set `appendfsync always`.")
        if self._store.url.scheme == "redis" and not _is_loopback(self._store.host):
            found.append(
                "the password and all commands and logs cross the network in the clear. "
                "Use `gpuqueue server` without --no-tls, or this Redis's own TLS and a rediss:// URL."
            )
        return found

    def problems(self) -> list[str]:
        """Return each reason why this Redis refuses work now, with its cure."""
        found = []
        for check in (health.check_room, messages.check_rights):
            try:
                check(self._store)
            except (Full, NoChannels) as error:
                found.append(" ".join(str(error).splitlines()))
        return found

    def log_if_no_lab(self) -> None:
        """Warn a Python program whose jobs would wait in a private Redis that nobody chose and no worker serves."""
        if self._store.private_by_default and all(node.state == "offline" for node in self.workers().nodes):
            _log_once(f"gpuqueue: {config.no_lab_note()}")

    def workers(self) -> Workers:
        roster = nodes.read(self._store)
        return Workers(roster.nodes, roster.now)


@cache
def _log_once(warning: str) -> None:
    logging.getLogger("gpuqueue").warning("%s", warning)


def _is_loopback(host: str | None) -> bool:
    try:
        found = socket.getaddrinfo(host, None)
    except OSError:
        return False
    return all(ipaddress.ip_address(entry[4][0]).is_loopback for entry in found)
