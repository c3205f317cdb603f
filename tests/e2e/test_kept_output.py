"""The output that a job redirects, over its attempts."""

import pytest

pytestmark = pytest.mark.slow
FAILS_ONCE = """import os, sys
print('attempt', os.environ['GPUQUEUE_ATTEMPT'])
sys.exit(os.environ['GPUQUEUE_ATTEMPT'] == '1')
"""


def test_logs_hold_all_attempts_and_nothing_from_before_them(lab):
    lab.add("a")
    (lab.work / "fit.py").write_text(FAILS_ONCE)
    for name in ("fit.log", "score.log"):
        (lab.work / name).write_text("last week\n")
    script = "python fit.py > fit.log && python fit.py > score.log"
    lab.run("wait", *lab.submit(script, "--mem=1G", "--retries=1", "--no-watch"))
    assert (lab.work / "fit.log").read_text() == "attempt 1\nattempt 2\n"
    assert (lab.work / "score.log").read_text() == "attempt 2\n"


def test_a_script_that_runs_whole_keeps_its_logs(lab):
    lab.add("a")
    (lab.work / "fit.py").write_text(FAILS_ONCE)
    (lab.work / "run.sh").write_text("python fit.py > fit.log\n")
    lab.run("wait", *lab.submit("bash run.sh", "--lines", "--mem=1G", "--retries=1"))
    assert (lab.work / "fit.log").read_text() == "attempt 1\nattempt 2\n"
