from dataclasses import replace

import pytest

from benchmarks.chaos import aimed, storm
from benchmarks.chaos.audit import Audit
from benchmarks.chaos.cluster import Assignment
from benchmarks.chaos.faults import BOTH_SUPERVISORS, KINDS, POWER_OFF, Fault
from gpuqueue.model.jobs import Attempt, Job, Placement


@pytest.mark.slow
def test_a_short_storm_with_every_kind_of_fault_loses_and_repeats_nothing(bare_lab):
    audit = storm.run(bare_lab, seed=1, jobs=40, faults=len(KINDS), outages_s=(0.1, 0.5, 1))
    assert audit.violations == []
    assert {fault.kind for fault in audit.faults} == set(KINDS) and len(audit.orders) >= 40


@pytest.mark.slow
def test_faults_aimed_at_each_phase_of_a_wide_job_lose_and_repeat_nothing(bare_lab):
    aims = [(POWER_OFF, aimed.GATHERS), (BOTH_SUPERVISORS, aimed.RUNS), ("kill Redis", aimed.ENDS)]
    audit = aimed.run(bare_lab, seed=1, aims=aims, outages_s=(0.1,))
    assert audit.violations == [] and audit.reruns[BOTH_SUPERVISORS] == 1


def record(event, attempt, time, overlap="", promised_mib=3000):
    env = {"GPUQUEUE_JOB_ID": 1, "GPUQUEUE_ATTEMPT": attempt, "EXP_OVERLAP": overlap, "EXP_PROMISED_MIB": promised_mib}
    return {"event": event, "time": time, "node": "c", "gpus": [0], "env": env}


FIRST, SECOND, END = record("start", 1, 10), record("start", 2, 30), record("end", 2, 40)
DONE = Job(1, 1, "", "", "", "", "succeeded", exit_code=0, attempts=2)
PLACE = (Placement("c", ""),)
SOUND = {
    "orders": {1: Assignment(0, ())},
    "faults": [Fault(POWER_OFF, "c", 0, began_at=20, mended_at=21)],
    "events": [FIRST, SECOND, END],
    "jobs": {1: DONE},
    "attempts": {1: [Attempt(1, PLACE, 10, failure="node_lost"), Attempt(2, PLACE, 30)]},
}


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({"jobs": {}}, "was lost"),
        ({"jobs": {1: replace(DONE, exit_code=3)}}, "exit code 3"),
        ({"jobs": {1: replace(DONE, nodes=2)}}, "not all its ranks"),
        ({"events": [FIRST, SECOND]}, "never got to its end"),
        ({"events": [FIRST, record("start", 2, 30, overlap="yes"), END]}, "overlapped"),
        ({"events": [FIRST, record("start", 2, 30, promised_mib=17000), END]}, "17000 MiB"),
        ({"events": [FIRST, FIRST, SECOND, END]}, "the queue knows of"),
        ({"events": [FIRST, record("end", 1, 12), SECOND, END]}, "no fault explains"),
        ({"faults": [Fault(POWER_OFF, "b", 0, began_at=20, mended_at=21)]}, "no fault explains"),
        ({"faults": [Fault("kill a worker", "c", 0, began_at=20, mended_at=21)]}, "no fault explains"),
        ({"attempts": {1: [Attempt(1, PLACE, 10, reason="requeued"), Attempt(2, PLACE, 30)]}}, "no fault explains"),
        ({"attempts": {1: [Attempt(1, PLACE, 10, reason="gave way to job 2"), Attempt(2, PLACE, 30)]}}, "no fault"),
        ({"orders": {1: Assignment(0, (2,))}}, "started before job 2"),
    ],
)
def test_the_audit_sees_each_broken_promise(change, verdict):
    assert Audit(**SOUND).violations == []
    (violation,) = Audit(**SOUND | change).violations
    assert verdict in violation
