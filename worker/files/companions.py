"""Finds the other jobs that must run again with those that saw the wrong files, and puts them in order."""

from collections.abc import Collection, Mapping

from gpuqueue.files import reruns, turns
from gpuqueue.files.history import History
from gpuqueue.model.states import WAITING_STATES, JobState
from gpuqueue.store import jobs
from gpuqueue.store import reruns as stored
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Record
from gpuqueue.store.reruns import Rerun
from gpuqueue.worker.files.checking import BatchHistories


class Companions:
    def __init__(self, store: Store, batch: int, user: str) -> None:
        self._store, self._number, self._user = store, batch, user
        self._batch: BatchHistories | None = None

    def histories(self) -> Collection[History]:
        self._batch = self._batch or BatchHistories(self._store, self._number)
        self._batch.catch_up()
        return self._batch.by_sequence.values()

    def of(self, members: Mapping[int, Record], only_followers: bool) -> dict[int, Rerun]:
        """Return the other jobs that must run again: by their files, or since they started once these had ended."""
        found: dict[int, Rerun] = {}
        # Each run of such a program waits for the one before it, which is no help if that one stands.
        programs = stored.ordered_programs(self._store, self._user)
        ordered = [n for n, one in members.items() if stored.program_key(one.spec.cwd, one.spec.command) in programs]
        for history in self.histories():
            companions = reruns.companions(history, members, only_followers)
            for record in jobs.read(self._store, sorted(companions)):
                found[record.id] = Rerun(record.id, record.attempt, companions[record.id].describe(record.spec.cwd))
            self._take_turns(history, [*members, *companions] if companions else ordered)
        for record, awaited in stored.waiters(self._store, {*members, *found}).values():
            if self._has_followed(record, awaited, members):
                found[record.id] = Rerun(record.id, record.attempt, f"it came after job {awaited}, which ran again")
        return found

    def _has_followed(self, record: Record, awaited: int, members: Mapping[int, Record]) -> bool:
        """Return whether a job has run, or runs, on the strength of one that it waited for."""
        if record.state in WAITING_STATES and not (record.attempt and record.spec.resumable):
            return False
        (before,) = [members[awaited]] if awaited in members else jobs.read(self._store, [awaited])
        if record.state == JobState.CANCELLED or (record.started_at or 0) <= (before.started_at or 0):
            return False
        ends = [attempt.started_at + attempt.seconds for attempt in jobs.attempts(self._store, awaited)[-1:]]
        if not ends or (record.started_at or 0) < ends[0]:
            return False  # it was told to wait for that job only after both had started
        if record.user != self._user:
            stored.mark_stale(self._store, [record.id], f"it is stale: job {awaited} ran again after it")
        return record.user == self._user

    def _take_turns(self, history: History, ids: Collection[int]) -> None:
        chain = turns.chain(sorted(job_id for job_id in ids if job_id in history.runs))
        stored.add_gates(self._store, chain, "they run again in the script's order")
