"""Chooses GPUs outside the queue, without colliding with it or with another pick."""

import os
import re
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import psutil

from gpuqueue.config import user_name
from gpuqueue.devices.ledger import Entry
from gpuqueue.devices.machine import Machine, as_idle, by_index
from gpuqueue.devices.mig import NOT_ALONE, usable_together
from gpuqueue.devices.ranking import best
from gpuqueue.devices.visible import VISIBLE, visible
from gpuqueue.errors import GpuqueueError, InputError
from gpuqueue.model.environment import RUN_VARIABLE
from gpuqueue.model.gpus import Claim, Gpu
from gpuqueue.model.options import parse_settings
from gpuqueue.model.parsers import parse_devices
from gpuqueue.model.units import format_size

ORDER = "CUDA_DEVICE_ORDER"
Choice = Callable[[list[Gpu]], list[Gpu]]

_held: dict[str, list[Entry]] = {}  # by claim key
_job_devices: dict[str, str] = {}  # by job id: the variable as it was before any pick narrowed it


def pick_gpus(count: int = 1, *, mem: str | None = None, devices: Iterable[int] | None = None) -> list[int]:
    """Hold the best `count` GPUs until this process ends, set CUDA_VISIBLE_DEVICES, and return their indexes.

    Call it before the first use of CUDA. `mem`, such as "8G", holds only that much of each GPU and leaves the rest to
    others. `devices` limits the choice. A second call replaces the first. Inside a queue job it chooses among the job's
    own GPUs. Raises `GpuqueueError` if too few can be had.
    """
    asked = parse_settings({"gpus": count, "mem": mem})
    count, mem_mib = asked.get("gpus", 1), asked.get("mem")

    def choose(gpus: list[Gpu]) -> list[Gpu]:
        return best(gpus if devices is None or in_job() else by_index(gpus, list(devices)), count, mem_mib)

    with Picker() as picker:
        pick = picker.take(choose, mem_mib)
    os.environ.update(pick.warn().environ)
    return pick.indexes


def in_job() -> bool:
    return bool(os.environ.get("GPUQUEUE_JOB_ID"))


def selection(text: str, mem_mib: int | None = None) -> Choice:
    """Return the choice that `*` (the best), `**` (the best two) or `6 7` (those) stands for."""
    if re.fullmatch(r"[*\s]*\*\s*", text):
        return lambda gpus: best(gpus, text.count("*"), mem_mib)
    try:
        indexes = [index for word in text.replace(",", " ").split() or [""] for index in parse_devices(word)]
    except InputError:
        raise InputError(f"{text!r} selects no GPUs. Write '*' for the best, '**' for two, or '6 7'.") from None

    def those(gpus: list[Gpu]) -> list[Gpu]:
        if in_job() and not set(indexes) <= {gpu.index for gpu in gpus}:
            return best(gpus, len(set(indexes)))  # the script's own numbers give way to the queue's
        chosen = by_index(gpus, indexes)
        for gpu in chosen:
            if gpu.problem or gpu.room_mib < (mem_mib or 0):
                cause = gpu.problem or f"it has only {format_size(gpu.room_mib)} of room"
                raise GpuqueueError(f"cannot pick GPU {gpu.index}: {cause}.\n`gpuqueue pick` lists the others.")
        if usable_together(chosen, len(chosen)) != chosen:
            raise InputError(f"{NOT_ALONE}.\nSelect one slice, or whole cards.")
        return chosen

    return those


@dataclass(frozen=True)
class Pick:
    gpus: list[Gpu]  # the chosen GPUs, as they were just before the pick
    environ: dict[str, str]
    entries: list[Entry]
    warning: str | None

    @property
    def indexes(self) -> list[int]:
        return [gpu.index for gpu in self.gpus]

    def warn(self) -> Self:
        if self.warning:
            warnings.warn(self.warning, RuntimeWarning, stacklevel=3)
        return self


class Picker(Machine):
    """Chooses and holds GPUs for one process. A new pick replaces that process's earlier one."""

    def __init__(self, pid: int | None = None) -> None:
        super().__init__()
        self._pid = pid or os.getpid()
        # Containers can share a ledger, and pids.
        self._key = f"pick-{self._pid}-{psutil.Process(self._pid).create_time() - psutil.boot_time():.2f}"

    def offers(self, gpus: Sequence[Gpu] | None = None) -> list[Gpu]:
        """Return the GPUs to choose from. A queue job is offered only its own, and sees them as idle."""
        gpus = [reading.gpu for reading in self.read()] if gpus is None else gpus
        claimed = [self.with_claims(gpu, but=self._key) for gpu in gpus]
        if not in_job():
            return claimed
        run_uid = os.environ.get(RUN_VARIABLE)
        variable = _job_devices.setdefault(os.environ["GPUQUEUE_JOB_ID"], os.environ.get(VISIBLE, ""))
        own = [gpu for gpu in claimed if any(claim.key == run_uid for claim in gpu.claims)]
        return [as_idle(gpu) for gpu in own or visible(claimed, variable)]

    def take(self, choose: Choice, mem_mib: int | None = None, keep: bool = False) -> Pick:
        """Choose and claim in one step. With `keep`, the process's earlier pick grows instead of being replaced."""
        readings = [reading.gpu for reading in self.read()]  # not under the lock: the driver may hang
        if in_job():
            chosen = choose(self.offers(readings))
        else:
            with self.ledger.locked(gpu.uuid for gpu in readings if not gpu.problem):
                chosen = choose(self.offers(readings))
                self._claim(chosen, mem_mib)
                if not keep:
                    self._release([gpu for gpu in readings if gpu.index not in {kept.index for kept in chosen}])
        environ = {VISIBLE: self.source.visible_devices(chosen), ORDER: "PCI_BUS_ID"}
        return Pick(chosen, environ, _held.get(self._key, []), None if mem_mib else _sharing(chosen))

    def _claim(self, gpus: Sequence[Gpu], mem_mib: int | None) -> None:
        for gpu in gpus:
            claim = Claim(self._key, user_name(), mem_mib or gpu.room_mib, self._pid, time.time(), whole=not mem_mib)
            earlier = self._entries_on(gpu)
            entry = self.ledger.add(gpu.uuid, claim)
            os.set_inheritable(entry.fd, True)
            _held.setdefault(self._key, []).append(entry)
            self._drop(earlier)

    def _release(self, gpus: Sequence[Gpu]) -> None:
        for gpu in gpus:
            self._drop(self._entries_on(gpu))

    def _entries_on(self, gpu: Gpu) -> list[Entry]:
        """Return this pick's entries on a GPU, from the ledger: a shell's earlier pick was another process's."""
        claims = [claim for claim in self.ledger.claims(gpu.uuid) if claim.key == self._key]
        return [self.ledger.reopen(gpu.uuid, claim) for claim in claims]

    def _drop(self, entries: Sequence[Entry]) -> None:
        held, paths = _held.get(self._key, []), {entry.path for entry in entries}
        for entry in [*entries, *(entry for entry in held if entry.path in paths)]:
            entry.release()
        held[:] = [entry for entry in held if entry.path not in paths]


def _sharing(gpus: Sequence[Gpu]) -> str | None:
    holders = [
        f"GPU {gpu.index} with " + (f"a pick by {claim.user}" if claim.job is None else f"job {claim.job}")
        for gpu in gpus
        for claim in gpu.claims[:1]
    ]
    return f"this shares {' and '.join(holders)}, so memory may run out." if holders else None
