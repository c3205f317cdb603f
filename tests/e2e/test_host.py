"""Cores and host memory."""

import pytest

from tests.lab import until
from tests.mounts import CAN_MOUNT, NEEDS

HELD = "sh -c 'echo threads=$OMP_NUM_THREADS; until test -e go; do sleep 0.05; done'"


@pytest.mark.parametrize(
    ("offer", "asked", "reason"),
    [
        ("--cpus=8", "--cpus=4", "needs 4 cores; a has 0 free"),
        ("--ram=500M", "--ram=200M", "a is short of host memory (0.1 GiB to spare; needs 0.2 GiB)"),
    ],
)
def test_a_reservation_holds_through_a_restart_of_its_worker(lab, offer, asked, reason):
    lab.add("a", "24G,24G,24G", offer)
    ids = lab.submit(f"{HELD}\n" * 3, "--mem=1G", "--lines", asked)
    until(lambda: all(lab.client.job(job).pid for job in ids[:2]))
    until(lambda: lab.client.job(ids[2]).reason.endswith(reason))
    lab.end_worker("a")
    lab.add("a", None, offer)
    assert [lab.client.job(job).state for job in ids] == ["running", "running", "queued"]
    assert lab.client.job(ids[2]).reason.endswith(reason)
    (lab.work / "go").touch()
    lab.run("wait", *ids)
    assert lab.run("logs", ids[0]).stdout == ("threads=4\n" if "cpus" in asked else "threads=\n")


def test_two_workers_on_one_machine_share_its_cores(lab):
    for name in "ab":
        ledger = lab.state(name) / "workers" / name / "gpus"
        ledger.parent.mkdir(parents=True)
        (lab.root / "gpus").mkdir(exist_ok=True)
        ledger.symlink_to(lab.root / "gpus")
        lab.add(name, "24G", "--cpus=4")
    (first,) = lab.submit(HELD, "--gpus=0", "--cpus=3", "--node=a", env={"OMP_NUM_THREADS": 1})
    until(lambda: lab.node("b")["free_cpus"] == 1)
    (second,) = lab.submit(HELD, "--gpus=0", "--cpus=2", "--node=b")
    assert lab.client.job(second).reason.endswith("needs 2 cores; b has 1 free")
    (lab.work / "go").touch()
    lab.run("wait", first, second)
    assert lab.run("logs", first).stdout == "threads=1\n"


@pytest.mark.skipif(not CAN_MOUNT, reason=NEEDS)
def test_a_killed_job_blames_host_memory_only_if_the_kernel_has_killed_something(lab):
    counter = lab.root / "vmstat"
    counter.write_text("pgfault 1\noom_kill 4\n")
    worker = f"mount --bind {counter} /proc/vmstat && exec python -m gpuqueue worker --name a --simulate 24G --cpus 1"
    lab.spawn("a", "unshare", "--mount", "sh", "-c", worker)
    script = f"sh -c 'kill -9 $$'\nsh -c 'echo \"pgfault 1\noom_kill 5\" > {counter}; kill -9 $$'\n"
    by_hand, by_kernel = (lab.submit(line, "--gpus=0", "--cpus=1")[0] for line in script.split("\n", 1))
    lab.run("wait", by_hand, by_kernel, code=1)
    assert "ran out of host memory" in lab.client.job(by_kernel).reason
    assert lab.client.job(by_hand).reason == "killed by SIGKILL"


def test_declared_gpu_memory_does_not_skip_what_is_known_of_host_memory(lab):
    lab.add("a", "24G,24G", "--ram=150M")
    (lab.work / "big.py").write_text("import train\nheld = b'x' * (100 << 20)\ntrain.main()\n")
    command = ["python", "big.py", "--until", "go"]
    first = lab.client.submit(command, probe_time="0.2")
    until(lambda: (job := lab.client.job(first)).mem_mib and (job.peak_ram_mib or 0) > 100)
    (lab.work / "go").touch()
    lab.client.wait([first.id], timeout=30)
    (lab.work / "go").unlink()
    _, second = (lab.client.submit(command, mem="2G") for _ in range(2))
    until(lambda: "short of host memory" in lab.client.job(second).reason)
    assert len(lab.events("start")) <= 2
