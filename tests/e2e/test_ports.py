"""Jobs that name one port."""

import pytest

from gpuqueue.config import user_name
from tests.lab import until

pytestmark = pytest.mark.slow
LISTENS = """import os, socket, sys, time
if os.environ.get('RANK', '0') == '0':
    held = socket.create_server(('127.0.0.1', int(sys.argv[2])))
while not os.path.exists('go'):
    time.sleep(0.02)
"""


@pytest.fixture
def port(lab):
    (lab.work / "fit.py").write_text(LISTENS)
    return lab.free_port()


def add_two_workers_on_one_machine(lab):
    (lab.root / "gpus").mkdir()
    for name in "ab":
        ledger = lab.state(name) / "workers" / name / "gpus"
        ledger.parent.mkdir(parents=True)
        ledger.symlink_to(lab.root / "gpus")
        lab.add(name, "24G")


def finish(lab, *ids):
    (lab.work / "go").touch()
    lab.run("wait", *ids)


def test_rounds_take_turns_through_a_restart_of_their_worker(lab, port):
    lab.add("a", "24G,24G")
    first, second = lab.submit(f"for n in 1 2; do python fit.py --master_port {port} --seed $n; done", "--mem=1G")
    reason = f"waits for job {first} ({user_name()}'s, with no known end): needs port {port}, which is taken on a"
    until(lambda: lab.client.job(first).pid and lab.client.job(second).reason == reason)
    lab.end_worker("a")
    lab.add("a")
    assert lab.client.job(second).reason == reason
    finish(lab, first, second)


def test_two_workers_on_one_machine_take_turns(lab, port):
    add_two_workers_on_one_machine(lab)
    (first,) = lab.submit(f"python fit.py --port {port}", "--gpus=0", "--node=a")
    until(lambda: lab.client.job(first).state == "running")
    (second,) = lab.submit(f"python fit.py --port {port}", "--gpus=0", "--node=b")
    until(lambda: lab.client.job(second).reason.endswith(f"with no known end): needs port {port}, which is taken on b"))
    finish(lab, first, second)


def test_a_client_from_another_submit_runs_beside_its_server(lab, port):
    lab.add("a", "24G,24G")
    (lab.work / "ask.py").write_text("open('go', 'w').close()")
    (server,) = lab.submit(f"python fit.py --port {port}", "--mem=1G")
    until(lambda: lab.client.job(server).state == "running")
    lab.run("wait", server, *lab.submit(f"python ask.py --port {port}", "--mem=1G"))


def test_a_job_that_gives_up_its_ports_waits_no_longer(lab, port):
    lab.add("a", "24G,24G")
    (first,) = lab.submit(f"python fit.py --master_port {port}", "--mem=1G")
    (second,) = lab.submit("touch go", "--lines", "--gpus=0", f"--ports={port}")
    until(lambda: "needs port" in lab.client.job(second).reason)
    lab.run("update", second, "--ports=none")
    lab.run("wait", first, second)


def test_ranks_on_one_machine_do_not_wait_for_their_own_port(lab, port):
    add_two_workers_on_one_machine(lab)
    finish(lab, *lab.submit(f"python fit.py --master_port {port}", "--gpus=0", "--nodes=2"))
