"""Finds the jobs that an action by filter would change."""

from collections.abc import Sequence
from dataclasses import replace

from gpuqueue import config
from gpuqueue.client.listing import Filter
from gpuqueue.client.part import Part
from gpuqueue.client.views import View
from gpuqueue.store import jobs

# The states in which each action changes a job. A success is run again only where the user names that state.
CHANGES = {
    "cancel": ("queued", "held", "running", "unknown"),
    "retry": ("failed", "cancelled"),
    "hold": ("queued",),
    "release": ("held",),
}
ONLY_IF_NAMED = {"retry": ("succeeded",)}


def states_for(action: str, wanted: Filter) -> list[str]:
    """Return those of the filter's states in which the action changes a job."""
    named = [state for state in ONLY_IF_NAMED.get(action, ()) if state in wanted.states]
    return [state for state in CHANGES[action] if state in wanted.states or not wanted.states] + named


class Targets(Part):
    """Finds the jobs for `cancel`, `retry`, `hold` and `release`. It changes nothing."""

    def find(self, action: str, wanted: Filter) -> dict[int, str]:
        """Return the state of each job that passes the filter and that the action would change, by its id."""
        view, states = View(self._store), states_for(action, wanted)
        view.finder(wanted)  # refuses a bad filter, even if no state is left
        return dict(view.finder(replace(wanted, states=states)).everything()) if states else {}

    def other_owners(self, ids: Sequence[int]) -> list[str]:
        """Return the users, apart from me, that these jobs belong to."""
        return sorted({record.user for record in jobs.read(self._store, ids)} - {config.user_name()})
