"""Plays an action through on copies of the jobs, to see which others it would change.

The rules are those of lua/lib/dependencies.lua and services.lua, and a property test compares the two. One thing
differs: a running job that is asked to stop ends at once here, so the copies show where everything comes to rest.
"""

from collections import deque
from collections.abc import Iterable
from copy import copy

from gpuqueue.model.states import JobState
from gpuqueue.model.stops import StopReason
from gpuqueue.store.connection import Store
from gpuqueue.store.links import Gate, LinkedJob, Links


class DryRun:
    """`before` and `after` have each job that the action has reached, by id."""

    def __init__(self, store: Store) -> None:
        self._links = Links(store)
        self.before: dict[int, LinkedJob] = {}
        self.after: dict[int, LinkedJob] = {}
        self._gates: dict[str, Gate] = {}
        self._flipped_gates: deque[Gate] = deque()
        self._touched_services: set[int] = set()
        self._outlooks: dict[int, str] = {}  # what each service's users were last told
        self._resumed_batches: set[int] = set()

    def jobs(self, ids: Iterable[int]) -> list[LinkedJob]:
        """Return the copies of those of the jobs that exist, in order of id."""
        return self._copies(self._links.read(ids))

    def cancel(self, job: LinkedJob) -> None:
        if not job.has_ended or job.failure == "dependency":
            self._move(job, JobState.CANCELLED)

    def hold(self, job: LinkedJob) -> None:
        if job.state == JobState.QUEUED:
            self._move(job, JobState.HELD)

    def release(self, job: LinkedJob) -> None:
        if job.state == JobState.HELD:
            self._resumed_batches.add(job.batch)
            self._enqueue(job)

    def retry(self, job: LinkedJob) -> None:
        if job.state == JobState.CANCELLED or (job.has_ended and not self._is_doomed(job)):
            self._resumed_batches.add(job.batch)
            self._enqueue(job)

    def requeue(self, job: LinkedJob, why: StopReason = StopReason.REQUEUE) -> None:
        if job.state == JobState.RUNNING and job.stop is not StopReason.CANCEL:
            job.stop = why
            self._enqueue(job)

    def update_dependents(self, job: LinkedJob) -> None:
        """Carry a job's change to the gates that it is a member of, and on to the jobs behind them."""
        self._update_gates(job)
        while self._flipped_gates:
            for waiter in self._copies(self._links.waiters(self._flipped_gates.popleft())):
                self._review(waiter)

    def settle_services(self) -> None:
        """Let services follow their users, and users their services."""
        while self._touched_services:
            for service in self.jobs([self._touched_services.pop()]):
                self._settle(service)

    def _copies(self, stored: Iterable[LinkedJob]) -> list[LinkedJob]:
        copies = []
        for job in stored:
            if job.id not in self.after:
                self.before[job.id], self.after[job.id] = job, copy(job)
            copies.append(self.after[job.id])
        return copies

    def _gate(self, name: str) -> Gate:
        if name not in self._gates:
            self._gates[name] = copy(self._links.gates[name])
        return self._gates[name]

    def _service_of(self, job: LinkedJob) -> LinkedJob | None:
        return self.after.get(job.uses) or next(iter(self.jobs([job.uses])), None)

    def _move(self, job: LinkedJob, state: JobState, failure: str | None = None) -> None:
        had_ended = job.has_ended
        job.state, job.failure, job.is_ready = state, failure, False
        if job.is_service:
            self._touched_services.add(job.id)
        if job.uses and (service := self._service_of(job)):
            service.user_count += had_ended - job.has_ended
            self._touched_services.add(service.id)

    def _waits(self, job: LinkedJob) -> bool:
        return job.undo or any(self._gate(name).open > 0 for name in job.needs)

    def _is_doomed(self, job: LinkedJob) -> bool:
        return any(self._gate(name).is_unmeetable for name in job.needs)

    def _enqueue(self, job: LinkedJob) -> None:
        outlook = _outlook(self._service_of(job)) if job.uses else "ready"
        if self._is_doomed(job) or (outlook == "gone" and not job.lost_service):
            self._move(job, JobState.CANCELLED, "dependency")
        elif outlook == "gone":
            self._move(job, JobState.FAILED, "service")
        elif job.is_halted and job.batch not in self._resumed_batches:
            self._move(job, JobState.HELD)
        else:
            job.blocked = self._waits(job) or outlook != "ready"
            self._move(job, JobState.QUEUED)

    def _review(self, job: LinkedJob) -> None:
        if job.state == JobState.QUEUED or job.failure == "dependency":
            self._enqueue(job)
        self._update_gates(job)

    def _update_gates(self, job: LinkedJob) -> None:
        closed = job.has_ended and not (job.state == JobState.CANCELLED and self._waits(job))
        bad = ""
        if job.has_ended and job.state != JobState.SUCCEEDED:
            bad = "skipped" if job.failure == "dependency" else "1"
        if (closed, bad) == (job.closed, job.bad):
            return
        for gate in map(self._gate, job.feeds):
            was = (gate.open > 0, gate.is_unmeetable)
            gate.open += job.closed - closed
            gate.bad += _counts_as_bad(gate, bad) - _counts_as_bad(gate, job.bad)
            if (gate.open > 0, gate.is_unmeetable) != was:
                self._flipped_gates.append(gate)
        job.closed, job.bad = closed, bad

    def _settle(self, service: LinkedJob) -> None:
        if service.user_count and service.has_ended and _outlook(service) == "coming":
            self._enqueue(service)
        elif not service.user_count and service.had_users:
            self._end_after_last_user(service)
        service.had_users = not service.has_ended and (service.user_count > 0 or service.had_users)
        outlook = _outlook(service)
        was_stopped = self.before[service.id].state == JobState.RUNNING and service.state != JobState.RUNNING
        if outlook != self._outlooks.get(service.id, _outlook(self.before[service.id])) or was_stopped:
            self._tell_users(service, outlook)
        self.update_dependents(service)

    def _end_after_last_user(self, service: LinkedJob) -> None:
        if service.state == JobState.RUNNING or (service.state == JobState.QUEUED and service.stood_by):
            service.users_ended = True
            self._move(service, JobState.SUCCEEDED)
        elif service.state == JobState.QUEUED:
            self._move(service, JobState.CANCELLED, "idle")

    def _tell_users(self, service: LinkedJob, outlook: str) -> None:
        if self._outlooks.get(service.id) == outlook:
            return
        self._outlooks[service.id] = outlook
        for user in self._copies(self._links.users(service.id)):
            if user.state == JobState.RUNNING:
                user.lost_service = True
                self.requeue(user, StopReason.SERVICE)
            self._review(user)
            self.update_dependents(user)


def _counts_as_bad(gate: Gate, bad: str) -> bool:
    return bool(bad) and not (bad == "skipped" and gate.ignores_skipped)


def _outlook(service: LinkedJob | None) -> str:
    """Return what a service's users can expect: it is `ready`, `coming`, or `gone` until a person retries it."""
    if service is None or (service.state in (JobState.FAILED, JobState.CANCELLED) and service.failure != "idle"):
        return "gone"
    return "ready" if service.is_ready else "coming"
