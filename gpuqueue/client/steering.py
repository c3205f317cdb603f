"""Says what an action would do, does it, and then reads what has become of each job that it could reach."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gpuqueue.client import actions
from gpuqueue.client.dry_run import DryRun
from gpuqueue.client.select import Selection
from gpuqueue.model.outcome import Change, Effect, Outcome
from gpuqueue.model.states import CANCEL, HOLD, RELEASE, REQUEUE, RETRY, STALE_MARK, Action, JobState
from gpuqueue.model.stops import StopReason
from gpuqueue.model.units import spans_of
from gpuqueue.store import jobs, links, nodes
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Record
from gpuqueue.store.links import LinkedJob

if TYPE_CHECKING:
    from gpuqueue.client.retrying import Plan

CANCEL_WAIT_S = 2  # most jobs end on TERM by then
POLL_S = 0.05
AIMS = {CANCEL: JobState.CANCELLED, HOLD: JobState.HELD, RELEASE: JobState.QUEUED}  # where a job may be already


@dataclass(frozen=True)
class Preview:
    """An action that has yet to be carried out. It is good only for the moment in which it was made."""

    selection: Selection
    records: Sequence[Record]
    expected: Outcome
    before: Mapping[int, LinkedJob]  # each job that the action could reach
    retry_plan: "Plan | None" = None


def preview(
    store: Store, action: Action, selection: Selection, force: bool, only: bool = False, new_after: bool = False
) -> Preview:
    """Work out what an action would do. `only` is that of a retry, and `new_after` says that it is given `--after`."""
    store.catch_up()  # earlier changes must have reached all their jobs, or they would be taken for this one's
    records, run, plan = actions.candidates(store, action, selection, force), DryRun(store), None
    chosen = run.jobs(record.id for record in records)
    for job in reversed(chosen) if action in (CANCEL, HOLD) else chosen:
        if new_after:
            job.needs = ()
        getattr(run, action.name)(job)
        run.update_dependents(job)
    run.settle_services()
    moved = [job for job in chosen if job.state != run.before[job.id].state]
    if action is RETRY:
        from gpuqueue.client import retrying

        plan = retrying.plan(store, selection, records, only)
        if moved:
            _play_reruns(run, plan)
    own = [_own_change(action, run.before[job.id], job)._replace(detail="") for job in moved]
    ids = [job.id for job in moved]
    expected = Outcome(action, ids, own, _changes_of_others(run.before, run.after.values(), set(ids)))
    return Preview(selection, records, expected, run.before, plan)


def _play_reruns(run: DryRun, plan: "Plan") -> None:
    """Play through what a retry does to the jobs that have used the old results."""
    for job in run.jobs(record.id for record in plan.again):
        if job.state == JobState.RUNNING:
            run.requeue(job, StopReason.ORDER)
        else:
            run.retry(job)
        run.update_dependents(job)
    run.settle_services()
    for job in run.jobs(one.record.id for one in plan.others):
        if job.state in (JobState.SUCCEEDED, JobState.RUNNING):
            job.reason = STALE_MARK


def carry_out(
    store: Store,
    previewed: Preview,
    options: Mapping[str, Any] | None = None,
    same_code: bool = False,
    note: Callable[[str], None] = lambda _: None,
) -> Outcome:
    """Apply the action, and return what has really happened. The last three arguments are for a retry."""
    expected, before = previewed.expected, previewed.before
    action = expected.action
    if previewed.retry_plan:
        from gpuqueue.client import retrying

        ids = retrying.carry_out(store, previewed.retry_plan, options or {}, same_code, note).ids
    else:
        ids = actions.apply_to(store, action, previewed.selection, previewed.records)
    own_ids = {record.id for record in previewed.records}.intersection(ids)
    roster = nodes.read(store)
    names = {node.id: node.name for node in roster.nodes}
    silent = {job_id: names[worker] for job_id, worker in roster.unknown.items()}
    if action is CANCEL:
        _wait_for_ends(
            store, [n for n in own_ids - silent.keys() if n in before and before[n].state == JobState.RUNNING]
        )
    store.catch_up()
    after = links.read(store, before)
    own = [_own_change(action, before[job.id], job, silent.get(job.id, "")) for job in after if job.id in own_ids]
    others, pending = _changes_of_others(before, after, own_ids), []
    if any(job.state == JobState.RUNNING and (job.stop or job.users_ended) for job in after):
        # A job may only be waiting, for now, for the one whose end will cancel it.
        settled = own_ids | {change.id for change in others if change.effect is not Effect.WAITS}
        pending = [one for one in expected.others if one.id not in settled and one.effect is not Effect.WAITS]
        later = {change.id for change in pending}
        others = [change for change in others if change.id not in later]
    return Outcome(action, ids, own, others, pending)


def cancelled_by_dependency(store: Store, ids: Sequence[int]) -> list[LinkedJob]:
    """Return those of the jobs that cannot get what they wait for, and so are cancelled."""
    return [job for job in links.read(store, ids) if job.failure == "dependency"]


def _wait_for_ends(store: Store, ids: Sequence[int]) -> None:
    spans, deadline = spans_of(ids), time.monotonic() + CANCEL_WAIT_S
    while spans and jobs.count(store, spans)[JobState.RUNNING] and time.monotonic() < deadline:
        time.sleep(POLL_S)


def _own_change(action: Action, before: LinkedJob, after: LinkedJob, silent_node: str = "") -> Change:
    """Return what has become of a job that the action was applied to."""
    change = Change(after.id, after.user, Effect.DONE, after.state)
    has_started = after.attempt > before.attempt
    if after.state == JobState.RUNNING and (action is CANCEL or (action is REQUEUE and not has_started)):
        if silent_node:
            return change._replace(effect=Effect.SILENT, state=JobState.UNKNOWN, detail=silent_node)
        return change._replace(effect=Effect.STOPPING)
    if after.state == AIMS.get(action, JobState.QUEUED):
        is_news = action not in AIMS or (before.state, before.failure) != (after.state, after.failure)
        return change if is_news else change._replace(effect=Effect.ALREADY)
    if has_started and action not in (CANCEL, HOLD):
        return change
    return change._replace(effect=Effect.OTHERWISE, detail=after.reason if after.has_ended else "")


def _changes_of_others(
    before: Mapping[int, LinkedJob], after: Collection[LinkedJob], own_ids: Collection[int]
) -> list[Change]:
    effects = ((job, _effect_on(before[job.id], job)) for job in after if job.id not in own_ids)
    return sorted(Change(job.id, job.user, effect, job.state) for job, effect in effects if effect)


def _effect_on(before: LinkedJob, after: LinkedJob) -> Effect | None:
    """Return what a change to other jobs has done to this one. A start or an end of its own is no such effect."""
    if after.state == JobState.HELD and before.state != JobState.HELD and after.is_halted:
        return Effect.HELD
    if after.reason.startswith(STALE_MARK) and not before.reason.startswith(STALE_MARK):
        return Effect.STALE
    if before.has_ended:
        return Effect.QUEUED if not after.has_ended or after.attempt > before.attempt else None
    if before.state == JobState.RUNNING:
        return _effect_on_running(before, after)
    if after.has_ended and after.attempt == before.attempt:
        by_failure = {"dependency": Effect.CANCELLED, "idle": Effect.CANCELLED, "service": Effect.FAILED}
        return Effect.UNUSED if after.state == JobState.SUCCEEDED else by_failure.get(after.failure or "")
    is_blocked = after.blocked and after.attempt == before.attempt
    if before.state == JobState.QUEUED and after.state != JobState.HELD and is_blocked != before.blocked:
        return Effect.WAITS if is_blocked else Effect.FREED
    return None


def _effect_on_running(before: LinkedJob, after: LinkedJob) -> Effect | None:
    if after.lost_service and not before.lost_service:
        return Effect.STOPPED
    if after.is_service and before.user_count and not after.user_count and after.state != JobState.CANCELLED:
        return Effect.UNUSED
    is_stopped = after.stop is StopReason.ORDER or after.undo
    return Effect.RESTARTED if is_stopped and not before.undo else None
