"""Aims faults at a script whose rounds must be undone: while they run, and before, during and after their undo."""

import fcntl
import random
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import product

import psutil

from benchmarks.chaos import storm
from benchmarks.chaos.aimed import Strike, strike_in_turn
from benchmarks.chaos.audit import Audit
from benchmarks.chaos.cluster import NODES, ROUNDS, ChaosCluster
from benchmarks.chaos.faults import FORGET, POWER_OFF, ROLL_BACK, Fault
from benchmarks.chaos.projects import BEST_MODEL, CHAIN, COUNTER, SKIP_IF_EXISTS, UNDONE
from tests.lab import Lab, until

RUNS, AWAITS, UNDER_WAY, DONE = MOMENTS = ("runs", "awaits its undo", "is half undone", "has been undone")
KINDS = ("kill a worker", "kill Redis", ROLL_BACK, "cut a link: refused", POWER_OFF, FORGET)
SCRIPTS = (CHAIN, BEST_MODEL, COUNTER, SKIP_IF_EXISTS)
EVERY_AIM = tuple(product(KINDS, MOMENTS))
OUTAGES_S = (0.1, 1, 5, 7)  # in the longer ones, another worker takes the undo over
ROUND_S, LONG_ROUND_S = 0.8, 2.5
MOVER = "gpuqueue.worker.files.mover"
MOVES_WITHIN_S = 10


class Target:
    """A script whose undo is held up at a chosen moment, as by a slow disk."""

    def __init__(self, cluster: ChaosCluster, script: str, round_s: float) -> None:
        self.lab = lab = cluster.lab
        # A card for each round puts them on all the nodes, and some on the cards on which they run out of memory.
        self.project = cluster.submit_rounds(script, [round_s] * ROUNDS, exclusive=True)
        self._mover: psutil.Process | None = None
        # A worker takes this lock before it moves a file.
        self._locks = {node: ExitStack() for node in NODES}
        for node, held in self._locks.items():
            path = lab.state(node) / "workers" / node / f"undo-{self.project.batch}.lock"
            fcntl.flock(held.enter_context(path.open("w")), fcntl.LOCK_EX)

    def until_written(self) -> str:
        """Wait until Redis has heard of a round's writes, and return that round's node."""

        def node() -> str | None:
            return next((job.node for job in map(self.lab.client.job, self.project.ids) if job.outputs), None)

        return until(node, storm.STUCK_S, "a round to write")

    def until_undo_is_due(self) -> str:
        """Wait until a worker answers for the undo, and return its node. Any other could take the undo over."""
        worker = until(self._worker, storm.STUCK_S, "an undo to be due").decode()
        (name,) = (node.name for node in self.lab.client.cluster(limit=1).nodes if node.id == worker)
        for node in NODES.keys() - {name}:
            self._locks[node].close()
        return name

    def until_half_undone(self, node: str) -> None:
        """Let the undo begin, and freeze it as soon as it has made the folder for its first file."""
        self.release()
        worker = psutil.Process(self.lab.workers[node].pid)
        with suppress(psutil.NoSuchProcess):
            while not self._mover and self._worker():
                self._mover = next((child for child in worker.children() if MOVER in child.cmdline()), None)
            if self._mover:
                _spin_until((self.project.folder / UNDONE).exists)
                self._mover.send_signal(signal.SIGSTOP)

    def until_undone(self) -> None:
        self.release()
        until(lambda: not self._worker(), storm.STUCK_S, "the undo to end")

    def release(self) -> None:
        for held in self._locks.values():
            held.close()
        if self._mover:
            with suppress(psutil.NoSuchProcess):
                self._mover.send_signal(signal.SIGCONT)

    def _worker(self) -> bytes | None:
        return self.lab.redis.hget("gq:undoing", self.project.batch)


def _spin_until(condition: Callable[[], bool]) -> None:
    """Wait without a pause, since an undo's moves take only milliseconds."""
    deadline = time.monotonic() + MOVES_WITHIN_S
    while not condition() and time.monotonic() < deadline:
        pass


def _strike(cluster: ChaosCluster, fault: Fault, moment: str, script: str, chance: random.Random) -> None:
    target = Target(cluster, script, LONG_ROUND_S if moment == RUNS else ROUND_S)
    try:
        cluster.copy_redis()
        fault.node = target.until_written() if moment == RUNS else target.until_undo_is_due()
        if moment == RUNS:
            target.release()
        elif moment == UNDER_WAY:
            target.until_half_undone(fault.node)
        elif moment == DONE:
            if chance.random() < 0.5:  # then Redis would lose the undo, but not the conflict
                cluster.copy_redis()
            target.until_undone()
        fault.began_at = time.time()
        for seconds in fault.steps(cluster):
            time.sleep(seconds)
        fault.mended_at = time.time()
    finally:
        target.release()


def run(
    lab: Lab, seed: int, aims: Sequence[tuple[str, str]] = EVERY_AIM, outages_s: Sequence[float] = OUTAGES_S
) -> Audit:
    """Strike with each aim, which is a kind of fault and a moment. The seed fixes the script and the duration."""
    chance = random.Random(f"undos {seed}")

    def strikes(cluster: ChaosCluster) -> Iterator[Strike]:
        for kind, moment in aims:
            fault = Fault(kind, "", chance.choice(outages_s))
            make = partial(_strike, cluster, fault, moment, chance.choice(SCRIPTS), chance)
            yield Strike(fault, make, f"a script {moment}")

    return strike_in_turn(lab, seed, strikes)
