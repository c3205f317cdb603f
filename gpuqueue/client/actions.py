"""Applies an action, such as cancel or hold, to the jobs that allow it. `model/states.py` says which those are."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from gpuqueue import config
from gpuqueue.client import select
from gpuqueue.client.jobs import View
from gpuqueue.client.select import Filter, Selection
from gpuqueue.errors import GpuqueueError, InputError
from gpuqueue.model.jobs import Request
from gpuqueue.model.states import ACTIONS, CANCEL, ENDED_STATES, RELEASE, RETRY, Action, JobState, stored_states
from gpuqueue.model.stops import StopReason
from gpuqueue.model.units import format_ids, spans_of
from gpuqueue.store import actions as stored_actions
from gpuqueue.store import jobs, links, messages, nodes
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Record

NEEDED_A_SUCCESS = "did not succeed"  # how `why_unmeetable` in lua/lib/dependencies.lua ends such a reason


def apply(store: Store, action: Action, selection: Selection, force: bool) -> list[int]:
    """Apply an action, and return the ids of the jobs that it applied to.

    It is an error if no job allowed it, unless the user saw them in a list: then they have only changed since.
    """
    if action is RELEASE:
        store.catch_up()  # it ends a batch's halt, so `--fail-fast` must first have held all its jobs
    return apply_to(store, action, selection, candidates(store, action, selection, force))


def apply_to(
    store: Store,
    action: Action,
    selection: Selection,
    records: Sequence[Record],
    change: Callable[[Request], Request] | None = None,
) -> list[int]:
    """Do as `apply` does, for the selection's `candidates`. `change` gives a job its new request."""
    refused = set(stored_actions.apply(store, action.name, records, config.user_name(), change, selection.seen))
    allowed = [record for record in records if record.id not in refused]
    if not allowed and selection.seen is None:
        raise refusal(store, action, sorted(refused))
    return [record.id for record in allowed if record.state not in action.also_marks or record.id in selection.named]


def candidates(store: Store, action: Action, selection: Selection, force: bool, verb: str = "") -> list[Record]:
    """Return the jobs to try an action on: those named one by one, and those of the ranges that it applies to.

    Raise if any is someone else's, unless this is root or it is forced. `verb` names the action in that error.
    """
    spans = [span for span in selection.spans if not selection.named.issuperset(span)]
    in_ranges = select.existing(store, spans, stored_states(action.states + action.also_marks))
    records = jobs.read(store, sorted(selection.named.union(in_ranges)))
    records = [record for record in records if selection.seen is None or record.state in selection.seen[record.id]]
    user = config.user_name()
    if not force and os.getuid() != 0 and (others := [record for record in records if record.user != user]):
        raise GpuqueueError(
            f"job {format_ids((record.id for record in others), 5)} belongs to {others[0].user}; nothing was changed.\n"
            f"Pass --force to {verb or action.name} it anyway; that is recorded on the job."
        )
    return records


def refusal(store: Store, action: Action, refused: Sequence[int]) -> GpuqueueError:
    """Return the error for an action that changed nothing. It explains the first of the jobs that were refused."""
    for record in jobs.read(store, refused[:1]):
        if action is RETRY and record.failure == "dependency":
            if record.reason.endswith(NEEDED_A_SUCCESS):
                advice = "Retry that job; this one follows."
            else:
                advice = "To run it anyway, submit it again without that dependency."
            return GpuqueueError(f"job {record.id} stays cancelled: {record.reason}.\n{advice}")
        if action is RETRY and record.state in ENDED_STATES:
            return GpuqueueError(
                f"job {record.id} stays {record.state}: a job that it waits for has not ended as it needs.\n"
                f"Retry that job first; `gpuqueue show {record.id}` names it."
            )
        return GpuqueueError(
            f"job {record.id} is in the state {record.state}.\n`{action.name}` is for {action.applies_to}."
        )
    states = stored_states(action.states + action.also_marks)
    return GpuqueueError(f"none of these jobs is {' or '.join(states)}.\nSee `gpuqueue ls`.")


def to_requeue(store: Store, selection: Selection, node: str | None) -> Selection:
    """Return the selected jobs, or else a drained node's resumable ones. Of those there may be none."""
    if bool(selection.spans) == (node is not None):
        raise InputError("name either jobs or a node.\nGive ids, such as 7 or 12-40, or --batch B, or --node NODE.")
    return selection if node is None else Selection(spans_of(_resumable_on(store, node)))


def _resumable_on(store: Store, name: str) -> list[int]:
    if any(worker.state == "up" for worker in select.workers_named(nodes.read(store), name)):
        raise GpuqueueError(f"{name} takes jobs, so they would start there again.\nRun `gpuqueue drain {name}` first.")
    running = jobs.read(store, list(jobs.find(store, JobState.RUNNING, node=name)))
    return [record.id for record in running if record.spec.resumable]


def target_states(action: Action, wanted: Filter) -> list[str]:
    """Return those of the filter's states in which the action changes a job."""
    if not wanted.states:
        return list(action.states)
    return [state for state in action.states + action.if_named if state in wanted.states]


def targets(store: Store, action: Action, wanted: Filter) -> dict[int, str]:
    """Return the state of each job that passes the filter and that the action would change, by its id."""
    view, states = View(store), target_states(action, wanted)
    view.finder(wanted)  # refuses a bad filter, even if no state is left
    return dict(view.finder(replace(wanted, state=",".join(states))).everything()) if states else {}


def available(store: Store, ids: Iterable[int]) -> dict[int, list[str]]:
    """Return the names of the actions that would change each of these jobs, by its id."""
    return {
        job.id: [name for name, action in ACTIONS.items() if _would_change(action, job)]
        for job in links.read(store, ids)
    }


def _would_change(action: Action, job: links.LinkedJob) -> bool:
    if action is CANCEL and job.stop is StopReason.CANCEL:
        return False
    if action is RETRY and job.failure == "dependency":  # it comes back by itself, with the job that it needs
        return False
    return job.state in action.states


def tell_rank(store: Store, record: Record, rank: int, message: str) -> bool:
    """Send a message to the process that listens in one rank of a running job. Return whether there is one."""
    if messages.tell(store, _inbox(record, rank), message):
        return True
    messages.check_rights(store)
    return False


def listen_as_rank(store: Store, record: Record, rank: int) -> Iterator[str]:
    """Yield "sync" once it is listening, and then each message of `tell_rank`. Raise when the connection ends."""
    return messages.listen(store, _inbox(record, rank), lambda: False)


def _inbox(record: Record, rank: int) -> str:
    return f"{record.token}.{record.id}.{rank}"
