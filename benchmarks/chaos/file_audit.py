"""Checks the files of a chaos run's scripts against bash's, and against the rounds' own journal of their writes."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.chaos.faults import FORGET, Fault
from benchmarks.chaos.projects import RECEIPTS, SWEEP, UNDONE, Project, results_in
from gpuqueue.model.jobs import Attempt, Job

SENT_WITHIN_S = 1  # a write that came this long before a heartbeat has reached Redis with it
MAX_SHOWN = 3

COUNTED = (
    SUBMITTED := "scripts",
    AS_BASH := "scripts that left bash's files",
    WITH_FAILURE := "scripts with a failed job",
    UNHEARD := "scripts spoilt by the last writes of a forgotten node",
    RAN_AGAIN := "jobs that ran again for order",
    UNDONE_ATTEMPTS := "attempts that were undone",
    FAILED_FOR_ORDER := "jobs that failed as `order`",
    NOT_RESTARTED := "jobs that failed for want of a clean start",
)

Write = dict[str, Any]  # `job`, `attempt`, `time`, `path`, and the `row` if it was appended


def has_no_clean_start(job: Job) -> bool:
    """Return whether the queue has failed a job, in place of undoing it and running it again."""
    return job.state == "failed" and (job.failure == "order" or "(not restarted: " in job.reason)


@dataclass
class FileAudit:
    projects: Sequence[Project]
    faults: Sequence[Fault]
    journal: Sequence[Write]
    jobs: Mapping[int, Job]
    attempts: Mapping[int, Sequence[Attempt]]

    def __post_init__(self) -> None:
        self.counts, self.violations = Counter[str](), list[str]()
        self._of_bash: dict[tuple[str, int], dict[str, str]] = {}
        checks = (self._as_bash, self._failures_name_files, self._nothing_lost, self._undos_are_true, self._no_needless)
        for project in self.projects:
            self._count(project)
            name = f"batch {project.batch} ({project.script}, in projects/{project.folder.name})"
            self.violations += [f"{name}: {what}" for check in checks for what in check(project)]

    def _jobs(self, project: Project) -> list[Job]:
        return [self.jobs[job_id] for job_id in project.ids if job_id in self.jobs]

    def _writes(self, project: Project) -> list[Write]:
        return [write for write in self.journal if write["job"] in project.ids]

    def _expected(self, project: Project) -> dict[str, str]:
        key = (project.script, len(project.seconds))
        if key not in self._of_bash:
            self._of_bash[key] = project.results_of_bash()
        return self._of_bash[key]

    def _count(self, project: Project) -> None:
        self.counts[SUBMITTED] += 1
        for job in self._jobs(project):
            self.counts[RAN_AGAIN] += _ran_again_for_order(job)
            self.counts[UNDONE_ATTEMPTS] += len(job.undone or ())
            if has_no_clean_start(job):
                self.counts[FAILED_FOR_ORDER if job.failure == "order" else NOT_RESTARTED] += 1

    def _as_bash(self, project: Project) -> Iterator[str]:
        if any(job.state != "succeeded" for job in self._jobs(project)):
            self.counts[WITH_FAILURE] += 1
            return
        found, expected = results_in(project.folder), self._expected(project)
        if found == expected:
            self.counts[AS_BASH] += 1
        elif any(map(self._was_never_heard_of, self._writes(project))):
            self.counts[UNHEARD] += 1
        else:
            wrong = sorted(path for path in found.keys() | expected.keys() if found.get(path) != expected.get(path))
            for path in wrong[:MAX_SHOWN]:
                yield f"{path} is {found.get(path)!r}, but under bash {expected.get(path)!r}"

    def _was_never_heard_of(self, write: Write) -> bool:
        """Return whether a write came too late for the last heartbeat of a node that was then forgotten."""
        lost_on = {
            attempt.placements[0].node
            for attempt in self.attempts[write["job"]]
            if attempt.number == write["attempt"] and attempt.failure == "node_lost"
        }
        forgotten = (fault for fault in self.faults if fault.kind == FORGET and fault.node in lost_on)
        return any(fault.heard_at - SENT_WITHIN_S < write["time"] < fault.mended_at for fault in forgotten)

    def _failures_name_files(self, project: Project) -> Iterator[str]:
        files = {*self._expected(project), *(write["path"] for write in self._writes(project))}
        names = files | {str(Path(file).parent) for file in files if "/" in file}
        for job in filter(has_no_clean_start, self._jobs(project)):
            # A job that never started may name the one before it, whose own reason is checked too.
            before = re.match(r"it comes after job (\d+)", job.reason)
            names_failed_job = before and has_no_clean_start(self.jobs[int(before[1])])
            if not names_failed_job and names.isdisjoint(re.findall(r"[\w./]*\w", job.reason)):
                yield f"job {job.id} has failed, and names no file ({job.reason})"

    def _nothing_lost(self, project: Project) -> Iterator[str]:
        """Check that each receipt and each row is in its place, or has been set aside. No round deletes these."""
        folders, writes = [project.folder, *project.folder.glob(f"{UNDONE}/*")], self._writes(project)

        def copies(path: str) -> list[Path]:
            return [copy for folder in folders for copy in folder.glob(f"{path}*")]  # a second one's name has a `~`

        for write in writes:
            if write["path"].startswith(RECEIPTS) and not copies(write["path"]):
                yield f"{write['path']} was lost"
        rows = Counter((write["path"], write["row"]) for write in writes if write["row"])
        for (path, row), times in rows.items():
            kept = sum(copy.read_text().splitlines(keepends=True).count(row) for copy in copies(path))
            if kept < times:
                yield f"of {times} rows {row!r} in {path}, {times - kept} got lost"

    def _undos_are_true(self, project: Project) -> Iterator[str]:
        """Check that the files which `show` names as set aside are where it says."""
        for job in self._jobs(project):
            for undo in job.undone or ():
                for name in undo["files"]:
                    if not any(Path(place, name).exists() for place in undo["places"]):
                        yield f"{name} of attempt {job.id}.{undo['attempt']} is not where it was set aside"

    def _no_needless(self, project: Project) -> Iterator[str]:
        """Check that a sweep stays side by side. A lost attempt may have left half a download, which is a reason."""
        has_lost_attempt = any(attempt.failure for job in self._jobs(project) for attempt in self.attempts[job.id])
        if project.script == SWEEP and not has_lost_attempt:
            for job in filter(_ran_again_for_order, self._jobs(project)):
                yield f"job {job.id} of a sweep ran again for order ({job.reason})"


def _ran_again_for_order(job: Job) -> bool:
    return any(undo["why"] for undo in job.undone or ())
