"""Plans the undo of some of a user's jobs from the traces in Redis, and stores how it went."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from gpuqueue.files import paths, reruns, undoing
from gpuqueue.files.history import History
from gpuqueue.files.traces import FileUse, Kind, Run, Span, Undone
from gpuqueue.files.unheard import SENT_WITHIN_S, Unheard, known_changes
from gpuqueue.model.output import output_path
from gpuqueue.model.states import JobState
from gpuqueue.security.seal import Key
from gpuqueue.store import batches, jobs, nodes, traces
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Record
from gpuqueue.store.traces import JobFiles
from gpuqueue.worker.files.setting_aside import MAX_NAMES, Moved, Outcome
from gpuqueue.worker.folder import WorkerFolder
from gpuqueue.worker.watch import findings

UNTRUSTED = "the record of its files is damaged, or was made with another key"


class Planned(NamedTuple):
    plan: undoing.UndoPlan
    chosen: dict[int, JobFiles]  # the attempts that it undoes
    obstacles: dict[int, str]  # why some jobs can get no clean start


class CleanStart:
    def __init__(self, store: Store, folder: WorkerFolder, user: str, key: Key) -> None:
        self._store, self._folder, self._user, self._key = store, folder, user, key

    def plan(self, members: Mapping[int, Record], misordered: Collection[int]) -> Planned:
        """Plan the undo of each job's last attempt or, if it is `misordered`, of all that count."""
        tokens = {job_id: record.token for job_id, record in members.items()}
        chosen: dict[int, JobFiles] = {}
        obstacles: dict[int, str] = {}
        for files in traces.read(self._store, sorted(members), self._key, tokens):
            last = members[files.id].attempt
            files = files.on_shared_disks()  # the next attempt gets a new copy of its project, so that needs no undo
            attempts = [
                one for one in files.current if not one.undone and (files.id in misordered or one.run.attempt == last)
            ]
            chosen[files.id] = replace(files, attempts=attempts)
            if not files.is_trusted or members[files.id].user != self._user:
                obstacles[files.id] = UNTRUSTED
        runs = [run for files in chosen.values() if (run := files.run())]
        plan = undoing.plan(
            runs, self._standing(runs, members), _output_files(members.values()), self._new_files(chosen, members)
        )
        obstacles |= described(plan.obstacles, members)
        return Planned(plan, chosen, obstacles)

    def unheard(self, members: Mapping[int, Record], home: str, until: float) -> list[Unheard]:
        """Return where to look for the last writes of those jobs whose attempts were on a forgotten node."""
        up = {node.id for node in nodes.read(self._store).nodes if node.state != "offline"}
        spans = {}
        for record in members.values():
            for last in jobs.attempts(self._store, record.id)[-1:] if record.spec.watch else ():
                if last.failure == "node_lost" and any(one.worker not in up for one in last.placements):
                    spans[record.id] = Span(last.started_at + max(0, last.seconds - SENT_WITHIN_S), until)
        if not spans:
            return []
        runs = self._runs_since(min(span.first for span in spans.values()), ())
        running = jobs.read(self._store, list(jobs.find(self._store, JobState.RUNNING)))
        known = known_changes(runs, _output_files([*members.values(), *running]))
        return [Unheard(job_id, _folders(members[job_id], home), span, known) for job_id, span in spans.items()]

    def _new_files(self, chosen: Mapping[int, JobFiles], members: Mapping[int, Record]) -> dict[int, set[str]]:
        """Return the files behind the patterns of those jobs whose whole records are still on this node."""
        found = {}
        for job_id, files in chosen.items():
            record, folder = members[job_id], self._folder.watch_dir(members[job_id].run)
            runs = [run for run, _ in files.attempts]
            is_here = (
                len(record.placements) == 1 and [run.attempt for run in runs] == [record.attempt] and folder.exists()
            )
            if is_here and any(use.changed and paths.is_pattern(path) for path, use in runs[0].uses.items()):
                found[job_id] = findings.new_files(folder)
        return found

    def _standing(self, runs: Collection[Run], members: Collection[int]) -> list[Run]:
        """Return the runs of all other jobs, whoever's they are, that may have met these."""
        return self._runs_since(min(run.started_at for run in runs), members) if runs else []

    def _runs_since(self, since: float, left_out: Collection[int]) -> list[Run]:
        ids = {*traces.Cursor(since).news(self._store), *jobs.find(self._store, JobState.RUNNING)} - set(left_out)
        shared = (files.on_shared_disks() for files in traces.read(self._store, sorted(ids)))
        found = (files.run_of(files.attempts) for files in shared)
        return [run for run in found if run]

    def mark(
        self,
        members: Mapping[int, Record],
        chosen: Mapping[int, JobFiles],
        outcome: Outcome,
        checked: Collection[History],
    ) -> None:
        """Store that the attempts are undone. `checked` has the histories of those that were undone for order."""
        now, done, marks = batches.redis_time(self._store), set(outcome.done), dict[int, dict[int, Undone]]()
        histories = {job_id: one for one in checked for job_id in one.runs}
        for job_id, files in chosen.items():
            record, moved = members[job_id], outcome.moved.get(job_id, Moved())
            why = record.rerun if record.rerun_of == record.attempt else ""
            for run, _ in files.attempts:
                kept = [path for path, use in run.uses.items() if use.changed and path not in done]
                history = histories.get(job_id) if why else None
                mark = Undone(now, kept, reruns.spoiled(history, run, kept, set(members)) if history else ())
                outside = [path for path in kept if _is_result_outside(path, run.uses[path])][:MAX_NAMES]
                told = replace(
                    mark, why=why, unwatched=outside, places=moved.places, names=moved.names, count=moved.count
                )
                if left_in := [f"{one.node}:{one.folder}" for one in files.folders if one.attempt == run.attempt]:
                    told = replace(told, places=[*left_in, *told.places])
                marks.setdefault(job_id, {})[run.attempt] = told if run is files.attempts[-1].run else mark
        traces.mark_undone(self._store, marks)


def _folders(record: Record, home: str) -> list[str]:
    """Return the places on shared disks where a job is expected to write."""
    spec = record.spec
    named = paths.named_by(spec.command, spec.cwd, home)
    if spec.sync:
        return [path for path in named if not paths.is_inside(path, spec.synced_root)]
    return [spec.cwd, *named]


def _is_result_outside(path: str, use: FileUse) -> bool:
    is_result = use.exists and use.kind is Kind.FILE and not paths.is_log(path)
    return is_result and not use.is_watched and not path.startswith(paths.TEMPORARY)


def _output_files(records: Collection[Record]) -> set[str]:
    return {
        f"{record.spec.cwd}/{path}" if not path.startswith("/") else path
        for record in records
        if (path := output_path(record.spec.output, record.id, record.spec.name, record.attempt))
    }


def described(obstacles: Mapping[int, undoing.Obstacle], members: Mapping[int, Record]) -> dict[int, str]:
    return {job_id: obstacle.describe(members[job_id].spec.cwd) for job_id, obstacle in obstacles.items()}
