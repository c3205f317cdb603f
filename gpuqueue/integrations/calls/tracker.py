"""Queues calls as jobs and follows them to their end, in a background thread."""

import atexit
import itertools
import logging
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuqueue.client import Client, jobs
from gpuqueue.client.submit import Submission, check_options, publish, working_directory
from gpuqueue.errors import Full, GpuqueueError, JobFailed, Refused, Unreachable
from gpuqueue.integrations.calls import files, pickling, runner
from gpuqueue.integrations.calls.future import JobFuture
from gpuqueue.model.jobs import Job
from gpuqueue.model.states import ENDED_STATES, OPEN_STATES, WAITING_STATES, JobState
from gpuqueue.model.units import format_ids, spans_of
from gpuqueue.planner.commands import Command
from gpuqueue.planner.plan import Plan, Step
from gpuqueue.snapshots.taking import SnapshotTaker

FIRST_POLL_S, SLOWEST_POLL_S = 0.02, 0.5
MAX_GATHERING_S = 1  # while calls keep coming, they gather into one batch for this long
EXPLAIN_AFTER_S = 10  # if nothing has run for this long, the caller is told why

log = logging.getLogger("gpuqueue")


@dataclass(frozen=True)
class Call:
    """The arguments of one call, and what the queue is told about it."""

    args: Sequence[object]
    kwargs: Mapping[str, object]
    name: str
    measured_as: Sequence[str]
    options: Mapping[str, Any]  # those of `Client.submit`, with `cwd` and `env`; neighbours with the same share a batch
    own_options: Mapping[str, Any] = field(default_factory=dict)  # checked values, which may differ within a batch


@dataclass
class _TrackedCall:
    """What is kept of a call until its job has ended. Its arguments are not."""

    future: JobFuture[Any]
    files: files.CallFiles
    name: str
    measured_as: Sequence[str]
    options: Mapping[str, Any]
    own_options: Mapping[str, Any]
    maybe_queued: bool = False  # Redis went away while it was being submitted

    def owns(self, job: Job) -> bool:
        return self.files.label in job.command


def _submission(
    entries: Sequence[_TrackedCall],
    taker: SnapshotTaker,
    *,
    cwd: str,
    env: Mapping[str, str],
    **options: Any,
) -> Submission:
    """Return one batch of these calls. Their commands are not planned as a user's are, so they stay as they are."""
    steps = [
        Step(
            str(Command(runner.command(entry.files))),
            cwd,
            entry.name,
            hints=entry.own_options,
            measured_as=str(Command(entry.measured_as)),
        )
        for entry in entries
    ]
    checked = check_options(options)
    name = {**entries[0].own_options, **checked.given}.get("name") or entries[0].name.partition(" ")[0]
    return Submission(Plan(steps), checked, env, name, taker=taker)


class Tracker:
    """The calls of one executor or sweep. It has a thread and a folder only while some of them are open."""

    def __init__(self, client: Client, folder: str | os.PathLike[str] | None, taker: SnapshotTaker) -> None:
        """Prepare to track calls. All that share a `taker` run the code as it was at the first."""
        self._taker = taker
        self._client, self._parent = client, folder and os.path.abspath(folder)
        self._numbers = itertools.count(1)
        self._wake = threading.Event()
        self._stopping = False
        self.fatal_error: BaseException | None = None  # why it has failed all the calls that were open, if it has
        self._lock = threading.Lock()  # guards the fields down to the next comment
        self._closed = False
        self._writers = 0
        self._unqueued: list[_TrackedCall] = []
        self._queued: dict[int, _TrackedCall] = {}
        self._folder: Path | None = None
        self._thread: threading.Thread | None = None
        # These belong to the thread.
        self._spans: list[range] = []
        self._active_at = 0.0
        self._explained = False

    def add(self, function: Callable[..., object], calls: Iterable[Call], share: bool) -> list[JobFuture[Any]]:
        """Write the calls, all or none, for the thread to queue. With `share`, the function is written only once."""
        folder, entries = self._begin_writing(), []
        try:
            stored: object = function
            if share:
                path = folder / f"{next(self._numbers)}.function"
                files.write(path, function)
                stored = pickling.Deferred(pickling.load_call, str(path))
            given, options, import_path = None, {}, None
            for call in calls:
                if call.options != given:
                    env, import_path = runner.import_path(call.options.get("env", os.environ))
                    given, options = call.options, {"cwd": working_directory(), **call.options, "env": env}
                own = files.CallFiles(folder / f"{next(self._numbers)}.call")
                future: JobFuture[Any] = JobFuture(own, self._wake.set)
                entries.append(_TrackedCall(future, own, call.name, call.measured_as, options, call.own_options))
                files.write(own.call, (import_path, stored, call.args, call.kwargs))
            with self._lock:
                self._unqueued += entries
        finally:
            with self._lock:
                self._writers -= 1
            self._wake.set()
        return [entry.future for entry in entries]

    def _begin_writing(self) -> Path:
        with self._lock:
            if self._closed:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if not self._folder:
                self._folder = files.make_folder(self._parent or working_directory())
                self._thread = threading.Thread(target=self._run, name="gpuqueue calls", daemon=True)
                self._thread.start()
                atexit.register(self._at_exit)
            self._writers += 1
            return self._folder

    def close(self, wait: bool, cancel_waiting: bool = False) -> None:
        """Take no more calls. Ctrl-C during the wait cancels the jobs."""
        with self._lock:
            self._closed = True
        try:
            if cancel_waiting:
                for entry in reversed(self._entries()):  # or the next in line might start meanwhile
                    entry.future.cancel()
            while wait and self._folder and self._thread and self._thread.is_alive():
                time.sleep(FIRST_POLL_S)  # a `join` that Ctrl-C interrupts takes the thread for ended from then on
        except KeyboardInterrupt:
            self.stop()
            raise

    def stop(self) -> None:
        """Cancel every job, running or not. It does not wait for a Redis that is away."""
        self._closed = self._stopping = True
        self._wake.set()
        if self._thread:
            self._thread.join()

    def _at_exit(self) -> None:
        if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) and not hasattr(sys, "ps1"):
            self.stop()  # Ctrl-C is ending the program, and is not just the last error at a prompt
        self.close(wait=True)

    def _entries(self) -> list[_TrackedCall]:
        with self._lock:
            return [*self._queued.values(), *self._unqueued]

    def _run(self) -> None:
        self._active_at, is_away = time.monotonic(), False
        while not self._finish_if_idle():
            woken = self._pause()
            try:
                if self._stopping:
                    self._cancel_all()
                    continue
                if woken or is_away:
                    self._find_maybe_queued()
                    self._cancel_jobs()
                    self._submit()
                self._collect()
                is_away = False
            except Refused as error:
                self._give_up(error)
            except Unreachable as error:
                if not is_away:
                    log.warning("gpuqueue: %s The calls wait until it is back.", str(error).partition("\n")[0])
                is_away = True
            except BaseException as error:  # without this thread, nothing else would ever settle the futures
                self._give_up(error)

    def _give_up(self, error: BaseException) -> None:
        """Fail every open call with an error that waiting would not cure."""
        self.fatal_error = error
        if ids := format_ids(self._queued):
            log.warning("gpuqueue: job %s can no longer be followed. Later, run `gpuqueue cancel %s`.", ids, ids)
        self._forget(self._entries(), error)

    def _pause(self) -> bool:
        """Wait until the next poll is due. Return whether calls were added or cancelled meanwhile."""
        woken = self._wake.wait(min(SLOWEST_POLL_S, FIRST_POLL_S + (time.monotonic() - self._active_at) / 20))
        deadline = time.monotonic() + MAX_GATHERING_S
        while woken and self._wake.is_set() and time.monotonic() < deadline:
            self._wake.clear()
            time.sleep(FIRST_POLL_S)
        return woken

    def _finish_if_idle(self) -> bool:
        with self._lock:
            if self._writers or self._unqueued or self._queued or not self._folder:
                return False
            shutil.rmtree(self._folder, ignore_errors=True)
            atexit.unregister(self._at_exit)
            self._folder = None
            return True

    def _submit(self) -> None:
        with self._lock:
            waiting = list(self._unqueued)
        for options, group in itertools.groupby((e for e in waiting if not e.future.done()), lambda e: e.options):
            entries = list(group)
            try:
                ids = publish(self._client.connection, _submission(entries, self._taker, **options)).ids
            except Full as error:  # Redis has answered, and stays full until someone acts
                self._forget(entries, error)
            except Unreachable:
                for entry in entries:
                    entry.maybe_queued = True
                raise
            except GpuqueueError as error:
                self._forget(entries, error)
            else:
                self._note_queued(zip(entries, ids, strict=True))
        self._forget([entry for entry in waiting if entry.future.done() and entry.future.job_id is None])

    def _find_maybe_queued(self) -> None:
        """Look for the jobs of a submit whose answer was lost, so that no call is queued twice."""
        unsure = {e.files.call.name: e for e in self._entries() if e.maybe_queued and e.future.job_id is None}
        if unsure and self._folder:
            jobs = self._client.cluster(text=self._folder.name, limit=None).jobs
            by_file = {job.command.rpartition("/")[2].rstrip("'\""): job.id for job in jobs}
            self._note_queued((entry, by_file[name]) for name, entry in unsure.items() if name in by_file)

    def _note_queued(self, pairs: Iterable[tuple[_TrackedCall, int]]) -> None:
        displaced = []
        with self._lock:
            for entry, job_id in pairs:
                if job_id in self._queued:  # ids start again in a Redis that has lost its data
                    displaced.append(self._queued[job_id])
                entry.future.job_id, entry.measured_as, self._queued[job_id] = job_id, (), entry
            self._unqueued = [entry for entry in self._unqueued if entry.future.job_id is None]
        self._forget_lost(displaced)
        self._spans, self._active_at = [], time.monotonic()

    def _cancel_jobs(self) -> None:
        """Cancel the jobs whose futures have been cancelled."""
        if cancelled := {job_id: entry for job_id, entry in self._queued.items() if entry.future.done()}:
            found = jobs.in_spans(self._client.connection, spans_of(cancelled), OPEN_STATES)
            if ids := [job.id for job in found if cancelled[job.id].owns(job)]:
                try:
                    self._client.cancel(spans_of(ids))
                except Unreachable:
                    raise
                except GpuqueueError:
                    pass  # they have all ended meanwhile
            self._forget(list(cancelled.values()))

    def _cancel_all(self) -> None:
        for entry in reversed(self._entries()):
            entry.files.withdraw()
            entry.future._set_cancelled()
        try:
            self._find_maybe_queued()
            self._cancel_jobs()
        except Unreachable:
            if ids := format_ids(self._queued):
                log.warning("gpuqueue: Redis is away, so started calls run on. Later, run `gpuqueue cancel %s`.", ids)
        self._forget(self._entries())

    def _collect(self) -> None:
        """Settle the futures of the jobs that have ended. While none has, this is one small request to Redis."""
        if not self._queued:
            return
        spans = self._spans = self._spans or spans_of(self._queued)
        counts = jobs.count(self._client.connection, spans)
        if sum(counts.values()) < len(self._queued):
            kept = {job.id for job in jobs.in_spans(self._client.connection, spans) if self._queued[job.id].owns(job)}
            self._forget_lost([entry for job_id, entry in self._queued.items() if job_id not in kept])
        elif any(counts[state] for state in ENDED_STATES):
            self._settle(jobs.in_spans(self._client.connection, spans, ENDED_STATES))
        elif counts[JobState.RUNNING]:
            self._explained = False
        elif not self._explained and time.monotonic() - self._active_at > EXPLAIN_AFTER_S:
            for job in jobs.in_spans(self._client.connection, [spans[0][:1]], WAITING_STATES):
                log.warning("gpuqueue: no call is running. Job %s: %s", job.id, job.reason)
                self._explained = True

    def _settle(self, jobs: Sequence[Job]) -> None:
        entries = [self._queued[job.id] for job in jobs]
        for entry, job in zip(entries, jobs, strict=True):
            try:
                if entry.owns(job):
                    entry.future._set_ended(job)
            except (OSError, ValueError) as error:  # its file cannot be read, which says nothing of the others
                entry.future._set_failed(error)
        self._forget_lost([entry for entry, job in zip(entries, jobs, strict=True) if not entry.owns(job)])
        self._forget(entries)
        self._active_at, self._explained = time.monotonic(), False

    def _forget_lost(self, entries: Sequence[_TrackedCall]) -> None:
        cause = "Redis no longer has this call's job: it lost its data, or the job was cleaned.\nSubmit the call again."
        self._forget(entries, JobFailed(cause))

    def _forget(self, entries: Sequence[_TrackedCall], error: BaseException | None = None) -> None:
        """Stop following these calls, and delete their files. With an error, their futures fail with it."""
        if not entries:
            return
        for entry in entries:
            entry.files.remove()
            if error:
                entry.future._set_failed(error)
        gone = set(map(id, entries))
        with self._lock:
            self._unqueued = [entry for entry in self._unqueued if id(entry) not in gone]
            self._queued = {job_id: entry for job_id, entry in self._queued.items() if id(entry) not in gone}
        self._spans = []
