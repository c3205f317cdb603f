"""The cluster that the faults strike, and the work that it is given."""

import random
import shutil
from dataclasses import dataclass
from pathlib import Path

from benchmarks.chaos.link import Link
from tests.lab import SOON_OFFLINE, Lab
from tests.mounts import CAN_MOUNT, Mount

NODES = {"a": (24564, 12196), "b": (24564,), "c": (15360,)}  # MiB of each GPU
SIZES_MIB = (3000, 5000, 7000, 10000, 14000)
SECONDS = (0.2, 0.3, 0.5, 0.8, 1.2, 3)
BATCH_JOBS = 10
FAILING_EXIT = 7
RESUMABLE_SHARE = 0.7  # the share of batches that are resumable


@dataclass(frozen=True)
class Assignment:
    """What a job was asked to do."""

    exit_code: int
    after: tuple[int, ...]
    resumable: bool = False
    urgent: bool = False


class ChaosCluster:
    def __init__(self, lab: Lab, seed: int) -> None:
        self.lab, self._random = lab, random.Random(f"work {seed}")
        self.orders: dict[int, Assignment] = {}
        self.broken: set[str] = set()  # the parts of the cluster that a fault has broken
        shutil.copy(Path(__file__).with_name("job.py"), lab.work)
        (lab.work / "running").mkdir()
        lab.config.write_text(SOON_OFFLINE)
        lab.start_redis()
        lab.run("limit", "--preempt-after", 0)
        self.mount = Mount(lab) if CAN_MOUNT else None
        self.links = {node: Link(lab.url, lab.port, seed) for node in NODES}
        for node in NODES:
            self.start_worker(node)

    def start_worker(self, node: str) -> None:
        gpus = ",".join(f"{mib}M" for mib in NODES[node])
        self.lab.start_worker(node, gpus, env={"GPUQUEUE_URL": self.links[node].url})

    def submit(self, most: int) -> None:
        """Submit a batch: plain, with output to a mount, undeclared, failing, a chain, after others, or wide."""
        choose = self._random.choice
        shape = choose(("plain", "copied", "undeclared", "failing", "chain", "after", "wide"))
        count = min(most, 3 if shape in ("chain", "wide") else BATCH_JOBS)
        sound = [job for job, order in self.orders.items() if not order.exit_code][-3 * BATCH_JOBS :]
        after = self._random.sample(sound, min(2, len(sound))) if shape == "after" else []
        exit_codes = [choose((0, FAILING_EXIT)) if shape == "failing" else 0 for _ in range(count)]
        lines = []
        for seed, exit_code in enumerate(exit_codes):
            mib, seconds = (SIZES_MIB[1], 0.8) if shape == "undeclared" else (choose(SIZES_MIB), choose(SECONDS))
            words = f"python -S job.py --seed {seed} --mib {mib} --delay 0.2 --seconds {seconds} --exit {exit_code}"
            lines.append(f"{words}  # gpuqueue: {'-t 0.5' if shape == 'undeclared' else f'--mem {mib}M'}\n")
        resumable = self._random.random() < RESUMABLE_SHARE
        options = {"after": ",".join(map(str, after)) or None, "resumable": resumable}
        if shape == "wide":
            options["nodes"] = choose((2, len(NODES)))
        if self.mount and shape == "copied":
            options["output"] = f"{self.mount.path}/{{id}}.log"
        jobs = self.lab.client.submit_script(
            "".join(lines), cwd=self.lab.work, env=self.lab.env, lines=True, sequential=shape == "chain", **options
        )
        for job, exit_code in zip(jobs, exit_codes, strict=True):
            self.orders[job.id] = Assignment(exit_code, tuple(after), resumable)
            after = [job.id] if shape == "chain" else after

    def submit_large(self, seconds: float, order: Assignment, **options: object) -> int:
        """Submit a job of which no two fit on one GPU, and return its id."""
        words = ["python", "-S", "job.py", "--mib", str(SIZES_MIB[-1]), "--seconds", str(seconds)]
        options |= {"mem": f"{SIZES_MIB[-1]}M", "resumable": order.resumable}
        job = self.lab.client.submit(words, cwd=self.lab.work, env=self.lab.env, **options)
        self.orders[job.id] = order
        return job.id

    def close(self) -> None:
        for link in self.links.values():
            link.close()
