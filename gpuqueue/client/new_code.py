"""Gives stored jobs the code as it is now, for `retry` and `update --new-code`."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import NamedTuple

from gpuqueue import config
from gpuqueue.client import code, keys
from gpuqueue.client.code import StoredCode
from gpuqueue.errors import GpuqueueError
from gpuqueue.local.file_types import CONFIG_SUFFIXES
from gpuqueue.model.environment import from_stored, to_stored
from gpuqueue.model.jobs import Spec
from gpuqueue.model.text import printable, some_names
from gpuqueue.model.units import format_ids
from gpuqueue.planner.plan import Step
from gpuqueue.security.envelope import Envelopes, Private
from gpuqueue.security.seal import Key, SealError
from gpuqueue.snapshots import earlier
from gpuqueue.snapshots.taking import JobCode, SnapshotTaker
from gpuqueue.store import batches, jobs, queues, snapshots, updating
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Record
from gpuqueue.store.updating import JobChange

MAX_ROUNDS = 20  # each round leaves only the jobs that were claimed or changed during it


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
    for _ in range(MAX_ROUNDS):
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
        self._taker = SnapshotTaker()
        self._changed_files = cache(lambda old, new: code.changed_files(store, old, new, key))
        self._changed: dict[str, None] = {}  # the files, from the folders of their jobs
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
        codes = self._taker.take([job.step for job in opened], {k: from_stored(v) for k, v in context.env.items()})
        for text in self._taker.notes:
            self._note(text)
        waiting = queues.by_name(store, {record.queue_name for record in records})
        with ExitStack() as stack:
            # This hold lasts only until the jobs have their own.
            for snapshot, count in code.send(store, batch, token, filter(None, codes), self._key).items():
                stack.callback(snapshots.hold, store, batch, token, snapshot, -count)
            changes = []
            for job, new in zip(opened, codes, strict=True):
                spec, private = self._with_code(job, new) if new else (job.spec, job.private)
                if spec != job.spec:
                    envelope = envelopes.pack_job(job.record.id, spec, private)
                    changes.append(JobChange(job.record, False, waiting[job.record.queue_name].queue, spec, envelope))
            stale = updating.apply(store, changes, records[0].user, "update")
        return stale | {record.id for record in records} - {job.record.id for job in opened}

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
        stored, changed = (
            code.as_stored(new, self._key),
            self._changed_files(StoredCode.of_job(job.spec, job.private), new),
        )
        if changed != []:
            self._changed_jobs.add(job.record.id)
            self._changed |= dict.fromkeys(path.removeprefix(f"{job.step.cwd}/") for path in changed or ())
        # Its kind was worked out from the old configs, so with new ones it must teach that kind nothing.
        edited = [path for path in new.named.files if path.endswith(CONFIG_SUFFIXES) and path in (changed or ())]
        configs = tuple(dict.fromkeys((*job.spec.configs, *(f"0 {to_stored(path)}" for path in sorted(edited)))))
        spec = replace(job.spec, command=to_stored(job.step.command), configs=configs, snapshot_dir="")
        return replace(spec, **stored.spec_fields), Private(to_stored(job.step.prelude), job.step.env, stored.keys)

    def report(self) -> None:
        if self._changed_jobs:
            what = f"; {some_names(list(self._changed))} changed" if self._changed else ""
            self._note(printable(f"job {format_ids(self._changed_jobs, 10)} takes the code as it is now{what}"))
