"""The README's lab, on three hosts that share a project folder, but no home and no name server."""

import shutil

import pytest

from tests.hosts import ROOT, Host
from tests.lab import GPUQUEUE, until


@pytest.mark.hosts
@pytest.mark.frameworks
@pytest.mark.timeout(400)
def test_one_pasted_line_on_each_machine_is_enough_to_run_the_pytorch_sweep(bare_lab):
    lab = bare_lab
    shutil.copytree(ROOT / "examples", lab.work / "examples")
    head = Host(lab, "head")
    gpu, login = Host(lab, "gpu1", head), Host(lab, "login", head)
    homes = {host: lab.other_home(f"home-on-{host.name}") for host in (head, gpu, login)}

    def start(host, *words):
        lab.spawn(host.name, *host.enter, *GPUQUEUE, *words, env=homes[host])

    def run(host, line, **options):
        env = {"PATH": lab.env["PATH"], "HOME": homes[host]["HOME"], "EPOCHS": "1"}
        return host.shell(f"gpuqueue {line}", env=env, **options).stdout

    start(head, "server")
    until(lambda: "invite --me" in lab.log("head"))
    for host in (gpu, login):
        run(host, "connect", input=run(head, "invite --me"))
    start(gpu, "worker", "--simulate", "24G,12G")
    run(login, "submit -f examples/pytorch/sweep.sh")
    assert "7 succeeded" in run(login, "wait --timeout 360")
    assert "Best of 3" in run(login, "logs 7")
    assert run(login, "invite").startswith("rediss://") and "in the clear" not in run(login, "doctor")
