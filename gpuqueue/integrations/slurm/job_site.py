"""Holds what a job's runner and its `srun` commands share on one node, in a private folder."""

import fcntl
import itertools
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gpuqueue.integrations.slurm.allocation import Allocation

FOLDER_VARIABLE = "GPUQUEUE_SLURM_FOLDER"
POLL_S = 0.2


@dataclass(frozen=True)
class JobSite:
    """One node's part of a running job."""

    folder: str
    label: str
    secret: str
    rank: int
    peers: list[dict[str, Any]]  # each node's name, and the address and port of its runner, in order of rank
    env: dict[str, str]  # as the script gets it
    name_values: dict[str, object]  # for the names of files
    has_own_threads: bool = True  # whether its tasks keep the script's OMP_NUM_THREADS

    @classmethod
    def around_this_process(cls) -> "JobSite | None":
        """Return the site of the job that this process is part of, if it is."""
        with suppress(OSError, KeyError):
            site = cls(**json.loads(Path(os.environ[FOLDER_VARIABLE], "site").read_text()))
            # A job that was submitted from this one has inherited the variable.
            if site.env["SLURM_JOB_ID"] == os.environ["SLURM_JOB_ID"] == os.environ["GPUQUEUE_JOB_ID"]:
                return site
        return None

    def save(self) -> None:
        self._path("site").write_text(json.dumps(asdict(self)))

    @property
    def allocation(self) -> Allocation:
        return Allocation.from_label(self.label) or Allocation()

    def _path(self, name: str) -> Path:
        return Path(self.folder, name)

    def mark_ending(self) -> None:
        with suppress(OSError):
            self._path("ending").touch()

    @property
    def is_ending(self) -> bool:
        """Return whether the queue is ending the job, and so sends each of its processes a TERM of its own."""
        return self._path("ending").exists() or not os.path.exists(self.folder)

    def mark_saved(self) -> None:
        """Record that the job asks for its own requeue, and so needs no more time to save."""
        with suppress(OSError):
            self._path("saved").touch()

    @property
    def has_saved(self) -> bool:
        return self._path("saved").exists()

    def next_step(self) -> int:
        """Return a number that no other `srun` on this node gets."""
        with open(self._path("steps"), "ab", buffering=0) as file:
            file.write(b".")
            return file.tell() - 1

    @contextmanager
    def registered_task(self, pid: int) -> Iterator[None]:
        """Have `task_pids` include this task while it runs. A lock tells a live entry from one that a crash left."""
        with ExitStack() as stack:
            with suppress(OSError):
                fcntl.flock(stack.enter_context(open(path := self._path(f"task.{pid}"), "w")), fcntl.LOCK_EX)
                stack.callback(path.unlink, missing_ok=True)
            yield

    def task_pids(self) -> list[int]:
        pids = []
        for path in Path(self.folder).glob("task.*"):
            with suppress(FileNotFoundError), open(path) as file:
                if not _try_lock(file.fileno(), fcntl.LOCK_SH):
                    pids.append(int(path.suffix[1:]))
        return pids

    @contextmanager
    def holding(self, kind: str, count: int, total: int, given_up: Callable[[], bool]) -> Iterator[list[int]]:
        """Wait until `count` of the job's `total` GPUs or cores are held by no other step, and hold those."""
        while not given_up():
            with ExitStack() as held:
                with open(self._path("choosing"), "w") as turn:
                    fcntl.flock(turn, fcntl.LOCK_EX)
                    files = (held.enter_context(open(self._path(f"{kind}.{n}"), "w")) for n in range(total))
                    free = (n for n, file in enumerate(files) if _try_lock(file.fileno(), fcntl.LOCK_EX))
                    if len(taken := list(itertools.islice(free, count))) < count:
                        held.close()
                if len(taken) == count:
                    yield taken
                    return
            time.sleep(POLL_S)
        yield []

    def note_errors(self, text: bytes) -> None:
        """Save a failed task's last errors. The runner copies them to the log, where the queue looks for the cause."""
        with suppress(OSError):
            self._path("errors").write_bytes(text)

    def noted_errors(self) -> bytes:
        with suppress(OSError):
            return self._path("errors").read_bytes()
        return b""


def _try_lock(fd: int, kind: int) -> bool:
    try:
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
