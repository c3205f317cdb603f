"""The faults. Each is a generator: it strikes, yields the seconds that must pass, and mends what it broke."""

import signal
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from benchmarks.chaos.cluster import Cluster
from benchmarks.chaos.link import CUTS
from gpuqueue.errors import Unreachable
from tests.lab import signal_together

AGAIN_S = 0.1
BOTH_SUPERVISORS, POWER_OFF, FORGET = "kill both supervisors", "power off a node", "power off a node, and forget it"


@dataclass
class Fault:
    kind: str
    node: str
    seconds: float  # that it lasts, at least
    began_at: float = 0
    mended_at: float = 0
    run: tuple[int, int] | None = None  # the job and attempt whose supervisors it killed

    @property
    def part(self) -> str:
        """What it holds while it lasts. Faults of different parts overlap."""
        return KINDS[self.kind][0].format(node=self.node)

    def steps(self, cluster: Cluster) -> Iterator[float]:
        return KINDS[self.kind][1](cluster, self)


def _end_worker(number: int, cluster: Cluster, fault: Fault) -> Iterator[float]:
    worker = cluster.lab.workers[fault.node]
    worker.send_signal(number)
    yield fault.seconds
    while worker.poll() is None:
        yield AGAIN_S
    cluster.start_worker(fault.node)


def _kill_supervisors(which: slice, cluster: Cluster, fault: Fault) -> Iterator[float]:
    """Of the newest job that still has both."""
    while True:
        ours = cluster.lab.pids()
        for start in reversed(cluster.lab.events("start")):
            if start["pid"] in ours and len(pair := cluster.lab.supervisors(start["pid"])) == 2:
                fault.node = start["node"]
                fault.run = (int(start["env"]["GPUQUEUE_JOB_ID"]), int(start["env"]["GPUQUEUE_ATTEMPT"]))
                signal_together(pair[which], signal.SIGKILL)
                return
        yield AGAIN_S


def _kill_redis(cluster: Cluster, fault: Fault) -> Iterator[float]:
    cluster.lab.kill_redis()
    yield fault.seconds
    cluster.lab.start_redis()


def _freeze_redis(cluster: Cluster, fault: Fault) -> Iterator[float]:
    cluster.lab.server.send_signal(signal.SIGSTOP)
    yield fault.seconds
    cluster.lab.server.send_signal(signal.SIGCONT)


def _cut_link(how: str, cluster: Cluster, fault: Fault) -> Iterator[float]:
    cluster.links[fault.node].cut(how)
    yield fault.seconds
    cluster.links[fault.node].mend()


def _power_off(cluster: Cluster, fault: Fault) -> Iterator[float]:
    cluster.lab.power_off(fault.node)
    yield fault.seconds
    cluster.start_worker(fault.node)


def _forget(cluster: Cluster, fault: Fault) -> Iterator[float]:
    lab = cluster.lab
    lab.power_off(fault.node)
    while True:
        yield fault.seconds / 4
        with suppress(Unreachable):
            if "redis" not in cluster.broken and lab.node(fault.node).get("state", "offline") == "offline":
                break
    lab.run("forget", fault.node, "--yes", code=None)
    cluster.start_worker(fault.node)


KINDS: dict[str, tuple[str, Callable[[Cluster, Fault], Iterator[float]]]] = {
    "stop a worker": ("node {node}", partial(_end_worker, signal.SIGTERM)),
    "kill a worker": ("node {node}", partial(_end_worker, signal.SIGKILL)),
    "kill the inner supervisor": ("supervisors", partial(_kill_supervisors, slice(0, 1))),
    "kill the outer supervisor": ("supervisors", partial(_kill_supervisors, slice(1, 2))),
    BOTH_SUPERVISORS: ("supervisors", partial(_kill_supervisors, slice(0, 2))),
    "kill Redis": ("redis", _kill_redis),
    "freeze Redis": ("redis", _freeze_redis),
    **{f"cut a link: {how}": ("link {node}", partial(_cut_link, how)) for how in CUTS},
    POWER_OFF: ("node {node}", _power_off),
    FORGET: ("node {node}", _forget),
}
