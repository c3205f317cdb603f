"""Takes a group of jobs through its undo: who else must run again, what is set aside, and who fails instead."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path

from gpuqueue.files import paths, undoing
from gpuqueue.files.rules import leftovers
from gpuqueue.model.environment import to_stored
from gpuqueue.model.states import ACTIVE_STATES, WAITING_STATES, JobState
from gpuqueue.model.text import printable
from gpuqueue.security.seal import Key
from gpuqueue.store import batches, jobs, messages, nodes
from gpuqueue.store import reruns as stored
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Record
from gpuqueue.store.reruns import Failure, Group, Rerun
from gpuqueue.worker.files import mover
from gpuqueue.worker.files.clean_start import CleanStart, described
from gpuqueue.worker.files.companions import Companions
from gpuqueue.worker.files.setting_aside import Place
from gpuqueue.worker.folder import WorkerFolder
from gpuqueue.worker.node.access import Account

ORDER = "order"
MAX_RERUNS = 5  # of one job, for order

log = logging.getLogger("gpuqueue.worker")


class GroupUndo:
    """Each step starts from what Redis has, and every change is safe to repeat. So any worker can go on with it."""

    def __init__(
        self, store: Store, folder: WorkerFolder, number: int, user: str, key: Key, account: Account | None
    ) -> None:
        self._store, self._folder, self.number = store, folder, number
        self._account = account
        self._companions, self._clean_start = Companions(store, number, user), CleanStart(store, folder, user, key)
        self._refused: undoing.UndoPlan | None = None  # the last plan that the files did not allow
        self._refused_at = 0.0

    def step(self) -> bool:
        """Do what can be done now, and return whether this worker has no more to do for the group."""
        if not stored.take_group(self._store, self.number, self._folder.id):
            return True
        group = stored.read_group(self._store, self.number)
        members = {record.id: record for record in jobs.read(self._store, sorted(group.causes))}
        if any(record.state in ACTIVE_STATES for record in members.values()) or not self._has_all_traces(group):
            return False
        misordered = {job_id: record for job_id, record in members.items() if group.causes[job_id] == ORDER}
        failures = _wrongly_planned(group, members)
        if misordered:
            if self._add(self._companions.of(misordered, only_followers=True)):
                return False
            others = self._companions.of(misordered, only_followers=False)
            together = misordered | {record.id: record for record in jobs.read(self._store, sorted(others))}
            if why := self._why_not_again(misordered, together):
                failures = self._order_failures(misordered, why) | failures
            elif self._add(others):
                return False
        if self._undo({job_id: members[job_id] for job_id in members.keys() - failures.keys()}, misordered, failures):
            stored.settle(self._store, self.number, group, failures)
        return False  # others may have joined

    def give_up(self, error: Exception) -> None:
        """Fail the group's jobs, since its undo keeps going wrong."""
        group = stored.read_group(self._store, self.number)
        why = f"its files could not be set aside ({' '.join(str(error).split()) or type(error).__name__})"
        members = {record.id: record for record in jobs.read(self._store, sorted(group.causes))}
        misordered = {job_id: record for job_id, record in members.items() if group.causes[job_id] == ORDER}
        failures = _wrongly_planned(group, members)
        for job_id in members.keys() - misordered.keys() - failures.keys():
            failures[job_id] = self._restart_failure(members[job_id], why)
        stored.settle(self._store, self.number, group, failures | self._order_failures(misordered, why))

    def _has_all_traces(self, group: Group) -> bool:
        workers, since = nodes.read(self._store).nodes, max(float(group.since or 0), self._refused_at)
        return all(node.seen_at >= since for node in workers if node.state != "offline")

    def _add(self, others: Mapping[int, Rerun]) -> bool:
        return bool(stored.run_again(self._store, others.values(), self.number, self._folder.id))

    def _why_not_again(self, members: Collection[int], together: Mapping[int, Record]) -> str:
        for record in together.values():
            if record.spec.restart == "never" and record.state != JobState.CANCELLED:
                return f"job {record.id} has --restart never"
            if record.failure == ORDER and record.rerun_of == record.attempt and record.id not in members:
                return f"job {record.id} would have to run again too, and cannot"
            if record.reruns > MAX_RERUNS:
                return f"job {record.id} has run again {MAX_RERUNS} times"
        for history in self._companions.histories():
            for job_id, path in leftovers.lost_inputs(history, together).items():
                return f"the right version of {paths.shown(path, together[job_id].spec.cwd)} has been overwritten"
        obstacles = self._clean_start.plan(together, together).obstacles
        return next((f"for job {job_id}, {why}" for job_id, why in obstacles.items()), "")

    def _order_failures(self, misordered: Mapping[int, Record], why: str) -> dict[int, Failure]:
        """Return the failures of these jobs, and of those behind them, which would start from the wrong files."""
        advice = f"check its files, and run `gpuqueue retry --batch {self.number}`"
        failures = {
            job_id: Failure(ORDER, f"{record.rerun} (not run again: {why}; {advice})")
            for job_id, record in misordered.items()
        }
        for record, awaited in stored.waiters(self._store, misordered).values():
            if record.state in WAITING_STATES and record.batch == self.number:
                failures[record.id] = Failure(ORDER, f"it comes after job {awaited}, which saw the wrong files")
        return failures

    def _undo(self, members: dict[int, Record], misordered: Mapping[int, Record], failures: dict[int, Failure]) -> bool:
        """Set the jobs' files aside. Those that can get no clean start are left alone, and added to `failures`.

        Return False if the group has to be looked at again first.
        """
        while members:
            plan, chosen, obstacles = self._clean_start.plan(members, misordered)
            if not obstacles:
                places = {job_id: self._place(record) for job_id, record in members.items()}
                unheard = self._clean_start.unheard(members, self._home, self._began_at())
                lock_file = self._folder.path / f"undo-{self.number}.lock"
                outcome = mover.run(plan.changes, places, unheard, self._account, lock_file)
                obstacles = described(outcome.obstacles, members)
                if not obstacles:
                    self._clean_start.mark(members, chosen, outcome, self._companions.histories() if misordered else ())
                    return True
                if obstacles.keys() & misordered.keys() and plan != self._refused:
                    self._call_for_traces(plan)
                    return False
            for job_id, why in obstacles.items():
                if job_id in misordered:
                    failures |= self._order_failures(misordered, f"for job {job_id}, {why}")
                else:
                    failures[job_id] = self._restart_failure(members[job_id], why)
            members = {job_id: record for job_id, record in members.items() if job_id not in failures}
        return True

    def _began_at(self) -> float:
        """Return the time up to which every worker that is up has told of its jobs' writes."""
        return float(stored.read_group(self._store, self.number).since or 0)

    @property
    def _home(self) -> str:
        return to_stored(self._account.home if self._account else str(Path.home()))

    def _place(self, record: Record) -> Place:
        """Return where a job's files are set aside. With `--sync`, only those outside its project ever are."""
        return Place(self._home if record.spec.sync else record.spec.cwd, f"{record.id}.{record.attempt}")

    def _call_for_traces(self, refused: undoing.UndoPlan) -> None:
        """Ask what running jobs have done since a plan was made. One that is in its way can be undone too."""
        self._refused, self._refused_at = refused, batches.redis_time(self._store)
        for node in nodes.read(self._store).nodes:
            messages.tell(self._store, node.id, "sync")

    def _restart_failure(self, record: Record, why: str) -> Failure:
        last = jobs.attempts(self._store, record.id)[-1]
        reason = f"{last.reason} (not restarted: {why}; check that, and run `gpuqueue retry {record.id}`)"
        log.info("job %d failed: %s", record.id, printable(reason))
        return Failure(last.failure or "exit", reason, last.exit_code)


def _wrongly_planned(group: Group, members: Mapping[int, Record]) -> dict[int, Failure]:
    return {n: Failure(ORDER, record.rerun) for n, record in members.items() if group.causes[n] == stored.WRONG_PLAN}
