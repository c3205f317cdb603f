"""Gives stored jobs the code as it is now, for `retry` and `update --new-code`."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import NamedTuple

from gpuqueue import config
from gpuqueue.client import code, keys
from gpuqueue.client.code import StoredCode
from gpuqueue.client.jobs import queues_of
from gpuqueue.errors import Full, GpuqueueError
from gpuqueue.model.environment import from_stored, to_stored
from gpuqueue.model.jobs import Spec
from gpuqueue.model.units import format_ids, format_jobs
from gpuqueue.planner.plan import Step
from gpuqueue.security.envelope import Envelopes, Private
from gpuqueue.security.seal import Key, SealError
from gpuqueue.snapshots import earlier
from gpuqueue.snapshots.sending import ProjectTaker
from gpuqueue.snapshots.taking import JobCode, SnapshotTaker
from gpuqueue.store import batches, jobs, updating
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Record
from gpuqueue.store.updating import JobChange


class _Job(NamedTuple):
    record: Record
    spec: Spec
    private: Private
    step: Step


def give(store: Store, records: Sequence[Record], states: Collection[str], note: Callable[[str], None]) -> list[int]:
    """Give a new snapshot to those of the jobs that have one and are in these states. Return their ids.

    `note` is told what has changed, and which jobs have to keep their code.
    """
    frozen = [record for record in records if record.state in states and record.spec.snapshot_root]
    is_here, user = cache(lambda root: os.path.isdir(from_stored(root))), config.user_name()
    others = {record.id for record in frozen if record.user != user}
    unseen = {record.id for record in frozen if not is_here(_folder_of(record.spec))} - others
    for ids, why in ((others, "only its owner can take new code"), (unseen, "its folder cannot be seen from here")):
        if ids:
            note(f"job {format_ids(ids, 10)} keeps the code that it was submitted with: {why}")
    pending = [record for record in frozen if record.id not in others and record.id not in unseen]
    if not pending:
        return []
    renewal, done = _Renewal(store, keys.ensure(store).key, note), []
    for _ in range(updating.MAX_ROUNDS):
        stale: set[int] = set()
        for _, of_batch in groupby(sorted(pending, key=lambda record: record.id), lambda record: record.batch):
            stale |= renewal.renew(list(of_batch))
        done += [record.id for record in pending if record.id not in stale]
        if not (pending := [record for record in jobs.read(store, sorted(stale)) if record.state in states]):
            renewal.report()
            return sorted(done)
    raise GpuqueueError(f"job {pending[0].id} keeps changing its state.\nHold it, and try again.")


def _folder_of(spec: Spec) -> str:
    return spec.cwd if spec.snapshot_dir else spec.snapshot_root


class _Renewal:
    """Reads each project once, however many batches run it."""

    def __init__(self, store: Store, key: Key, note: Callable[[str], None]) -> None:
        self._store, self._key, self._note = store, key, note
        self._taker, self._projects = SnapshotTaker(), ProjectTaker()
        self._project = cache(self._project_now)
        self._changes = cache(lambda old, new: code.changes(store, old, new, key))
        self._as_stored = cache(lambda new: code.as_stored(new, key))
        self._changed: dict[str, None] = {}  # the files, in order
        self._changed_jobs: set[int] = set()

    def renew(self, records: Sequence[Record]) -> set[int]:
        """Renew jobs of one batch. Return the ids of those that had moved on, and were left alone."""
        store, batch, token = self._store, records[0].batch, records[0].token
        envelopes = Envelopes(records[0].user, token, self._key)
        try:
            context = envelopes.open_context(batches.context(store, batch)[1])
            opened = list(self._open(records, envelopes))
        except SealError as error:
            self._note(f"batch {batch} keeps the code that it was submitted with: {str(error).splitlines()[0]}")
            return set()
        env = {name: from_stored(value) for name, value in context.env.items()}
        try:
            stale = self._replace_code(opened, envelopes, env)
        except Full:
            if any(job.spec.sync for job in opened):
                raise GpuqueueError(code.NO_ROOM_TO_SYNC) from None
            self._taker = SnapshotTaker(past_limit=code.NO_ROOM)
            stale = self._replace_code(opened, envelopes, env)
        for text in self._taker.notes:
            self._note(text)
        return stale | ({record.id for record in records} - {job.record.id for job in opened})

    def _replace_code(self, opened: Sequence[_Job], envelopes: Envelopes, env: Mapping[str, str]) -> set[int]:
        frozen = [job for job in opened if not job.spec.sync]
        taken = zip(frozen, self._taker.take([job.step for job in frozen], env), strict=True)
        renewed = [(job, new) for job, new in taken if new]
        renewed += [(job, self._project(StoredCode.of_job(job.spec, job.private))) for job in opened if job.spec.sync]
        queues = queues_of(self._store, [job.record for job in opened])
        changes = []
        for job, new in renewed:
            spec, private = self._with_code(job, new)
            if spec != job.spec:
                envelope = envelopes.pack_job(job.record.id, spec, private)
                changes.append(JobChange(job.record, False, queues[job.record.queue_name], spec, envelope))
        if not renewed:
            return set()
        with code.sent(self._store, opened[0].record.batch, envelopes.token, [new for _, new in renewed], self._key):
            return updating.apply(self._store, changes, envelopes.user, "update")

    def _project_now(self, old: StoredCode) -> JobCode:
        extra = code.extra_paths(self._store, old)
        return self._projects.take_again(from_stored(old.snapshots[0][0]), extra, old.unseen_program)

    def _open(self, records: Sequence[Record], envelopes: Envelopes) -> Iterator[_Job]:
        """Yield the jobs, but for any that has been updated since its record was read."""
        texts = updating.envelopes(self._store, [record.id for record in records])
        for record in records:
            spec, private = envelopes.open_job(record.id, texts[record.id])
            command, cwd, prelude = map(from_stored, (spec.command, spec.cwd, private.prelude))
            step = Step(command, cwd, prelude=prelude, env=private.env)
            if spec == record.spec:
                yield _Job(record, spec, private, earlier.as_typed(step) if spec.snapshot_dir else step)

    def _with_code(self, job: _Job, new: JobCode) -> tuple[Spec, Private]:
        if changed := self._changes(StoredCode.of_job(job.spec, job.private), new):
            self._changed_jobs.add(job.record.id)
            self._changed |= dict.fromkeys(changed)
        stored = self._as_stored(new)
        spec = replace(job.spec, command=to_stored(job.step.command), snapshot_dir="", **stored.spec_fields)
        return spec, replace(
            job.private, prelude=to_stored(job.step.prelude), env=job.step.env, snapshot_keys=stored.keys
        )

    def report(self) -> None:
        if self._changed:
            who_takes = f"{format_jobs(self._changed_jobs, 10)} {'takes' if len(self._changed_jobs) == 1 else 'take'}"
            self._note(code.new_code_note(who_takes, list(self._changed)))
