"""Stores new options on jobs, for `update` and `priority`. `changes.py` works out what each job becomes."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpuqueue import config
from gpuqueue.client import actions, batch_options, new_code, select
from gpuqueue.client.changes import CannotChange, ChangePlanner
from gpuqueue.client.select import Ids
from gpuqueue.errors import GpuqueueError, InputError
from gpuqueue.model.options import SETTINGS, parse_changes, parse_settings
from gpuqueue.model.states import ACTIVE_STATES, UPDATE, WAITING_STATES, Action, stored_states
from gpuqueue.model.units import format_ids
from gpuqueue.store import batches, jobs, queues, updating
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Record

CONFIRM_S, POLL_S = 15, 0.03  # a worker that misses the message hears of the update at its next heartbeat
PRIORITY = UPDATE._replace(name="priority", states=WAITING_STATES, applies_to="waiting jobs")

Note = Callable[[str], None]  # is told what the user should read


@dataclass(frozen=True)
class Updated:
    """The jobs that an update has changed."""

    ids: list[int]
    left_running: list[int]  # jobs of a range or a batch that cannot take these options while they run


def update(
    store: Store, ids: Ids, batch: int | None, force: bool, options: Mapping[str, Any], renews: bool, note: Note
) -> Updated:
    """Change jobs that have not ended. If one that is named by its own id cannot take the change, none does.

    If it `renews`, waiting jobs also take the code as it is now.
    """
    if not (changes := parse_changes(options)) and not renews:
        raise InputError("no option is given.\nSay what to change, such as --time-limit 2d.")
    selection = select.required(store, ids, batch)
    records = actions.candidates(store, UPDATE, selection, force)
    chosen, numbers = [record.id for record in records], {record.batch for record in records}
    changes, of_batches = batch_options.split(changes)
    batch_options.check(store, numbers, of_batches)
    open_jobs = [record for record in records if record.state in UPDATE.states]
    if renews:
        _check_waiting([record for record in records if record.id in selection.named])
    wanted = dict.fromkeys(chosen, changes)
    if shared := {key: value for key, value in changes.items() if SETTINGS[key].of_batch}:
        spans = [one.ids for one in batches.read(store, list(numbers))]
        wanted = dict.fromkeys(select.existing(store, spans, stored_states(UPDATE.states)), shared) | wanted
        records = jobs.read(store, sorted(wanted))
    updated = change_jobs(store, records, wanted, selection.named, UPDATE) if changes else Updated([], [])
    if of_batches:
        batch_options.apply(store, {record.batch for record in open_jobs}, of_batches)
        updated = Updated(sorted({*updated.ids, *(record.id for record in open_jobs)}), updated.left_running)
    if renews:
        records = jobs.read(store, chosen)
        renewed = new_code.give(store, records, WAITING_STATES, note)
        if not renewed and not changes and not of_batches:
            raise GpuqueueError("none of these jobs waits with a snapshot that can be renewed.\nSee `gpuqueue show`.")
        running = [record.id for record in records if record.state in ACTIVE_STATES]
        updated = Updated(sorted({*updated.ids, *renewed}), sorted({*updated.left_running, *running}))
    if not updated.ids:
        raise GpuqueueError("none of these jobs is waiting or running.\nSee `gpuqueue ls`.")
    return updated


def _check_waiting(records: Sequence[Record]) -> None:
    for record in records:
        if record.state not in WAITING_STATES:
            first = "Cancel it first; " * (record.state in ACTIVE_STATES)
            raise InputError(
                f"job {record.id} is in the state {record.state}, so its code cannot change; nothing was changed.\n"
                f"{first}`gpuqueue retry {record.id}` takes the code as it is now."
            )


def set_priority(store: Store, priority: int, ids: Ids, batch: int | None, force: bool) -> list[int]:
    """Update the priority of those of the jobs that wait. Unlike `update`, it passes over named jobs that do not."""
    changes = parse_settings({"priority": str(priority)})  # as text, or None would mean "not given"
    records = actions.candidates(store, PRIORITY, select.required(store, ids, batch), force, verb="reorder")
    wanted = {record.id: changes for record in records}
    if not (done := change_jobs(store, records, wanted, (), PRIORITY).ids):
        raise actions.refusal(store, PRIORITY, list(wanted))
    return done


def change_jobs(
    store: Store,
    records: Sequence[Record],
    wanted: Mapping[int, Mapping[str, Any]],
    named: Collection[int],
    action: Action,
) -> Updated:
    """Store each job's `wanted` options, if the action applies. Repeat for those that start or end meanwhile."""
    states = action.states + action.if_named
    done: set[int] = set()
    left_running: set[int] = set()
    try:
        for _ in range(updating.MAX_ROUNDS):
            planner = ChangePlanner(store, [one for one in records if one.state in states or one.id in named], named)
            changes = planner.plan(wanted, states, may_skip_all=bool(done))
            left_running |= planner.left_running
            queues.forget_estimates(store, planner.kinds_to_remeasure, planner.programs_to_remeasure)
            stale = updating.apply(store, changes, config.user_name(), action.name)
            stored = [change for change in changes if change.record.id not in stale]
            done |= {change.record.id for change in stored}
            running = [change.record for change in stored if change.envelope and change.record.state in ACTIVE_STATES]
            missed = _wait_for_workers(store, running)
            done -= missed
            if not (pending := sorted(stale | missed)):
                return Updated(sorted(done), sorted(left_running))
            records = jobs.read(store, pending)
        raise CannotChange(f"job {format_ids(pending, 5)} keeps changing its state", "Hold it, and try again.")
    except CannotChange as error:
        outcome = f"only job {format_ids(done, 5)} was changed" if done else "nothing was changed"
        raise InputError(f"{error.cause}; {outcome}.\n{error.cure}") from None


def _wait_for_workers(store: Store, running: Sequence[Record]) -> set[int]:
    """Wait until the workers of these jobs have taken the update. Return the ids of those whose attempt ended first."""
    unconfirmed, missed = {record.id: record for record in running}, set()
    deadline = time.monotonic() + CONFIRM_S
    while unconfirmed:
        for now in jobs.read(store, list(unconfirmed)):
            before = unconfirmed[now.id]
            if now.run == before.run and now.confirmed_revision > before.revision:
                if now.update_problem:
                    raise _not_taken([now.id], now.update_problem)
            elif now.run != before.run or now.state not in ACTIVE_STATES:
                missed.add(now.id)
            else:
                continue
            del unconfirmed[now.id]
        if unconfirmed and time.monotonic() > deadline:
            raise _not_taken(unconfirmed, f"its worker has not answered in {CONFIRM_S} s")
        time.sleep(POLL_S if unconfirmed else 0)
    return missed


def _not_taken(ids: Collection[int], why: str) -> GpuqueueError:
    return GpuqueueError(
        f"the running attempt of job {format_ids(ids, 5)} has not taken the update: {why}.\n"
        f"The update is stored, and holds for later attempts. See `gpuqueue show {min(ids)}`."
    )
