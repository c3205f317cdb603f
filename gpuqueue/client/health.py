"""Answers the questions that `doctor` has about Redis."""

from collections.abc import Sequence
from typing import NamedTuple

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
        """Return a warning for each way in which this Redis may lose jobs, with its cure."""
        found = health.warnings(self._store)
        if health.syncs_every_write(self._store) is False:
            found.append("a crash of Redis can lose the last second's submits. Set `appendfsync always`.")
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

    def workers(self) -> Workers:
        roster = nodes.read(self._store)
        return Workers(roster.nodes, roster.now)
