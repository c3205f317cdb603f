"""A job across nodes whose scripts start a real torchrun that meets no other node."""

import pytest

pytestmark = pytest.mark.frameworks

ALONE = "python -m torch.distributed.run --standalone --nnodes 1 --no-python touch trained$GPUQUEUE_NODE_RANK"


def run_on_two_nodes(lab, line):
    for node in "ab":
        lab.start_worker(node)
    (lab.work / "inner.sh").write_text(f"{line}\necho done\n")
    (lab.work / "outer.sh").write_text("bash inner.sh\n")
    (job,) = lab.client.wait(lab.client.submit(["bash", "outer.sh"], nodes=2), timeout=170)
    return job


def test_the_job_fails_though_its_script_ignores_the_error(lab):
    job = run_on_two_nodes(lab, ALONE)
    assert job.state == "failed" and "torchrun ran on one node alone" in job.reason
    assert not (lab.work / "trained1").exists()


def test_the_first_node_may_run_alone(lab):
    job = run_on_two_nodes(lab, f"[ $GPUQUEUE_NODE_RANK = 1 ] || {ALONE}")
    assert job.state == "succeeded" and (lab.work / "trained0").exists()
