"""Real launchers find each other on two nodes, over gloo, with no address typed."""

import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.lab import GPUQUEUE, redis_program, until

pytestmark = pytest.mark.frameworks

TORCHRUN = "python -m torch.distributed.run --nnodes 2"
ACCELERATE = "python -m accelerate.commands.launch"
needs_accelerate = pytest.mark.skipif(not find_spec("accelerate"), reason="needs accelerate")


def assert_adds_up(lab, line, *flags):
    shutil.copy(Path(__file__).with_name("across_nodes.py"), lab.work)
    (job,) = lab.client.wait(lab.submit(line, *flags), timeout=240)
    logs = [lab.client.logs(job, rank=rank) for rank in (0, 1)]
    assert job.state == "succeeded" and all("sum 3 of 2" in log for log in logs), "\n".join([job.reason, *logs])
    return job


@pytest.mark.parametrize(
    ("line", "flags"),
    [
        (f"{TORCHRUN} --rdzv_backend c10d --rdzv_endpoint old-head:29500 across_nodes.py plain", []),
        ("python across_nodes.py lightning", ["--nodes=2"]),
        pytest.param(f"{ACCELERATE} across_nodes.py accelerate", ["--nodes=2"], marks=needs_accelerate),
        pytest.param(
            f"{ACCELERATE} --multi_gpu --num_machines 2 across_nodes.py accelerate", [], marks=needs_accelerate
        ),
    ],
)
def test_an_unchanged_program_spans_two_nodes(lab, line, flags):
    for node in "ab":
        lab.start_worker(node)
    assert_adds_up(lab, line, *flags)


@pytest.mark.root
@pytest.mark.skipif(not shutil.which("ip"), reason="needs iproute2")
def test_torchrun_crosses_from_the_machine_that_has_redis_to_another_network(bare_lab):
    """Each node has a network namespace, and one cable joins the two. Neither has a way out to any other network."""
    lab, socket_file = bare_lab, bare_lab.root / "redis.sock"
    holders = {node: lab.spawn(node, "unshare", "--net", "sleep", 600).pid for node in "ab"}
    until(lambda: all(Path(f"/proc/{pid}/comm").read_text() == "sleep\n" for pid in holders.values()))
    inside = {node: ["nsenter", "--target", str(pid), "--net"] for node, pid in holders.items()}
    subprocess.run(
        [*inside["a"], "ip", "link", "add", "cable", "type", "veth", "peer", "cable", "netns", str(holders["b"])],
        check=True,
    )
    for number, node in enumerate("ab", 1):
        lines = f"address add 192.0.2.{number}/24 dev cable\nlink set cable up\nlink set lo up\n"
        subprocess.run([*inside[node], "ip", "-batch", "-"], input=lines, text=True, check=True)
    settings = [
        "--bind",
        "127.0.0.1",
        "192.0.2.1",
        "--requirepass",
        lab.password,
        "--unixsocket",
        socket_file,
        "--save",
        "",
    ]
    lab.spawn("redis", *inside["a"], redis_program(), *settings, "--dir", lab.root)
    until(socket_file.exists)
    lab.url = lab.env["GPUQUEUE_URL"] = f"unix://:{lab.password}@{socket_file}"
    for node, host in (("a", "127.0.0.1"), ("b", "192.0.2.1")):
        env = {"GPUQUEUE_URL": f"redis://:{lab.password}@{host}:6379/0"}
        lab.spawn(node, *inside[node], *GPUQUEUE, "worker", "--name", node, "--simulate", "24G", env=env)
    job = assert_adds_up(lab, f"{TORCHRUN} across_nodes.py plain")
    (attempt,) = lab.client.attempts(job)
    assert [(place.node, place.address) for place in attempt.placements] == [("b", "192.0.2.2"), ("a", "192.0.2.1")]
