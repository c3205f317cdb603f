"""The sweep in examples/pytorch."""

import csv
import shutil
from pathlib import Path

import pytest

from tests.lab import until

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "pytorch"
SWEEP = "examples/pytorch/sweep.sh"


def copy_example(folder):
    shutil.copytree(EXAMPLE, folder / "examples" / "pytorch")
    return folder


def test_trainings_start_at_once_each_evaluation_follows_its_own_and_collecting_comes_last(bare_lab):
    copy_example(bare_lab.work)
    above = []  # for each job, all that it waits for, directly or not
    for job in bare_lab.json("run", "-f", SWEEP, "--dry-run")["jobs"]:
        above.append({earlier for number in job["after"] for earlier in (number, *above[number - 1])})
    assert above == [set(), {1}, set(), {3}, set(), {5}, {1, 2, 3, 4, 5, 6}]


@pytest.mark.frameworks
@pytest.mark.timeout(400)
def test_the_sweep_gives_the_same_files_as_under_bash_though_its_code_is_broken_after_the_submit(bare_lab):
    lab, on_cpu = bare_lab, {"CUDA_VISIBLE_DEVICES": ""}
    queued, by_bash = copy_example(lab.work), copy_example(lab.root / "bash")
    bash = lab.spawn("bash", "bash", SWEEP, cwd=by_bash, env=on_cpu)
    run = lab.start("run", "-f", SWEEP, "--simulate", "24G")
    until(lambda: "Queued 7 jobs" in lab.log("login"), 60)
    for path in (queued / "examples/pytorch").glob("*.py"):
        path.write_text("raise SystemExit('broken')")
    assert run.wait() == 0 and "7 succeeded" in lab.log("login")
    assert bash.wait() == 0, lab.log("bash")

    def output(folder):
        return {path.relative_to(folder): path.read_bytes() for path in folder.glob("sweep-output/**/*.*")}

    assert output(queued) == output(by_bash) and len(output(queued)) == 7
    ranking = list(csv.DictReader((queued / "sweep-output/results.csv").read_text().splitlines()))
    assert len(ranking) == 3 and float(ranking[0]["accuracy"]) > 0.8  # guessing gets one in eight
