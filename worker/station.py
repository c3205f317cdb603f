"""What the parts of a worker share."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuqueue import __version__, config
from gpuqueue.devices.source import Source
from gpuqueue.errors import InputError
from gpuqueue.hardware import JOBS_PER_GPU, Gpu, Node, Process
from gpuqueue.store.connection import Store
from gpuqueue.worker.inventory import Inventory, spare_ram_mib
from gpuqueue.worker.run import Handle
from gpuqueue.worker.standing import Standing
from gpuqueue.worker.state import State

MOST_PROCESSES = 32  # advertised per GPU


@dataclass(frozen=True)
class Settings:
    name: str
    devices: Sequence[int] = ()
    jobs_per_gpu: int = JOBS_PER_GPU
    avoid_outsiders: bool = False
    multi_user: bool = False
    pool: str = ""


class Station:
    def __init__(self, settings: Settings, store: Store, state: State, source: Source) -> None:
        if missing := [index for index in settings.devices if index >= source.count]:
            raise InputError(f"this machine has no GPU {missing[0]}.\nChoose from 0 to {source.count - 1}.")
        self.store, self.state, self.timings = store, state, config.timings()
        self.inventory = Inventory(source, settings.devices or range(source.count), state.wake)
        self.standing = Standing()
        self.handles: dict[str, Handle] = {}  # runs that have not been reported
        self.unseen: dict[str, str] = {}  # directories and batches that it has to leave
        self.redis_run = ""  # the run of Redis that knows all of ours
        self._node = Node(
            id=state.id,
            name=settings.name,
            user=None if settings.multi_user else config.user_name(),
            version=__version__,
            host=config.host_name(),
            pool=settings.pool,
            jobs_per_gpu=settings.jobs_per_gpu,
            avoid_outsiders=settings.avoid_outsiders,
            cpu_slots=len(os.sched_getaffinity(0)),
            offline_after_s=self.timings.offline_after,
        )
        self.name, self.user, self.host = settings.name, self._node.user, self._node.host

    def running(self) -> list[Handle]:
        return [handle for handle in self.handles.values() if not handle.ending]

    def running_keys(self) -> set[str]:
        return {handle.run.key for handle in self.running()}

    def look(self) -> None:
        self.inventory.look(self.running_keys())

    def node(self) -> Node:
        """This node as of the last look."""
        runs = [handle.run for handle in self.running()]
        return replace(
            self._node,
            gpus=tuple(map(_advertised, self.inventory.gpus.values())),
            cpu_slots=self._node.cpu_slots - sum(not run.placement.uuids for run in runs),
            ram_room_mib=spare_ram_mib() - sum(max(0, run.expected_ram_mib - run.meter.ram_mib) for run in runs),
            problem=self.standing.problem or self.state.disk_problem(),
            refusals=self.unseen | self.standing.refusals,
        )


def _advertised(gpu: Gpu) -> Gpu:
    largest = sorted(gpu.processes, key=lambda process: -(process.mem_mib or 0))[:MOST_PROCESSES]
    return replace(gpu, processes=tuple(map(_without_arguments, largest))) if gpu.processes else gpu


def _without_arguments(process: Process) -> Process:
    """Bash has filled in a job's secret variables by now, and an advert is public."""
    if not process.claim or not process.command:
        return process
    program, *rest = process.command.split() or [""]
    return replace(process, command=" ".join([program, *[word for word in rest[:2] if word.endswith(".py")]]))
