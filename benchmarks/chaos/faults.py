"""The faults. Each is a generator: it strikes, yields the seconds that must pass, and mends what it broke."""

import shutil
import signal
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from benchmarks.chaos.cluster import Assignment, ChaosCluster
from benchmarks.chaos.link import CUTS
from gpuqueue.errors import GpuqueueError, Unreachable
from tests.lab import signal_together
from tests.mounts import CAN_MOUNT

AGAIN_S = 0.1
BOTH_SUPERVISORS, POWER_OFF, FORGET = "kill both supervisors", "power off a node", "power off a node, and forget it"
SHUT_DOWN = "shut a node down by TERM"
REQUEUE, PREEMPT = "requeue a node's jobs", "submit an urgent job"
ROLL_BACK = "Redis loses its last writes"
IN_THE_WAY_S = 5  # how long the job runs that an urgent one is to stop
SHUTDOWN_S = 0.5  # the time from TERM to the power going off


@dataclass
class Fault:
    kind: str
    node: str
    seconds: float  # the least time that it lasts
    began_at: float = 0
    mended_at: float = 0
    run: tuple[int, int] | None = None  # the job and attempt whose supervisors it killed
    requeued: Collection[int] = ()
    heard_at: float = 0  # the last heartbeat of the node that it had forgotten

    @property
    def part(self) -> str:
        """Return the part of the cluster that it breaks. Faults of different parts may overlap in time."""
        return ALL_KINDS[self.kind][0].format(node=self.node)

    def steps(self, cluster: ChaosCluster) -> Iterator[float]:
        return ALL_KINDS[self.kind][1](cluster, self)


def _end_worker(number: int, cluster: ChaosCluster, fault: Fault) -> Iterator[float]:
    worker = cluster.lab.workers[fault.node]
    worker.send_signal(number)
    yield fault.seconds
    while worker.poll() is None:
        yield AGAIN_S
    cluster.start_worker(fault.node)


def _kill_supervisors(which: slice, cluster: ChaosCluster, fault: Fault) -> Iterator[float]:
    """Kill one or both of the supervisor's processes, for the newest job that still has both."""
    while True:
        ours = cluster.lab.pids()
        for start in reversed(cluster.lab.events("start")):
            if start["pid"] in ours and len(pair := cluster.lab.supervisors(start["pid"])) == 2:
                fault.node = start["node"]
                fault.run = (int(start["env"]["GPUQUEUE_JOB_ID"]), int(start["env"]["GPUQUEUE_ATTEMPT"]))
                signal_together(pair[which], signal.SIGKILL)
                return
        yield AGAIN_S


def _kill_redis(cluster: ChaosCluster, fault: Fault) -> Iterator[float]:
    cluster.lab.kill_redis()
    yield fault.seconds
    cluster.lab.start_redis()


def _roll_redis_back(cluster: ChaosCluster, fault: Fault) -> Iterator[float]:
    cluster.roll_redis_back()
    yield fault.seconds
    cluster.lab.start_redis()


def _freeze_redis(cluster: ChaosCluster, fault: Fault) -> Iterator[float]:
    cluster.lab.server.send_signal(signal.SIGSTOP)
    yield fault.seconds
    cluster.lab.server.send_signal(signal.SIGCONT)


def _cut_link(how: str, cluster: ChaosCluster, fault: Fault) -> Iterator[float]:
    cluster.links[fault.node].cut(how)
    yield fault.seconds
    cluster.links[fault.node].mend()


def _power_off(cluster: ChaosCluster, fault: Fault) -> Iterator[float]:
    cluster.lab.power_off(fault.node)
    yield fault.seconds
    cluster.start_worker(fault.node)


def _shut_down(cluster: ChaosCluster, fault: Fault) -> Iterator[float]:
    signal_together(cluster.lab.pids(fault.node), signal.SIGTERM)
    yield SHUTDOWN_S
    yield from _power_off(cluster, fault)


def _delete_ledger(cluster: ChaosCluster, fault: Fault) -> Iterator[float]:
    shutil.rmtree(cluster.lab.state(fault.node) / "workers" / fault.node / "gpus" / "ledger", ignore_errors=True)
    yield AGAIN_S


def _hang_mount(cluster: ChaosCluster, fault: Fault) -> Iterator[float]:
    """Make the shared mount hang for a while.

    A timer mends it, since a power cut meanwhile waits for processes that cannot die until the mount answers.
    """
    assert cluster.mount
    cluster.mount.hang()
    (timer := threading.Timer(fault.seconds, cluster.mount.answer)).start()
    while timer.is_alive():
        yield AGAIN_S


def _forget(cluster: ChaosCluster, fault: Fault) -> Iterator[float]:
    lab = cluster.lab
    lab.power_off(fault.node)
    while True:
        yield fault.seconds / 4
        with suppress(Unreachable):
            if "redis" not in cluster.broken and lab.node(fault.node).get("state", "offline") == "offline":
                fault.heard_at = lab.node(fault.node).get("seen_at", 0)
                break
    lab.run("forget", fault.node, "--yes", code=None)
    cluster.start_worker(fault.node)


def _requeue(cluster: ChaosCluster, fault: Fault) -> Iterator[float]:
    while "redis" in cluster.broken:
        yield AGAIN_S
    with suppress(GpuqueueError):  # there may be none, or they may all have just ended
        running = cluster.lab.client.jobs(state="running,unknown", node=fault.node)
        # A job that a person requeues is not undone, so its files need not be bash's.
        chosen = [job for job in running if not cluster.orders[job.id].uses_files]
        fault.requeued = cluster.lab.client.requeue(chosen)


def _submit_urgent(cluster: ChaosCluster, fault: Fault) -> Iterator[float]:
    """Have a resumable job start, and then ask for its very GPU."""
    while "redis" in cluster.broken:
        yield AGAIN_S
    job, starts = cluster.submit_large(IN_THE_WAY_S, Assignment(0, (), resumable=True, urgent=True), priority=1), []
    while not starts or "redis" in cluster.broken:
        yield AGAIN_S
        starts = [start for start in cluster.lab.events("start") if int(start["env"]["GPUQUEUE_JOB_ID"]) == job]
    fault.node = starts[-1]["node"]
    cluster.submit_large(0.2, Assignment(0, (), urgent=True), priority=2, node=fault.node, devices=starts[-1]["gpus"])


KINDS: dict[str, tuple[str, Callable[[ChaosCluster, Fault], Iterator[float]]]] = {
    "stop a worker": ("node {node}", partial(_end_worker, signal.SIGTERM)),
    "kill a worker": ("node {node}", partial(_end_worker, signal.SIGKILL)),
    "kill the inner supervisor": ("supervisors", partial(_kill_supervisors, slice(0, 1))),
    "kill the outer supervisor": ("supervisors", partial(_kill_supervisors, slice(1, 2))),
    BOTH_SUPERVISORS: ("supervisors", partial(_kill_supervisors, slice(0, 2))),
    "kill Redis": ("redis", _kill_redis),
    "freeze Redis": ("redis", _freeze_redis),
    **{f"cut a link: {how}": ("link {node}", partial(_cut_link, how)) for how in CUTS},
    "delete a ledger": ("ledger {node}", _delete_ledger),
    **({"hang a mount": ("mount", _hang_mount)} if CAN_MOUNT else {}),
    REQUEUE: ("requeue", _requeue),
    PREEMPT: ("urgent job", _submit_urgent),
    SHUT_DOWN: ("node {node}", _shut_down),
    POWER_OFF: ("node {node}", _power_off),
    FORGET: ("node {node}", _forget),
}
# A storm leaves this one out, since it would lose the jobs that were submitted meanwhile.
ALL_KINDS = KINDS | {ROLL_BACK: ("redis", _roll_redis_back)}
