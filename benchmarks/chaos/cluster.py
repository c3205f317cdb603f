"""The cluster that the faults strike, and the work that it is given."""

import random
import shutil
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

from benchmarks.chaos.link import Link
from benchmarks.chaos.projects import SCRIPTS, Project
from tests.lab import SOON_OFFLINE, Lab
from tests.mounts import CAN_MOUNT, Mount

NODES = {"a": (24564, 12196), "b": (24564,), "c": (15360,)}  # MiB of each GPU
SIZES_MIB = (3000, 5000, 7000, 10000, 14000)
SECONDS = (0.2, 0.3, 0.5, 0.8, 1.2, 3)
BATCH_JOBS = 10
FAILING_EXIT = 7
RESUMABLE_SHARE = 0.7  # the share of batches that are resumable
SCRIPT_SHARE = 0.5  # the share of batches that are scripts whose rounds use files
ROUNDS = 4


@dataclass(frozen=True)
class Assignment:
    """What a job was asked to do."""

    exit_code: int
    after: tuple[int, ...]
    resumable: bool = False
    urgent: bool = False
    uses_files: bool = False


class ChaosCluster:
    def __init__(self, lab: Lab, seed: int) -> None:
        self.lab, self._random = lab, random.Random(f"work {seed}")
        self.orders: dict[int, Assignment] = {}
        self.broken: set[str] = set()  # the parts of the cluster that a fault has broken
        shutil.copy(Path(__file__).with_name("job.py"), lab.work)
        self.projects: list[Project] = []
        self.journal = lab.root / "journal.log"  # of all that the scripts' rounds write
        self.journal.touch()
        (lab.root / "locks").mkdir()
        lab.env |= {"CHAOS_LOCKS": str(lab.root / "locks"), "CHAOS_JOURNAL": str(self.journal)}
        self._scripts = cycle(self._random.sample(SCRIPTS, len(SCRIPTS)))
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
        """Submit a batch of no more than this many jobs."""
        if most >= ROUNDS and self._random.random() < SCRIPT_SHARE:
            self.submit_rounds(next(self._scripts), [self._random.choice(SECONDS) for _ in range(ROUNDS)])
        else:
            self._submit_lines(most)

    def submit_rounds(self, script: str, seconds: Sequence[float], **options: object) -> Project:
        """Submit a loop whose rounds use files, and train for this long each."""
        project = Project(self.lab.root / "projects" / str(len(self.projects)), script, seconds)
        project.submit(self.lab, **options)
        self.projects.append(project)
        self.orders |= dict.fromkeys(project.ids, Assignment(0, (), uses_files=True))
        return project

    def _submit_lines(self, most: int) -> None:
        """Submit lines: plain, with output to a mount, undeclared, failing, a chain, after others, or wide."""
        choose = self._random.choice
        shape = choose(("plain", "copied", "undeclared", "failing", "chain", "after", "wide"))
        count = min(most, 3 if shape in ("chain", "wide") else BATCH_JOBS)
        sound = [job for job, order in self.orders.items() if not order.exit_code and not order.uses_files]
        sound = sound[-3 * BATCH_JOBS :]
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

    def copy_redis(self) -> None:
        """Keep what Redis has on disk now, for `roll_redis_back`."""
        shutil.rmtree(self.lab.root / "redis-copy", ignore_errors=True)
        self.lab.server.send_signal(signal.SIGSTOP)
        shutil.copytree(self.lab.root / "redis", self.lab.root / "redis-copy")
        self.lab.server.send_signal(signal.SIGCONT)

    def roll_redis_back(self) -> None:
        """Kill Redis, and leave it only what it had at the last copy."""
        self.lab.kill_redis(wipe=True)
        (self.lab.root / "redis-copy").rename(self.lab.root / "redis")

    def close(self) -> None:
        for link in self.links.values():
            link.close()
