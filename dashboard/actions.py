"""Cancels, retries, holds and releases jobs for the page.

A request names each job with the state in which the user saw it, so that a job that has changed since is left alone.
"""

from collections import Counter
from typing import Any

from gpuqueue.client import Client, actions, retrying
from gpuqueue.client.jobs import View
from gpuqueue.client.select import Filter, Selection
from gpuqueue.errors import GpuqueueError, InputError
from gpuqueue.model.states import RETRY, STATES, Action
from gpuqueue.model.units import format_ids, parse_ranges

MAX_JOBS = 1_000_000
MAX_RANGES_SHOWN = 12
EXPECTED_BODY = 'send {"seen": {"queued": "7,12-40"}}: the ids of the jobs, by the states in which they were seen.'


class OthersJobs(GpuqueueError):
    """The request names jobs of other users, and was not forced."""

    def __init__(self, owners: list[str]) -> None:
        super().__init__("these jobs are someone else's; nothing was changed.")
        self.owners = owners


def preview(client: Client, action: Action, wanted: Filter) -> dict[str, Any]:
    """Return what an action by filter would touch, for the user to confirm, and the request that then does it."""
    found = actions.targets(client.connection, action, wanted)
    return {
        "counts": Counter(found.values()),
        "ids": format_ids(found, MAX_RANGES_SHOWN),
        # A job that starts while the question is open is still meant, unless the filter asks for waiting ones.
        "seen": {",".join(actions.target_states(action, wanted)): format_ids(found)},
    }


def apply(client: Client, action: Action, body: object) -> dict[str, Any]:
    """Act on the jobs that are still as the user saw them. Return which were changed, and which were left alone."""
    if not isinstance(body, dict):
        raise InputError(EXPECTED_BODY)
    seen, force = _parse_seen(body.get("seen")), body.get("force") is True
    # Asked even of root, who needs no --force on the command line: anyone with the token may be at the page.
    if not force and (owners := actions.other_owners(client.connection, list(seen))):
        raise OthersJobs(owners)
    notes: list[str] = []
    if action is RETRY:
        done = retrying.retry(client.connection, Selection.as_seen(seen), None, force, {}, False, notes.append)
    else:
        done = getattr(client, action.name)(Selection.as_seen(seen), force=force)
    left = sorted(seen.keys() - set(done))
    if not done:
        raise GpuqueueError(f"{_why_not(client, left[0], seen[left[0]])}; nothing was changed.")
    ids, left_ids = format_ids(done, MAX_RANGES_SHOWN), format_ids(left, MAX_RANGES_SHOWN)
    return {"count": len(done), "ids": ids, "left": left_ids} | ({"notes": notes} if notes else {})


def _parse_seen(given: object) -> dict[int, list[str]]:
    if not isinstance(given, dict) or not given:
        raise InputError(EXPECTED_BODY)
    seen: dict[int, list[str]] = {}
    for names, ids in given.items():
        states = names.split(",")
        if not isinstance(ids, str) or not set(states) <= set(STATES):
            raise InputError(EXPECTED_BODY)
        for span in parse_ranges([ids]):
            if len(seen) + len(span) > MAX_JOBS:
                raise InputError(f"one action takes at most {MAX_JOBS:,} jobs.")
            seen |= dict.fromkeys(span, states)
    return seen


def _why_not(client: Client, job_id: int, states: list[str]) -> str:
    for job in View(client.connection).read([job_id], max_after=0):
        if job.state not in states:
            return f"job {job.id} has changed since you saw it, and is now in the state {job.state}"
        return f"job {job.id} stays {job.state}" + (f": {job.reason}" if job.reason else "")
    return f"job {job_id} is gone"
