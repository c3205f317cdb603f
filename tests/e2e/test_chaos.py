from dataclasses import replace

import pytest

from benchmarks.chaos import aimed, aimed_at_undo, file_audit, storm
from benchmarks.chaos.audit import Audit
from benchmarks.chaos.cluster import Assignment
from benchmarks.chaos.faults import BOTH_SUPERVISORS, FORGET, KINDS, POWER_OFF, ROLL_BACK, Fault
from benchmarks.chaos.file_audit import FileAudit
from benchmarks.chaos.projects import SWEEP, UNDONE, Project
from gpuqueue.model.jobs import Attempt, Job, Placement


@pytest.mark.slow
def test_a_short_storm_with_every_kind_of_fault_loses_and_repeats_nothing(bare_lab):
    audit = storm.run(bare_lab, seed=1, jobs=40, faults=len(KINDS), outages_s=(0.1, 0.5, 1))
    assert audit.violations == []
    assert {fault.kind for fault in audit.faults} == set(KINDS) and len(audit.orders) >= 40
    assert audit.file_counts[file_audit.SUBMITTED]


@pytest.mark.slow
def test_faults_aimed_at_each_phase_of_a_wide_job_lose_and_repeat_nothing(bare_lab):
    aims = [(POWER_OFF, aimed.GATHERS), (BOTH_SUPERVISORS, aimed.RUNS), ("kill Redis", aimed.ENDS)]
    audit = aimed.run(bare_lab, seed=1, aims=aims, outages_s=(0.1,))
    assert audit.violations == [] and audit.reruns[BOTH_SUPERVISORS] == 1


@pytest.mark.slow
def test_faults_aimed_at_each_moment_of_an_undo_leave_no_wrong_file(bare_lab):
    aims = [
        (POWER_OFF, aimed_at_undo.RUNS),
        (FORGET, aimed_at_undo.AWAITS),
        ("kill a worker", aimed_at_undo.UNDER_WAY),
        (ROLL_BACK, aimed_at_undo.DONE),
    ]
    audit = aimed_at_undo.run(bare_lab, seed=1, aims=aims, outages_s=(0.1,))
    assert audit.violations == []
    assert audit.file_counts[file_audit.UNDONE_ATTEMPTS] and audit.file_counts[file_audit.AS_BASH]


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


ROW, RECEIPT = "1,digits\n", "receipts/1.1.txt"
SET_ASIDE = f"{UNDONE}/1.1"


class Sweep:
    """A sweep of one round, whose first attempt was lost with its node and undone. Its audit finds nothing."""

    def __init__(self, folder):
        self.project = Project(folder, SWEEP, [0], batch=1, ids=[1])
        self.project.fill(folder)
        files = self.project.results_of_bash() | {f"{SET_ASIDE}/table.csv": ROW, f"{SET_ASIDE}/{RECEIPT}": "began"}
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        self.undo = {"attempt": 1, "why": "", "places": [folder / SET_ASIDE], "files": [], "count": 2}
        self.job, self.attempts, self.faults = replace(DONE, undone=[self.undo]), SOUND["attempts"], []
        self.journal = [
            {"job": 1, "attempt": 1, "time": 15, "path": RECEIPT, "row": None},
            {"job": 1, "attempt": 1, "time": 15, "path": "table.csv", "row": ROW},
            {"job": 1, "attempt": 2, "time": 35, "path": "table.csv", "row": ROW},
        ]

    def audit(self):
        return FileAudit([self.project], self.faults, self.journal, {1: self.job}, self.attempts)


@pytest.fixture
def sweep(tmp_path):
    sweep = Sweep(tmp_path)
    assert sweep.audit().violations == []
    return sweep


@pytest.mark.parametrize(("name", "text"), [("table.csv", 2 * ROW), ("model1.bin", "half"), ("stray.bin", "")])
def test_the_audit_sees_a_file_that_is_not_as_under_bash(sweep, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    (violation,) = sweep.audit().violations
    assert f"{name} is {text!r}, but under bash" in violation


@pytest.mark.parametrize("name", [RECEIPT, "table.csv"])
def test_the_audit_sees_that_a_set_aside_file_is_lost(sweep, tmp_path, name):
    (tmp_path / SET_ASIDE / name).unlink()
    (violation,) = sweep.audit().violations
    assert name in violation and "lost" in violation


def test_the_audit_sees_that_a_file_is_not_where_show_says(sweep):
    sweep.undo["files"] = ["model1.bin"]
    (violation,) = sweep.audit().violations
    assert "model1.bin of attempt 1.1 is not where" in violation


@pytest.mark.parametrize(("failure", "reason"), [("order", "it used {}"), ("oom", "no memory (not restarted: {})")])
def test_the_audit_wants_a_job_without_a_clean_start_to_name_a_file(sweep, failure, reason):
    sweep.job = replace(sweep.job, state="failed", failure=failure, reason=reason.format("table.csv"))
    assert sweep.audit().violations == []
    sweep.job = replace(sweep.job, reason=reason.format("something"))
    (violation,) = sweep.audit().violations
    assert "names no file" in violation


def test_the_audit_sees_a_needless_rerun_of_a_sweep(sweep):
    sweep.undo["why"], sweep.attempts = "it used digits.npz", {1: [Attempt(1, PLACE, 10), Attempt(2, PLACE, 30)]}
    (violation,) = sweep.audit().violations
    assert "of a sweep ran again" in violation


@pytest.mark.parametrize(("heard_at", "excused"), [(14, 1), (19, 0)])
def test_the_audit_excuses_only_writes_that_a_forgotten_node_never_reported(sweep, tmp_path, heard_at, excused):
    (tmp_path / "table.csv").write_text(2 * ROW)
    sweep.faults = [Fault(FORGET, "c", 0, began_at=20, mended_at=25, heard_at=heard_at)]
    audit = sweep.audit()
    assert (audit.counts[file_audit.UNHEARD], len(audit.violations)) == (excused, 1 - excused)
