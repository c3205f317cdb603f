"""A driver on which CUDA does not start, and a broken card under jobs that may not restart."""

import subprocess

import pytest

from tests.e2e.test_memory import seeds
from tests.fake_nvml import environment, set_faults
from tests.lab import until

# It answers with the number in the file that CUDA_STATUS names.
LIBCUDA = """
#include <stdio.h>
#include <stdlib.h>
int cuInit(unsigned flags) {
    int status = 0;
    return fscanf(fopen(getenv("CUDA_STATUS"), "r"), "%d", &status), status;
}
"""
NOT_READY = "RuntimeError: Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized"
PROGRAM = f"grep -qx 0 ../status || {{ echo '{NOT_READY}'; exit 1; }}"


def set_status(lab, code):
    (lab.root / "draft").write_text(f"{code}\n")
    (lab.root / "draft").replace(lab.root / "status")


def add_with_cuda(lab, name="a"):
    env = environment(lab.root / f"{name}-gpus", [24564])
    build = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-o", lab.root / "libcuda.so.1", "-"]
    subprocess.run(build, input=LIBCUDA, text=True, check=True)
    # Preloaded, since on a machine with a driver the check would also find the real one.
    env |= {"LD_PRELOAD": lab.root / "libcuda.so.1", "CUDA_STATUS": lab.root / "status"}
    lab.start("worker", "--name", name, node=name, env=env)
    until(lambda: lab.node(name))


def submit(lab, program, count, *flags):
    (lab.work / "fit").write_text(program)
    return lab.submit("bash fit\n" * count, "--lines", "--mem", "20G", *flags)


def outcomes(lab, ids):
    return [(job.state, job.attempts) for job in lab.client.wait(ids, timeout=60)]


def test_a_worker_that_starts_before_the_driver_is_ready_spends_no_job_on_it(lab):
    set_status(lab, 802)
    ids = submit(lab, PROGRAM, 2, "--restart", "never")
    add_with_cuda(lab)
    assert "a cannot start CUDA" in lab.client.job(ids[0]).reason
    assert "CUDA error 802" in lab.run("ls").stdout and "nvidia-fabricmanager" in lab.run("doctor", code=1).stdout
    set_status(lab, 0)
    assert outcomes(lab, ids) == [("succeeded", 1)] * 2


@pytest.mark.parametrize(("restart", "first"), [("auto", ("succeeded", 2)), ("never", ("failed", 1))])
def test_a_driver_that_goes_down_costs_one_attempt(lab, restart, first):
    set_status(lab, 0)
    add_with_cuda(lab)
    set_status(lab, 802)
    ids = submit(lab, PROGRAM, 3, "--restart", restart)
    until(lambda: "cannot start CUDA" in (lab.node("a")["reason"] or "") and lab.client.attempts(ids[0]))
    set_status(lab, 0)
    lab.run("resume", "a")
    assert outcomes(lab, ids) == [first, ("succeeded", 1), ("succeeded", 1)]


def test_a_program_with_a_wrong_library_fails_and_leaves_the_node_open(lab):
    set_status(lab, 0)
    add_with_cuda(lab)
    ids = submit(lab, "echo 'Error 803: system has unsupported display driver / cuda driver combination'; exit 1", 3)
    assert outcomes(lab, ids) == [("failed", 2), ("failed", 1), ("failed", 1)]
    assert "compat library" in lab.client.job(ids[0]).reason and lab.node("a")["state"] == "up"


def test_a_job_across_nodes_waits_for_the_one_whose_driver_is_down(lab):
    set_status(lab, 802)
    lab.add("a")
    lab.add("b")
    (job,) = submit(lab, f"[ $GPUQUEUE_NODE_NAME = a ] || {PROGRAM}", 1, "--nodes", 2)
    until(lambda: "b pauses batch 1" in lab.client.job(job).reason)
    set_status(lab, 0)
    lab.run("resume", "b")
    assert lab.client.wait(job, timeout=60)[0].state == "succeeded"


def test_a_broken_card_fails_three_jobs_that_may_not_restart_and_is_closed(lab):
    lab.add("a", "24G,24G")
    set_faults(lab.state("a") / "workers/a/gpus", "broken:0")
    ids = lab.submit(seeds(6, "--until go"), "--mem", "20G", "--restart", "never")
    until(lambda: "in an hour" in (lab.node("a")["gpus"][0]["reason"] or ""))
    (lab.work / "go").touch()
    assert sorted(outcomes(lab, ids)) == [("failed", 1)] * 3 + [("succeeded", 1)] * 3
    lab.run("resume", "a")
    until(lambda: lab.node("a")["gpus"][0]["state"] == "ok")


def test_a_program_with_a_bug_leaves_the_only_card_to_another(lab):
    lab.add("a", "24G")
    (lab.work / "fit").write_text("echo 'RuntimeError: CUDA error: unspecified launch failure'; exit 1")
    ids = [job for _ in range(6) for job in lab.submit("bash fit", "--lines", "--mem", "20G")]
    until(lambda: "it takes other jobs" in lab.client.job(ids[-1]).reason)
    ids += lab.submit(seeds(1, "--until go"), "--mem", "20G")
    lab.started()
    until(lambda: lab.node("a")["gpus"][0]["state"] == "ok")
    (lab.work / "go").touch()
    assert outcomes(lab, ids) == [("failed", 1)] * 6 + [("succeeded", 1)]
