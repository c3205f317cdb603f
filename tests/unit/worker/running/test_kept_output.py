"""What is left in the files that a command redirects to, after several attempts or ranks."""

import os
import subprocess
import time

import pytest

from gpuqueue.attempts.redirections import error_files
from gpuqueue.model.jobs import Spec
from gpuqueue.worker.running.kept_output import OutputKeeper
from gpuqueue.worker.running.pipelines import forgiving_sigpipe

PROGRAM = '#!/bin/sh\necho "out $RUN"\necho "err $RUN" >&2\n'


class Job:
    """Runs commands as a worker would. Each program prints which run it is, to both of its outputs."""

    def __init__(self, folder):
        self.folder, self.first_start = folder, time.time()
        for name in ("train", "main", "score"):
            (folder / name).write_text(PROGRAM)
            (folder / name).chmod(0o755)

    def run(self, command, attempt=1, rank=0, **options):
        spec = Spec(command, "", **options or {"resumable": True})
        code = forgiving_sigpipe(OutputKeeper(spec, command, attempt, rank, self.first_start).rewritten(command))
        env = {"PATH": os.environ["PATH"], "RUN": f"{attempt}.{rank}", "RANK": str(rank)}
        subprocess.run(["bash", "-euo", "pipefail", "-c", code], cwd=self.folder, env=env, check=True)

    def run_twice(self, command, **options):
        for attempt in (1, 2):
            self.run(command, attempt, **options)

    def leave_from_last_week(self, name):
        (self.folder / name).write_text("last week\n")
        os.utime(self.folder / name, (0, self.first_start - 7 * 86400))

    def runs_in(self, name):
        return list(dict.fromkeys(line.split()[-1] for line in (self.folder / name).read_text().splitlines()))


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


LOGS = [
    "./main > f",
    "./main >|f",
    "./main 2> f && ./score",
    "./main &> f && ./score",
    "./main >& f",
    "./main > f 2>&1; ./score",
    "./train > f && ./score",
    "./main | tee f",
    "./main |& stdbuf -oL tee -i g f > /dev/null",
    "./main | grep out > f",
    "{ ./main; ./score; } > f",
    "exec > f; ./main",
    "{ ./main; } > >(tee f); wait $!",
    "name=f; ./main > $name",
    'run() { "$@" > f 2>&1; }\nrun ./main',
    "bash -c './main > f'",
    """sh -c "env A=1 sh -c './main | tee f'" """,
]


@pytest.mark.parametrize("command", LOGS)
def test_the_first_attempt_empties_a_log_and_the_next_appends(job, command):
    job.leave_from_last_week("f")
    job.run_twice(command)
    assert job.runs_in("f") == ["1.0", "2.0"]


@pytest.mark.parametrize("command", LOGS)
def test_each_rank_has_a_log_of_its_own(job, command):
    for rank in (0, 1):
        job.run(command, rank=rank, resumable=False)
    assert (job.runs_in("f"), job.runs_in("f.rank1")) == (["1.0"], ["1.1"])


@pytest.mark.parametrize("options", [{"retries": 1}, {"restart": "always"}, {"signal": "USR1@60"}])
def test_every_job_that_may_go_on_from_a_checkpoint_appends(job, options):
    job.run_twice("./main > f", **options)
    assert job.runs_in("f") == ["1.0", "2.0"]


def test_a_job_that_starts_afresh_empties_its_log(job):
    job.run_twice("./main > train.log", resumable=False)
    assert job.runs_in("train.log") == ["2.0"]


def test_a_log_that_only_a_later_attempt_reaches_is_emptied(job):
    job.leave_from_last_week("score.log")
    job.run("./score > score.log", attempt=2)
    assert job.runs_in("score.log") == ["2.0"]


def test_a_heading_does_not_empty_the_log_under_it(job):
    for attempt in (1, 2):
        job.run("echo begins $RUN > a.log; ./main >> a.log; tail -1 a.log > last", attempt, rank=1)
    assert (job.folder / "a.log.rank1").read_text() == "begins 1.1\nout 1.1\nbegins 2.1\nout 2.1\n"
    assert job.runs_in("last") == ["2.1"]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("echo $RUN > lr.txt; ./train", "lr.txt"),
        ("./main > config.json", "config.json"),
        ("./main | tee a.log config.yaml", "config.yaml"),
        ("./main > features.out; ./train --from=features.out", "features.out"),
        ("./train > best 2>&1; ./score $(cat best)", "best"),
        ("cat > list <<END\nrun $RUN\nEND\n./train", "list"),
    ],
)
def test_a_file_that_is_written_whole_is_neither_doubled_nor_renamed(job, command, name):
    job.run(command)
    job.run(command, attempt=2, rank=1)
    assert job.runs_in(name) == ["2.1"] and not list(job.folder.glob(f"{name}.*"))


@pytest.mark.parametrize(
    ("command", "name"),
    [("./main > list; ./train", "list"), ("sh -c './main > list'; ./train", "list"), ("./main > a.csv", "a.csv")],
)
def test_output_that_may_not_be_doubled_is_kept_beside_the_new(job, command, name):
    job.run_twice(command, retries=1)
    assert (job.runs_in(f"{name}.attempt1"), job.runs_in(name)) == (["1.0"], ["2.0"])


def test_a_resumable_job_adds_rows_to_its_table(job):
    job.run_twice("./main > a.csv")
    assert job.runs_in("a.csv") == ["1.0", "2.0"]


def test_a_name_that_holds_the_rank_is_left_as_it_is(job):
    job.run("./main > $RANK.log", rank=1)
    assert job.runs_in("1.log") == ["1.1"]


def test_devices_and_descriptors_are_left_alone(job):
    job.run("log=/dev/null; ./main > $log 2>&1; ./main >&2; ./main | tee /dev/stderr >&-  || true", attempt=2, rank=1)
    assert {path.name for path in job.folder.iterdir()} == {"train", "main", "score"}


def test_a_failure_is_looked_for_in_what_this_rank_and_attempt_wrote():
    command = "python a.py > a.log 2>&1"
    keeper = OutputKeeper(Spec(command, "", resumable=True), command, attempt=2, rank=1, first_start=0)
    keeper.rewritten(command)
    assert error_files(command, {}, keeper.logs, keeper.appends) == [("a.log.rank1", True)]
