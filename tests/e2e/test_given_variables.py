"""The variables that real jobs are given, and those that they pass on."""

import json

import pytest

from tests.slurm import Slurm

SHOW = """python -c 'import json, os; print(json.dumps(dict(os.environ)))'"""
SUBMITS = {
    "a command": f"gpuqueue submit -- {SHOW}",
    "a script": "gpuqueue submit -f inner.sh",
    "Python": """python -c 'import gpuqueue; gpuqueue.Client().submit(["bash", "inner.sh"])'""",
}


@pytest.mark.parametrize("way", SUBMITS)
def test_a_job_from_a_slurm_task_has_only_the_variables_of_the_user(lab, way):
    lab.add("a", "24G,24G,24G", "--cpus", 8)
    slurm = Slurm(lab)
    slurm.write("inner.sh", f"set -e\n{SHOW}\n")
    script = f"export GPUQUEUE_URL='{lab.url}' MKL_NUM_THREADS=3\nsrun {SUBMITS[way]}"
    outer = slurm.sbatch(script, "-n 1 -c 2 -a 5 -G 2 -t 5")
    assert slurm.ended(outer) == "COMPLETED|0:0"
    (job,) = lab.client.wait(outer + 1, timeout=60)
    env = json.loads(lab.client.logs(job))
    assert not [name for name in env if name.startswith(("SLURM", "GPUQUEUE_DEADLINE", "OMP_", "MASTER_ADDR"))]
    assert (job.gpus, env["MKL_NUM_THREADS"], env["LD_PRELOAD"].count("libgpuqueue")) == (1, "3", 1)


def test_nccl_is_told_the_interface_unless_the_user_has_chosen_one(lab):
    for node in "ab":
        lab.add(node)
    (lab.work / "nccl.conf").write_text("NCCL_SOCKET_IFNAME=ib1\n")
    said = []
    for env in ({}, {"NCCL_SOCKET_IFNAME": "ib0"}, {"NCCL_CONF_FILE": "nccl.conf"}):
        job = lab.client.submit(["sh", "-c", "echo $NCCL_SOCKET_IFNAME"], nodes=2, env=lab.env | env)
        lab.client.wait(job, timeout=60)
        said.append(lab.client.logs(job, rank=1))
    assert said == ["=lo\n", "ib0\n", "\n"]
