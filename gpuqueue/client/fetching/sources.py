"""Works out what a job has left, and on which nodes.

Any member can write to Redis, so a job's folder comes from its sealed spec and its outputs from its sealed traces.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import NamedTuple

from gpuqueue.client.fetching.receipts import Order
from gpuqueue.files import copies, outputs, paths
from gpuqueue.files.history import Touch
from gpuqueue.files.records import Stamp
from gpuqueue.files.traces import UNKNOWN, UNUSED, FileUse, Kind, Run
from gpuqueue.model.jobs import Spec
from gpuqueue.model.states import ENDED_STATES
from gpuqueue.security import keyring
from gpuqueue.security.envelope import Envelopes
from gpuqueue.security.seal import Key, SealError
from gpuqueue.store import fetched, jobs, traces, updating
from gpuqueue.store.connection import Store, chunks
from gpuqueue.store.jobs import Record

JOBS_PER_READ = 100


class Place(NamedTuple):
    """A node that may have a job's files."""

    worker: str
    node: str
    rank: int = 0
    folder: str = ""  # with `--sync`, what stands for the project's top folder there
    attempt: int = 1


class Table(NamedTuple):
    """Where a job's rows are in its copy of a file that it has only appended to."""

    start: int
    ends: Mapping[int, int]  # of those of its earlier attempts


@dataclass
class Source:
    """What one job has left. Paths are absolute, and as the job's submitter knows them."""

    record: Record
    spec: Spec
    submitted_at: float
    places: Sequence[Place] = ()  # those of its last attempt
    earlier_places: Sequence[Place] = ()
    outputs: Mapping[str, FileUse] = field(default_factory=dict)  # by path or pattern
    deleted: Sequence[str] = ()  # paths and patterns
    was_fetched: bool = False  # with `--sync`: all of its last attempt's outputs have been brought somewhere before
    is_traced: bool = False  # whether the traces of its last attempt are there, and name any file
    has_gaps: bool = False  # it may have written files that they do not name
    lacks_changes: bool = False  # that is since there were too many
    given: Collection[tuple[str, Stamp]] = ()  # the files that it began with, if its folder may still hold them
    inputs: Sequence[range] = ()  # the jobs whose outputs were copied to its folder
    reworked: Collection[str] = ()  # the paths and patterns that it has read or moved, and so replaced or deleted
    picked: Collection[str] = ()  # the files and folders for which it has taken the first free number
    tables: Mapping[tuple[int, str], Table] = field(default_factory=dict)  # by rank and path, where a trace cannot tell

    @property
    def id(self) -> int:
        return self.record.id

    @property
    def order(self) -> Order:
        return self.record.submitted_at or 0, self.id

    @property
    def has_ended(self) -> bool:
        return self.record.state in ENDED_STATES

    @property
    def needs_sweep(self) -> bool:
        """Return whether its whole folder stands for its outputs, since nothing names them all."""
        return self.spec.sync and self.has_ended and (self.has_gaps or not self.is_traced)

    @property
    def root(self) -> str:
        """Return the top folder of its project. What it has written elsewhere is not fetched."""
        root = self.spec.synced_root or self.spec.snapshot_root
        return root if root and paths.is_inside(self.spec.cwd, root) else self.spec.cwd

    @cached_property
    def inside(self) -> dict[str, FileUse]:
        return {path: use for path, use in self.outputs.items() if paths.is_inside(paths.top_of(path), self.root)}

    @cached_property
    def appended(self) -> dict[str, FileUse]:
        """Return the files to whose own copy it has only appended. Other jobs' copies lack those bytes."""
        uses = self.inside.items() if self.spec.sync else ()
        return {path: use for path, use in uses if copies.is_table(use)}

    def only(self, wanted: set[str]) -> "Source":
        """Return the job as if it had written nothing but these paths."""
        kept = {path: use for path, use in self.outputs.items() if path in wanted}
        return replace(self, outputs=kept, deleted=(), is_traced=True, has_gaps=False)

    def was_given(self, job_id: int) -> bool:
        return any(job_id in span for span in self.inputs)

    def table(self, rank: int, path: str) -> Table:
        return self.tables.get((rank, path)) or Table(max(0, self.appended[path].old.size), {})

    def builds_on(self, path: str) -> bool:
        """Return whether what it has done to a file rests on the version in its own copy of the project."""
        use = self.inside.get(path)
        is_updated = use.is_updated and not use.rewrote if use else self.has_gaps and path not in self.deleted
        is_updated |= bool(use and use.unseen_digest)
        names = (path, *(folder + paths.BELOW for folder in paths.folders_above(path)))
        return self.spec.sync and (is_updated or any(name in self.reworked for name in names))

    def digest(self, path: str) -> int:
        """Return the digest of a file that it has written whole, if that is known."""
        use = self.inside.get(path, UNUSED)
        return UNKNOWN if use.added else use.digest or use.unseen_digest

    def has_picked(self, path: str) -> bool:
        """Return whether it would have written under another name, had it seen a file at this path."""
        return any(name in self.picked for name in (path, *paths.folders_above(path)))


def read(store: Store, key: Key, records: Sequence[Record]) -> Iterator[tuple[Record, Source | SealError]]:
    """Yield each job with what it has left, or with why its records cannot be trusted."""
    marks = cache(partial(fetched.read, store, key))
    for some in chunks(records, JOBS_PER_READ):
        ids = [record.id for record in some]
        envelopes = updating.envelopes(store, ids)
        for record, files in zip(some, _sealed_traces(store, key, some), strict=True):
            try:
                spec, _ = Envelopes(record.user, record.token, key).open_job(record.id, envelopes[record.id])
                source = _source(record, spec, files)
            except SealError as error:
                yield record, error
                continue
            if spec.sync:
                source.was_fetched = marks(record.token).get(record.id, 0) >= record.attempt
                last = files.last_folders()
                source.places = [Place(one.worker, one.node, one.rank, one.folder, one.attempt) for one in last]
            else:
                source.places, source.earlier_places = _places(store, record)
            yield record, source


def _sealed_traces(store: Store, key: Key, records: Sequence[Record]) -> list[traces.JobFiles]:
    """Return the jobs' traces. A trace keeps the seal of the key that its owner had at the time."""
    tokens = {record.id: record.token for record in records}
    found = {files.id: files for files in traces.read(store, list(tokens), key, tokens)}
    if not all(files.is_trusted for files in found.values()):
        for old_key in keyring.old_keys():
            doubtful = [job_id for job_id, files in found.items() if not files.is_trusted]
            found |= {files.id: files for files in traces.read(store, doubtful, old_key, tokens)}
    return list(found.values())


def _source(record: Record, spec: Spec, files: traces.JobFiles) -> Source:
    if not files.is_trusted:
        raise SealError("the list of its outputs has been changed in Redis, or is under a key that this machine lacks.")
    source = Source(record, spec, record.submitted_at or 0, inputs=files.inputs)
    if run := files.run_of(files.attempts):
        changes = {path: use for path, use in run.uses.items() if use.changed}
        source.outputs = {path: use for path, use in changes.items() if outputs.is_output(Touch(run, path))}
        source.deleted = [path for path, use in changes.items() if not use.exists and use.kind is not Kind.FOLDER]
        source.deleted += [path for path, use in changes.items() if not use.exists and path.endswith(paths.BELOW)]
        source.is_traced = bool(run.uses) and run.attempt == record.attempt and spec.watch
        source.has_gaps = run.lacks_changes or run.has_gaps or bool(spec.unseen_program)
        source.reworked = {path for path, use in changes.items() if use.read and use.rewrote}
        source.picked = {path for path in changes if _is_picked(run, path, spec.command)}
        source.lacks_changes = run.lacks_changes
        # The time of its submit is not sealed, but cannot be later than these.
        source.submitted_at = min(
            [source.submitted_at, *(use.changed.first for use in changes.values() if use.changed)]
        )
    return source


def _is_picked(run: Run, path: str, command: str) -> bool:
    """Return whether a job seems to have chosen a numbered name, such as `version_0`, since it found that free."""
    (folder, _, name), use = path.rpartition("/"), run.uses[path]
    has_looked = run.uses.get(folder, UNUSED).picks or (use.kind is Kind.FOLDER and use.missed)
    return bool(has_looked and use.is_new and any(map(str.isdigit, name)) and name not in command)


def _places(store: Store, record: Record) -> tuple[list[Place], list[Place]]:
    """Return the nodes of a job's last attempt, and then those of its earlier ones, the latest first."""
    ended = jobs.attempts(store, record.id) if record.attempt > 1 or not record.placements else []
    rounds = [one for one in (record.placements, *(attempt.placements for attempt in reversed(ended))) if one]
    places = list(dict.fromkeys(Place(one.worker, one.node) for placements in rounds for one in placements))
    count = len({one.worker for one in rounds[0]}) if rounds else 0
    return places[:count], places[count:]
