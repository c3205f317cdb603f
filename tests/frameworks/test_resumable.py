"""The recipes of docs/long-runs.md, each stopped twice in the middle of its work."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.lab import until

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(600)]

RECIPES = Path(__file__).parents[2] / "examples" / "resumable"
START_S = 180  # importing a framework is slow on a busy machine
# It runs a recipe as it is, but holds the first two attempts at their third line of progress until they are warned.
# So each stop comes in mid-run, however fast the machine is.
PACED = """import builtins, os, runpy, sys, time
lines, plain_print = [], print
def paced_print(*words, **options):
    plain_print(*words, **options)
    caller = sys._getframe(1).f_globals
    lines.extend(words[:1] if "warned" in caller else ())
    if len(lines) == 3 and "warned" in caller and int(os.environ["GPUQUEUE_ATTEMPT"]) < 3:
        open("held-" + os.environ["GPUQUEUE_ATTEMPT"], "w").close()
        while not caller["warned"]:
            time.sleep(0.02)
builtins.print = paced_print
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""
COMPARE = """import sys, torch
one, other = map(torch.load, sys.argv[1:])
assert one and one.keys() == other.keys() and all(torch.equal(one[name], other[name]) for name in one)
"""
needs_trainer = pytest.mark.skipif(
    not (find_spec("transformers") and find_spec("accelerate")), reason="needs transformers and accelerate"
)


@pytest.mark.parametrize("recipe", ["plain", "with_lightning", pytest.param("with_trainer", marks=needs_trainer)])
def test_a_run_that_is_stopped_twice_ends_with_the_weights_of_one_that_never_was(lab, recipe):
    lab.add("a")
    lab.run("limit", "--preempt-after", 0)
    (lab.work / "paced.py").write_text(PACED)
    (whole := lab.root / "whole").mkdir()
    words, env = [RECIPES / f"{recipe}.py", "12"], lab.env | {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    never_stopped = lab.client.submit(["python", *words], cwd=whole, env=env, gpus=0)
    job = lab.client.submit(["python", "paced.py", *words], env=env, exclusive=True, resumable=True, signal="USR1@5m")

    def wait_until_held(attempt):
        until(lambda: (lab.work / f"held-{attempt}").exists() or lab.client.job(job).finished_at, START_S)
        assert lab.client.job(job).state == "running", lab.client.logs(job)

    wait_until_held(1)
    lab.client.requeue(job)
    wait_until_held(2)
    urgent = lab.client.submit(["true"], mem="1G", priority=1)
    ended = lab.client.wait([never_stopped.id, job.id], timeout=START_S)
    assert [one.state for one in ended] == ["succeeded"] * 2, lab.client.logs(job)

    first, second, _ = lab.client.attempts(job)
    assert first.reason.startswith("requeued") and second.reason.startswith(f"gave way to job {urgent.id}")
    logs = [lab.client.logs(job, attempt=number) for number in (1, 2, 3)]
    progress = re.compile(r"^step \d+: .*", re.MULTILINE)
    assert progress.findall("".join(logs)) == progress.findall(lab.client.logs(never_stopped)), "no step is done twice"
    subprocess.run([sys.executable, "-c", COMPARE, whole / "weights.pt", lab.work / "weights.pt"], check=True)
