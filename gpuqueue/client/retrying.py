"""Runs ended jobs again, and with them the jobs whose results came from theirs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from gpuqueue import config
from gpuqueue.client import actions, batch_options, files, new_code, select, services, update
from gpuqueue.client.files import Dependent
from gpuqueue.client.select import Ids, Selection
from gpuqueue.client.update import Note
from gpuqueue.errors import GpuqueueError
from gpuqueue.model.jobs import Batch, Request
from gpuqueue.model.options import parse_changes
from gpuqueue.model.states import ACTIVE_STATES, ENDED_STATES, RELEASE, RETRY, STALE_MARK, JobState
from gpuqueue.model.units import format_ids
from gpuqueue.store import actions as stored_actions
from gpuqueue.store import jobs, reruns
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Record

MAX_IDS_SHOWN = 5
HAS_RESULTS = (JobState.SUCCEEDED, JobState.FAILED, *ACTIVE_STATES)
CALL_MODULE = "gpuqueue.integrations.calls"


class Plan(NamedTuple):
    """The jobs that a retry concerns."""

    selection: Selection
    candidates: Sequence[Record]
    dependents: Mapping[int, Dependent]  # those whose results came from the ended candidates', by id
    others: Sequence[Dependent]  # the same without the candidates
    again: Sequence[Record]  # those of the others that are to run again


class Retried(NamedTuple):
    ids: list[int]  # with those of this user's jobs that run again because of them
    stale: Sequence[int] = ()


def retry(
    store: Store,
    ids: Ids,
    batch: int | None,
    force: bool,
    options: Mapping[str, Any],
    same_code: bool,
    note: Note,
    only: bool = False,
) -> list[int]:
    """Plan a retry and carry it out. Return the ids of the jobs, and of this user's that run again because of them."""
    selection = select.required(store, ids, batch)
    store.catch_up()  # a retry ends a batch's halt, so `--fail-fast` must first have held all its jobs
    planned = plan(store, selection, actions.candidates(store, RETRY, selection, force), only)
    retried = carry_out(store, planned, options, same_code, note)
    if retried.stale:
        note(f"job {format_ids(retried.stale, MAX_IDS_SHOWN)} used the old results, and is marked as stale")
    return retried.ids


def plan(store: Store, selection: Selection, candidates: Sequence[Record], only: bool) -> Plan:
    """Find the jobs that have used the results of these. With `only`, none of them is to run again."""
    ended = [record for record in candidates if record.state in ENDED_STATES]
    services.check_retried(store, ended)
    chosen = {record.id for record in ended}
    found = files.dependents(store, ended, lambda one: only or _runs_again(one) or one.record.state not in HAS_RESULTS)
    others = [one for job_id, one in sorted(found.items()) if job_id not in chosen]
    again = [] if only else [one.record for one in others if _runs_again(one)]
    return Plan(selection, candidates, found, others, again)


def carry_out(store: Store, planned: Plan, options: Mapping[str, Any], same_code: bool, note: Note) -> Retried:
    """Give the ended jobs these options and, unless `same_code`, the code as it is now. Then queue them again."""
    selection, records, found, others, again = planned
    ended = [record for record in records if record.state in ENDED_STATES]
    changes, of_batches = batch_options.split(parse_changes(options))
    numbers = {record.batch for record in ended}
    batch_options.check(store, numbers, of_batches)
    if changes:
        named = selection.named if selection.seen is None else ()
        update.change_jobs(store, ended, {record.id: changes for record in ended}, named, RETRY)
        ended = jobs.read(store, [record.id for record in ended])
    batch_options.apply(store, numbers, of_batches)
    revived = [
        one.record for one in others if one.record.failure == "dependency" and one.record.user == config.user_name()
    ]
    if not same_code:  # the later jobs must not run the old code after the new
        renewed = [record for record in (*ended, *revived, *again) if record.state in ENDED_STATES]
        new_code.give(store, renewed, ENDED_STATES, note)
    running_again = {record.id for record in (*ended, *again)}
    waits = {job_id: sorted(one.writers) for job_id, one in found.items() if one.writers and job_id in running_again}
    reruns.add_gates(store, waits, "it reads their files")
    records = jobs.read(store, [record.id for record in records])  # they may be in other queues by now
    records = [record for record in records if record.state in RETRY.states or record.id in selection.named]
    if not (done := actions.apply_to(store, RETRY, selection, records, _afresh)):
        return Retried(done)
    named_ids = format_ids(done, MAX_IDS_SHOWN)
    running_again -= set(_run_again(store, again, f"job {named_ids}, whose results it uses, was retried"))
    staying = (one.record for one in others if one.record.id not in running_again)
    stale = [record.id for record in staying if record.state in (JobState.SUCCEEDED, *ACTIVE_STATES)]
    reruns.mark_stale(store, stale, f"{STALE_MARK}: job {named_ids} ran again after it")
    # A job that was refused for want of its service has come back with it since.
    refused = {record.id for record in records if record.state == JobState.CANCELLED}.difference(done)
    followers = jobs.read(store, [*refused, *(record.id for record in (*revived, *again))])
    return Retried(sorted({*done, *(record.id for record in followers if record.state not in ENDED_STATES)}), stale)


def resume(store: Store, batch: Batch, same_code: bool, note: Note) -> None:
    """Queue those of the batch's jobs that have failed, been cancelled or been held. There may be none."""
    held = jobs.read(store, select.existing(store, [batch.ids], [JobState.HELD]))
    if not same_code:
        new_code.give(store, held, [JobState.HELD], note)
    with suppress(GpuqueueError):
        retry(store, (), batch.id, False, {}, same_code, note)
    if held:
        actions.apply(store, RELEASE, Selection.as_seen({record.id: RELEASE.states for record in held}), False)


def _runs_again(dependent: Dependent) -> bool:
    """Return whether a job that has used another's results is run again with it.

    An Executor's call has nobody left to take its result. One that has only read the files may be a notebook or a
    viewer, so it is not stopped, nor run again against its `--restart never`.
    """
    record = dependent.record
    if record.user != config.user_name() or record.state not in HAS_RESULTS or CALL_MODULE in record.spec.command:
        return False
    if record.state in ACTIVE_STATES:
        return dependent.waits and record.spec.restart != "never"
    return dependent.waits or record.spec.restart != "never"


def _afresh(request: Request) -> Request:
    """A retry also tries the nodes and cards again that could not launch the job."""
    return replace(request, avoid=())


def _run_again(store: Store, records: Sequence[Record], why: str) -> list[int]:
    """Stop or queue these jobs, and return the ids of those that cannot run again."""
    for record in records:
        if record.state in ACTIVE_STATES:
            rerun = reruns.Rerun(record.id, record.attempt, why)
            reruns.run_again(store, [rerun], record.batch, record.placements[0].worker, cause="restart")
    ended = jobs.read(store, [record.id for record in records if record.state in ENDED_STATES])
    return stored_actions.apply(store, RETRY.name, ended, config.user_name(), _afresh)
