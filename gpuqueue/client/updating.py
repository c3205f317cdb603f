"""Carries out `update` and the options of `retry`, and waits until the jobs' workers have followed."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpuqueue import config
from gpuqueue.client import selection, steering
from gpuqueue.client.job_changes import CannotChange, ChangePlanner
from gpuqueue.client.part import Part
from gpuqueue.client.selection import Ids
from gpuqueue.errors import GpuqueueError, InputError
from gpuqueue.model.jobs import ENDED_STATES, STATES, Request
from gpuqueue.model.stored_options import parse_changes
from gpuqueue.model.units import format_ids
from gpuqueue.store import batches, jobs, queues, updating
from gpuqueue.store.jobs import Record

OF_THE_BATCH = ("max_running",)  # options that change for every job of the batch that has not ended
MOST_ROUNDS = 20  # each round leaves only the jobs that were claimed or ended during it
CONFIRM_S, POLL_S = 15, 0.03  # a worker that misses the message hears of the update at its next heartbeat


@dataclass(frozen=True)
class Updated:
    ids: list[int]
    left_running: list[int]  # jobs of a range or a batch that cannot take these options while they run


class Updater(Part):
    """Changes the options of stored jobs."""

    def update(self, ids: Ids, batch: int | None, force: bool, options: Mapping[str, Any]) -> Updated:
        """Change jobs that have not ended. If one that is named cannot take the change, none does."""
        if not (changes := parse_changes(options)):
            raise InputError("no option is given.\nSay what to change, such as --time-limit 2d.")
        selected = selection.required(self._store, ids, batch)
        records = steering.chosen(self._store, "update", selected).records
        steering.check_owner("update", records, force)
        wanted = {record.id: changes for record in records}
        if shared := {key: changes[key] for key in OF_THE_BATCH if key in changes}:
            spans = [one.ids for one in batches.read(self._store, list({record.batch for record in records}))]
            wanted = dict.fromkeys(selection.existing(self._store, spans, steering.TAKES["update"]), shared) | wanted
        updated = self._change(wanted, selected.named, ended=False)
        if not updated.ids:
            raise GpuqueueError("none of these jobs is waiting or running.\nSee `gpuqueue ls`.")
        return updated

    def retry(self, ids: Ids, batch: int | None, force: bool, options: Mapping[str, Any]) -> list[int]:
        """Give ended jobs these options, and queue them again."""
        changes = parse_changes(options)
        selected, records = steering.chosen(self._store, "retry", selection.required(self._store, ids, batch))
        if changes:
            steering.check_owner("retry", records, force)
            wanted = {record.id: changes for record in records if record.state in ENDED_STATES}
            self._change(wanted, selected.named if selected.seen is None else (), ended=True)
            records = jobs.read(self._store, [record.id for record in records])
        return steering.steer(self._store, "retry", steering.Chosen(selected, records), force, _on_any_node)

    def _change(self, wanted: Mapping[int, Mapping[str, Any]], named: Collection[int], ended: bool) -> Updated:
        """Work each job's change out and store it, and do so again for those that have moved on meanwhile."""
        states = ENDED_STATES if ended else [state for state in STATES if state not in ENDED_STATES]
        done: set[int] = set()
        left_running: set[int] = set()
        pending = sorted(wanted)
        try:
            for _ in range(MOST_ROUNDS):
                if not pending:
                    return Updated(sorted(done), sorted(left_running))
                records = [one for one in jobs.read(self._store, pending) if one.state in states or one.id in named]
                planner = ChangePlanner(self._store, records, named)
                changes = planner.plan(wanted, ended, skipping=bool(done))
                left_running |= planner.left_running
                queues.forget_estimates(self._store, planner.to_remeasure, planner.programs_to_remeasure)
                stale = updating.apply(self._store, changes, config.user_name())
                stored = [change for change in changes if change.record.id not in stale]
                done |= {change.record.id for change in stored}
                missed = self._missed([c.record for c in stored if c.envelope and c.record.state == "running"])
                done -= missed
                pending = sorted(stale | missed)
            raise CannotChange(f"job {format_ids(pending, 5)} keeps changing its state", "Hold it, and try again.")
        except CannotChange as error:
            outcome = f"only job {format_ids(done, 5)} was changed" if done else "nothing was changed"
            raise InputError(f"{error.cause}; {outcome}.\n{error.cure}") from None

    def _missed(self, running: Sequence[Record]) -> set[int]:
        """Wait until the workers of these jobs have followed. Return the ids of those whose attempt ended first."""
        unconfirmed, missed = {record.id: record for record in running}, set()
        deadline = time.monotonic() + CONFIRM_S
        while unconfirmed:
            for now in jobs.read(self._store, list(unconfirmed)):
                before = unconfirmed[now.id]
                if now.run == before.run and now.heard > before.revision:
                    if now.unheeded:
                        raise _only_stored([now.id], now.unheeded)
                elif now.run != before.run or now.state != "running":
                    missed.add(now.id)
                else:
                    continue
                del unconfirmed[now.id]
            if unconfirmed and time.monotonic() > deadline:
                raise _only_stored(unconfirmed, f"its worker has not answered in {CONFIRM_S} s")
            time.sleep(POLL_S if unconfirmed else 0)
        return missed


def _on_any_node(request: Request) -> Request:
    return replace(request, avoid=())


def _only_stored(ids: Collection[int], why: str) -> GpuqueueError:
    return GpuqueueError(
        f"the running attempt of job {format_ids(ids, 5)} has not taken the update: {why}.\n"
        f"The update is stored, and holds for later attempts. See `gpuqueue show {min(ids)}`."
    )
