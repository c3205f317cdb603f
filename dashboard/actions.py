"""Cancels, retries, holds and releases jobs for the page.

A request names each job with the state in which the user saw it, so that a job that has changed since is left alone.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from gpuqueue import config
from gpuqueue.client import Client, actions, steering
from gpuqueue.client.jobs import View
from gpuqueue.client.select import Filter, Selection
from gpuqueue.errors import GpuqueueError, InputError
from gpuqueue.model.outcome import Effect
from gpuqueue.model.states import ACTIONS, STATES, Action
from gpuqueue.model.units import format_ids, parse_ranges

MAX_JOBS = 1_000_000
MAX_RANGES_SHOWN = 12
MAX_JOBS_TRIED = 1000
EXPECTED_BODY = 'send {"seen": {"queued": "7,12-40"}}: the ids of the jobs, by the states in which they were seen.'


class OthersJobs(GpuqueueError):
    """The request names jobs of other users, and was not forced."""

    def __init__(self, owners: list[str]) -> None:
        super().__init__("these jobs are someone else's; nothing was changed.")
        self.owners = owners


def offered(client: Client, view: View, wanted: Filter) -> dict[str, list[str]]:
    """Return, for each action that would change some job that passes the filter, the states of those jobs."""
    finder = view.finder(wanted)
    buttons = {name: action for name, action in ACTIONS.items() if action.has_button}
    found: dict[str, list[str]] = {}
    for state in dict.fromkeys(state for action in buttons.values() for state in action.states):
        meant = {name for name, action in buttons.items() if state in action.states}
        ids = finder.first_in(state, 1)
        if ids and not meant <= _available(client, ids):
            ids = finder.first_in(state, MAX_JOBS_TRIED)
            if len(ids) < MAX_JOBS_TRIED:  # past that, a button too many is better than one that is missing
                meant &= _available(client, ids)
        if ids:
            for name in meant:
                found.setdefault(name, []).append(state)
    return found


def _available(client: Client, ids: Iterable[int]) -> set[str]:
    return {name for names in actions.available(client.connection, ids).values() for name in names}


def targets(client: Client, action: Action, wanted: Filter) -> dict[str, Any]:
    """Return what an action by filter would touch, for the user to confirm, and the request that then does it."""
    found = actions.targets(client.connection, action, wanted)
    return {
        "counts": Counter(found.values()),
        "ids": format_ids(found, MAX_RANGES_SHOWN),
        # A job that starts while the question is open is still meant, unless the filter asks for waiting ones.
        "seen": {",".join(actions.target_states(action, wanted)): format_ids(found)},
    }


def preview(client: Client, action: Action, body: object) -> dict[str, Any]:
    """Return what the user should know before this request is sent: which other jobs it would change."""
    seen, _ = _parse_request(body)
    previewed = steering.preview(client.connection, action, Selection.as_seen(seen), force=True)
    return {"warnings": previewed.expected.warnings(config.user_name())}


def apply(client: Client, action: Action, body: object) -> dict[str, Any]:
    """Act on the jobs that are still as the user saw them. Return what has happened, in sentences."""
    seen, force = _parse_request(body)
    me = config.user_name()
    previewed = steering.preview(client.connection, action, Selection.as_seen(seen), force=True)
    # Asked even of root, who needs no --force on the command line: anyone with the token may be at the page.
    if not force and (owners := sorted({record.user for record in previewed.records} - {me})):
        raise OthersJobs(owners)
    notes: list[str] = []
    outcome = steering.carry_out(client.connection, previewed, note=notes.append)
    left = sorted(seen.keys() - set(outcome.ids))
    if not outcome.ids:
        raise GpuqueueError(f"{_why_not(client, left[0], seen[left[0]])}; nothing was changed.")
    lines = outcome.report(me)
    if left:
        lines.append(f"Job {format_ids(left, MAX_RANGES_SHOWN)} had changed or did not allow it, and was left alone.")
    lines += [f"Note: {note}." for note in notes]
    return {"lines": lines, "is_plain": len(lines) == 1 and all(job.effect is Effect.DONE for job in outcome.jobs)}


def _parse_request(body: object) -> tuple[dict[int, list[str]], bool]:
    """Return the states in which the user saw each job, and whether the request is forced."""
    if not isinstance(body, dict):
        raise InputError(EXPECTED_BODY)
    return _parse_seen(body.get("seen")), body.get("force") is True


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
