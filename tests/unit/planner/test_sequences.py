"""Which jobs are checked against each other's use of files."""

import pytest

from gpuqueue.planner import plan_script

LOOP = "for n in 1 2; do python fit.py --n $n; done\n"


@pytest.mark.parametrize(
    "script, given, expected",
    [
        (LOOP + "python sum.py", {}, [1, 1, 1]),
        ("python fit.py", {}, [0]),
        (LOOP.replace("; done", " & done"), {}, [0, 0]),
        ("for s in a b; do ( for n in 1 2; do python fit.py $s $n; done ) & done", {}, [1, 1, 2, 2]),
        (LOOP, {"options": {"parallel": True}}, [0, 0]),
        (LOOP, {"sequential": True}, [0, 0]),
        ("python fit.py 1\npython fit.py 2", {"lines": True}, [0, 0]),
        ("python fit.py {lr}", {"sweep": {"lr": ["1", "2"]}}, [0, 0]),
        ("python fit.py {lr} 1\npython fit.py {lr} 2", {"sweep": {"lr": ["1", "2"]}}, [1, 2, 1, 2]),
        ("#SBATCH --array=0-1\npython fit.py $SLURM_ARRAY_TASK_ID", {}, [0, 0]),
    ],
)
def test_only_jobs_that_bash_runs_one_after_another_share_a_sequence(tmp_path, script, given, expected):
    plan = plan_script(
        script.encode(), source="jobs.sh", args=[], cwd=str(tmp_path), env={"PATH": "/usr/bin:/bin"}, **given
    )
    assert [step.sequence for step in plan.steps] == expected
