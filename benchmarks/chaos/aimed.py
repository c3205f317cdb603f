"""Aims each kind of fault at a job on all three nodes: while it gathers, while it runs, and while it ends."""

import random
import signal
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import product
from typing import NamedTuple

from benchmarks.chaos import storm
from benchmarks.chaos.audit import Audit
from benchmarks.chaos.cluster import NODES, SIZES_MIB, Assignment, ChaosCluster
from benchmarks.chaos.faults import KINDS, Fault
from gpuqueue.errors import Unreachable
from gpuqueue.model.states import OPEN_STATES
from tests.lab import Lab, until

GATHERS, RUNS, ENDS = PHASES = ("gathers", "runs", "ends")
EVERY_AIM = tuple(product(KINDS, PHASES))
GATE = "gates/$GPUQUEUE_JOB_ID.$GPUQUEUE_NODE_RANK"  # a rank runs until this file exists


class Target:
    """A job whose ranks end when they are told to."""

    def __init__(self, cluster: ChaosCluster) -> None:
        self.lab = lab = cluster.lab
        line = f"python -S job.py --mib {SIZES_MIB[0]} --until {GATE}"
        options = {"mem": "4G", "nodes": len(NODES), "resumable": True}
        (job,) = lab.client.submit_script(line, cwd=lab.work, env=lab.env, lines=True, **options)
        self.id, cluster.orders[job.id] = job.id, Assignment(0, (), resumable=True)

    def count(self, event: str) -> int:
        return sum(int(one["env"]["GPUQUEUE_JOB_ID"]) == self.id for one in self.lab.events(event))

    def is_half_gathered(self) -> bool:
        fields = (field for key in self.lab.redis.keys("gq:gathering:*") for field in self.lab.redis.hkeys(key))
        return any(field.startswith(b"ready:") for field in fields)

    def let_end(self, ranks: Sequence[int] = range(len(NODES))) -> None:
        for rank in ranks:
            (self.lab.work / "gates" / f"{self.id}.{rank}").touch()


def _strike(cluster: ChaosCluster, fault: Fault, phase: str) -> None:
    lab, other = cluster.lab, next(node for node in NODES if node != fault.node)
    if phase == GATHERS:
        lab.workers[other].send_signal(signal.SIGSTOP)  # or the gathering would be over too soon to hit
    target = Target(cluster)
    if phase == GATHERS:
        # A worker that has been frozen for a second is left out of a gathering, so the fault then finds the job
        # waiting.
        with suppress(AssertionError):
            until(target.is_half_gathered, 2)
    else:
        until(lambda: target.count("start") == len(NODES), storm.STUCK_S)
    if phase == ENDS:
        target.let_end([rank for rank, node in enumerate(NODES) if node != fault.node])
        until(lambda: target.count("end"))
    fault.began_at, steps = time.time(), fault.steps(cluster)
    seconds = next(steps, None)
    lab.workers[other].send_signal(signal.SIGCONT)
    while seconds is not None:
        if phase == ENDS and fault.part != "supervisors":
            target.let_end()
        time.sleep(seconds)
        seconds = next(steps, None)
    fault.mended_at = time.time()
    target.let_end()


def _is_calm(lab: Lab, since: float = 0) -> bool:
    """Return whether all jobs have ended, and all nodes have been heard from since that time."""
    with suppress(Unreachable):
        cluster = lab.client.cluster(limit=1)
        heard = [node for node in cluster.nodes if node.state == "up" and node.seen_at > since]
        return len(heard) == len(NODES) and not any(cluster.counts[state] for state in OPEN_STATES)
    return False


class Strike(NamedTuple):
    fault: Fault
    make: Callable[[], None]  # submits the target, and lets the fault loose on it
    when: str


def strike_in_turn(lab: Lab, seed: int, strikes: Callable[[ChaosCluster], Iterable[Strike]]) -> Audit:
    """Make each strike on a calm cluster, and audit what has come of them."""
    faults, stuck = [], []
    with closing(ChaosCluster(lab, seed)) as cluster:
        until(lambda: _is_calm(lab), what="the workers to join")
        for fault, make, when in strikes(cluster):
            faults.append(fault)
            try:
                make()
                until(lambda: _is_calm(lab, faults[-1].mended_at), storm.STUCK_S, "its jobs to end")
            except AssertionError as error:
                stuck.append(f"the cluster got stuck after `{fault.kind}` while {when}: {error}")
                break
            stuck += storm.left_behind(lab)
        audit = storm.audit_of(cluster, faults)
        audit.violations += stuck or storm.left_after_clean(lab)
        return audit


def run(
    lab: Lab, seed: int, aims: Sequence[tuple[str, str]] = EVERY_AIM, outages_s: Sequence[float] = storm.OUTAGES_S
) -> Audit:
    """Strike with each aim, which is a kind of fault and a phase. The seed fixes the node and the duration."""
    chance = random.Random(f"aims {seed}")

    def strikes(cluster: ChaosCluster) -> Iterator[Strike]:
        (lab.work / "gates").mkdir()
        for kind, phase in aims:
            fault = Fault(kind, chance.choice(list(NODES)), chance.choice(outages_s))
            yield Strike(fault, partial(_strike, cluster, fault, phase), f"a job {phase}")

    return strike_in_turn(lab, seed, strikes)
