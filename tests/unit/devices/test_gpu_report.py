"""The checks for a real card, run on the fake driver so that they are known not to crash."""

import os
import subprocess
import sys
from pathlib import Path

from tests.fake_nvml import cuda_environment, set_faults

ROOT = Path(__file__).resolve().parents[3]


def report(env, *arguments):
    argv = [sys.executable, "-m", "tests.gpu", *arguments]
    return subprocess.run(argv, cwd=ROOT, env=os.environ | env, capture_output=True, text=True)


def test_every_check_runs_and_holds_on_the_fake_driver(tmp_path):
    done = report(cuda_environment(tmp_path, [24564, 81559], [(1, 9984), (1, 9984)]))
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr
    assert "for itself: 450 MiB" in done.stdout and "driver 570.86.15" in done.stdout


def test_a_broken_assumption_is_reported_and_the_other_checks_go_on(tmp_path):
    env = cuda_environment(tmp_path, [24564])
    set_faults(tmp_path, "host-pids")
    done = report(env)
    assert done.returncode == 1 and "FAILED  a process is listed" in done.stdout and "\n1 of " in done.stdout


def test_a_gpu_that_is_not_idle_is_left_alone(tmp_path):
    env = cuda_environment(tmp_path, [24564])
    set_faults(tmp_path, "prohibited")
    done = report(env, "0")
    assert done.returncode == 1 and "GPU 0 is not idle" in done.stderr
