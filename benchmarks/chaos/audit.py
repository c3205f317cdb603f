"""Checks a chaos run by comparing what the jobs wrote themselves with the faults and with what the queue says."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from benchmarks.chaos.cluster import NODES, Assignment
from benchmarks.chaos.faults import BOTH_SUPERVISORS, FORGET, POWER_OFF, PREEMPT, REQUEUE, ROLL_BACK, SHUT_DOWN, Fault
from benchmarks.chaos.file_audit import has_no_clean_start
from gpuqueue.model.jobs import Attempt, Job

SAVED_WITHIN_S = 1  # a job that wrote its last record this long before a power cut has had its outcome saved
RETURNS_WITHIN_S = 10  # the time that a worker may take to report once its fault is mended

Event = dict[str, Any]


@dataclass
class Audit:
    orders: Mapping[int, Assignment]
    faults: Sequence[Fault]
    events: Sequence[Event]
    jobs: Mapping[int, Job]
    attempts: Mapping[int, Sequence[Attempt]]
    reruns: Counter[str] = field(default_factory=Counter)  # counted by the fault that explains them
    file_counts: Counter[str] = field(default_factory=Counter)  # as the audit of the files has them

    def __post_init__(self) -> None:
        self._own: dict[tuple[int, str], list[Event]] = defaultdict(list)
        for event in self.events:
            self._own[int(event["env"]["GPUQUEUE_JOB_ID"]), event["event"]].append(event)
        checks = (self._completed, self._alone, self._in_order, self._within_memory, self._rerun_by_rule)
        self.violations = [f"job {job} {what}" for job in self.orders for check in checks for what in check(job)]

    def _completed(self, job_id: int) -> Iterator[str]:
        job, wanted = self.jobs.get(job_id), self.orders[job_id].exit_code
        if not job:
            yield "was lost"
        elif self.orders[job_id].uses_files and has_no_clean_start(job):
            return  # the audit of the files looks at its reason
        elif (job.state, job.exit_code) != ("failed" if wanted else "succeeded", wanted):
            yield f"is {job.state} with exit code {job.exit_code}, not {wanted} ({job.reason})"
        elif job.attempts not in map(_number, self._own[job_id, "end"]):
            yield "is said to have ended, but its last attempt never got to its end"
        elif not wanted and list(map(_number, self._own[job_id, "end"])).count(job.attempts) != job.nodes:
            yield "is said to have succeeded, but not all its ranks got to their end"

    def _alone(self, job_id: int) -> Iterator[str]:
        if any(start["env"]["EXP_OVERLAP"] for start in self._own[job_id, "start"]):
            yield "overlapped itself"

    def _in_order(self, job_id: int) -> Iterator[str]:
        for start in self._own[job_id, "start"][:1]:
            for before in self.orders[job_id].after:
                if max((end["time"] for end in self._own[before, "end"]), default=float("inf")) > start["time"]:
                    yield f"started before job {before} had ended"

    def _within_memory(self, job_id: int) -> Iterator[str]:
        for start in self._own[job_id, "start"]:
            if (mib := int(start["env"]["EXP_PROMISED_MIB"])) > NODES[start["node"]][start["gpus"][0]]:
                yield f"brought the promises on {start['node']}:{start['gpus'][0]} to {mib} MiB"
        if self._own[job_id, "oom"]:
            yield "ran out of memory"

    def _rerun_by_rule(self, job_id: int) -> Iterator[str]:
        stored = self.attempts.get(job_id, ())
        places = {(attempt.number, place.node) for attempt in stored for place in attempt.placements}
        starts = [(_number(start), start["node"]) for start in self._own[job_id, "start"]]
        # A Redis that has lost an attempt takes no report of it once it has heard of a later one.
        lost = {(_number(e), e["node"]) for e in self._own[job_id, "start"] if self._may_be_lost(job_id, e["time"])}
        if len(set(starts)) < len(starts) or not set(starts) <= places | lost:
            yield f"started as {starts}, but the queue knows of {sorted(places)}"
        for attempt, following in pairwise(stored):
            cause = next((fault for fault in self.faults if self._explains(fault, job_id, attempt, following)), None)
            if cause and attempt.failure == "node_lost":
                self.reruns[cause.kind] += 1
            elif attempt.reason.startswith("requeued") and any(job_id in fault.requeued for fault in self.faults):
                self.reruns[REQUEUE] += 1
            elif self._gave_way_by_rule(job_id, attempt):
                self.reruns[PREEMPT] += 1
            elif not self._ran_again_for_its_script(job_id, attempt):
                yield f"ran again after attempt {attempt.number} ({attempt.reason}), which no fault explains"

    def _ran_again_for_its_script(self, job_id: int, attempt: Attempt) -> bool:
        """Return whether a script's round had seen the wrong files, or had run out of memory as it was told to."""
        if not self.orders[job_id].uses_files:
            return False
        was_told_to = attempt.failure == "oom" and attempt.number == 1
        was_undone = any(undo["why"] and undo["attempt"] == attempt.number for undo in self.jobs[job_id].undone or ())
        # A Redis that has lost an undo hears of the next attempt, but not of why there is one.
        why_was_lost = self._may_be_lost(job_id, attempt.started_at)
        return was_told_to or was_undone or why_was_lost or attempt.reason.startswith("stopped to run again")

    def _may_be_lost(self, job_id: int, started_at: float) -> bool:
        """Return whether Redis lost its last writes between a start of the job and its end."""
        job = self.jobs.get(job_id)
        rollbacks = (fault.began_at for fault in self.faults if fault.kind == ROLL_BACK)
        return bool(job) and any(started_at < at < (job.finished_at or math.inf) for at in rollbacks)

    def _gave_way_by_rule(self, job_id: int, attempt: Attempt) -> bool:
        """Return whether a resumable job was stopped for an urgent one.

        A worker that was killed just then may not know for which job.
        """
        found = re.match(r"gave way to (?:job (\d+)|another job)", attempt.reason)
        urgent = [str(other) for other, order in self.orders.items() if order.urgent]
        return bool(found and self.orders[job_id].resumable and urgent and found[1] in (None, *urgent))

    def _explains(self, fault: Fault, job_id: int, attempt: Attempt, following: Attempt) -> bool:
        if attempt.reason.endswith("was away when the job started"):  # and its rank's room had gone when it returned
            is_near = fault.began_at < following.started_at and attempt.started_at < fault.mended_at + RETURNS_WITHIN_S
            return is_near and fault.part.startswith(("node", "link", "redis"))
        if fault.kind == BOTH_SUPERVISORS:
            return fault.run == (job_id, attempt.number)
        if fault.kind not in (SHUT_DOWN, POWER_OFF, FORGET) or all(fault.node != p.node for p in attempt.placements):
            return False
        ends = [e["time"] for e in self._own[job_id, "end"] if (_number(e), e["node"]) == (attempt.number, fault.node)]
        # A node that returns must report what had ended. One that is forgotten gets no chance to.
        saved = fault.kind != FORGET and any(at < fault.began_at - SAVED_WITHIN_S for at in ends)
        # A node that was ready before its power went has a rank in an attempt that starts while it is down.
        began = any((_number(e), e["node"]) == (attempt.number, fault.node) for e in self._own[job_id, "start"])
        back_at = fault.mended_at + RETURNS_WITHIN_S * (len(attempt.placements) > 1 and not began)
        return attempt.started_at < back_at and fault.began_at < following.started_at and not saved


def _number(event: Event) -> int:
    return int(event["env"]["GPUQUEUE_ATTEMPT"])
