"""The verdict on a run, from what the jobs wrote themselves, set beside the faults and what the queue says."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from benchmarks.chaos.cluster import NODES, Order
from benchmarks.chaos.faults import BOTH_SUPERVISORS, FORGET, POWER_OFF, Fault
from gpuqueue.model import Attempt, Job

SAVED_WITHIN_S = 1  # a job that wrote its last record this long before a power cut has had its outcome saved

Event = dict[str, Any]


@dataclass
class Audit:
    orders: Mapping[int, Order]
    faults: Sequence[Fault]
    events: Sequence[Event]
    jobs: Mapping[int, Job]
    attempts: Mapping[int, Sequence[Attempt]]
    reruns: Counter[str] = field(default_factory=Counter)  # by the fault that explains them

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
        elif (job.state, job.exit_code) != ("failed" if wanted else "succeeded", wanted):
            yield f"is {job.state} with exit code {job.exit_code}, not {wanted} ({job.reason})"
        elif job.attempts not in map(_number, self._own[job_id, "end"]):
            yield "is said to have ended, but its last attempt never got to its end"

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
        places = {attempt.number: attempt.placements[0].node for attempt in stored}
        starts = [(_number(start), start["node"]) for start in self._own[job_id, "start"]]
        if len(set(starts)) < len(starts) or not set(starts) <= places.items():
            yield f"started as {starts}, but the queue knows of {list(places.items())}"
        for attempt, following in pairwise(stored):
            cause = next((fault for fault in self.faults if self._explains(fault, job_id, attempt, following)), None)
            if cause and attempt.failure == "node_lost":
                self.reruns[cause.kind] += 1
            else:
                yield f"ran again after attempt {attempt.number} ({attempt.reason}), which no fault explains"

    def _explains(self, fault: Fault, job_id: int, attempt: Attempt, following: Attempt) -> bool:
        if fault.kind == BOTH_SUPERVISORS:
            return fault.run == (job_id, attempt.number)
        if fault.kind not in (POWER_OFF, FORGET) or fault.node != attempt.placements[0].node:
            return False
        ends = [end["time"] for end in self._own[job_id, "end"] if _number(end) == attempt.number]
        # A node that returns must report what had ended. One that is forgotten gets no chance to.
        saved = fault.kind == POWER_OFF and any(at < fault.began_at - SAVED_WITHIN_S for at in ends)
        return attempt.started_at < fault.mended_at and fault.began_at < following.started_at and not saved


def _number(event: Event) -> int:
    return int(event["env"]["GPUQUEUE_ATTEMPT"])
