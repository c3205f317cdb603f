"""Works out the nodes, tasks and GPUs of a job or a step from the options that count them."""

import math
from dataclasses import dataclass

from gpuqueue.errors import InputError
from gpuqueue.integrations.slurm.flags import Flags
from gpuqueue.integrations.slurm.terminal import say
from gpuqueue.shell.slurm import GPU_FLAGS, GpuRequest, parse_count, parse_gpus, parse_node_range


@dataclass(frozen=True)
class Shape:
    """The counts that the options give. One that is not given is None."""

    nodes: range | None = None
    tasks: int | None = None
    tasks_per_node: int | None = None
    tasks_per_gpu: int | None = None
    gpus: int | None = None  # on all the nodes together
    gpus_per_node: int | None = None
    gpus_per_task: int | None = None
    gpu_model: str = ""

    @property
    def node_counts(self) -> range:
        """Return the numbers of nodes that a new job could have, fewest first."""
        return self.nodes or range(1, (self.tasks or self.gpus or 1) + 1)

    def tasks_on(self, nodes: int) -> int | None:
        """Return the number of tasks on this many nodes together, or None if no option says."""
        gpus = self.gpus or nodes * (self.gpus_per_node or 0)
        return self.tasks or gpus * (self.tasks_per_gpu or 0) or nodes * (self.tasks_per_node or 0) or None

    def gpus_on_each(self, nodes: int, tasks_per_node: int) -> int | None:
        """Return how many GPUs each of this many nodes needs, or None if no option says."""
        counts = (
            self.gpus_per_node,
            self.gpus and math.ceil(self.gpus / nodes),
            self.gpus_per_task and self.gpus_per_task * tasks_per_node,
            self.tasks_per_gpu and math.ceil(tasks_per_node / self.tasks_per_gpu),
        )
        return max((count for count in counts if count is not None), default=None)


def read_shape(flags: Flags) -> Shape:
    tasks, tasks_per_node = flags.read("--ntasks", parse_count), flags.read("--ntasks-per-node", parse_count)
    tasks_per_gpu = flags.read("--ntasks-per-gpu", parse_count)
    if tasks_per_gpu and (others := sorted(flags.given.keys() & {"--ntasks-per-node", "--gpus-per-task"})):
        raise InputError(f"--ntasks-per-gpu is mutually exclusive with {others[0]}.\nGive one of the two.")
    nodes = _fit_nodes_to_tasks(flags.read("--nodes", parse_node_range), tasks, tasks_per_node)
    requests = {flag: request for flag in GPU_FLAGS if (request := _read_gpus(flags, flag))}
    if flags.text("--gres").lower() == "none":
        return Shape(nodes, tasks, tasks_per_node, gpus_per_node=0)
    counts = {flag: request.number for flag, request in requests.items()}
    return Shape(
        nodes,
        tasks,
        tasks_per_node,
        tasks_per_gpu,
        gpus=counts.get("--gpus"),
        gpus_per_node=max((counts[flag] for flag in ("--gres", "--gpus-per-node") if flag in counts), default=None),
        gpus_per_task=counts.get("--gpus-per-task"),
        gpu_model=next((request.model for request in reversed(requests.values()) if request.model), ""),
    )


def _fit_nodes_to_tasks(nodes: range | None, tasks: int | None, tasks_per_node: int | None) -> range | None:
    """Return those of the numbers of nodes that hold all the tasks, and leave no node without one."""
    if tasks and tasks_per_node:
        fewest = math.ceil(tasks / tasks_per_node)
        if nodes and nodes[-1] < fewest:
            raise InputError(
                f"{tasks} tasks do not fit on {nodes[-1]} nodes with {tasks_per_node} each.\nCorrect --ntasks."
            )
        nodes = range(max(fewest, nodes.start), nodes.stop) if nodes else range(fewest, fewest + 1)
    if not (tasks and nodes):
        return nodes
    if tasks < nodes.start:
        say(f"warning: can't run {tasks} processes on {nodes.start} nodes, setting nnodes to {tasks}")
    return range(min(tasks, nodes.start), min(tasks + 1, nodes.stop))


def _read_gpus(flags: Flags, flag: str) -> GpuRequest | None:
    value = flags.text(flag)
    parts = [part for part in value.split(",") if part and part.lower() != "none"]
    requests = {part: parse_gpus(flag, part) for part in parts}
    if others := [part for part, request in requests.items() if not request]:
        say(f"warning: {flag}={','.join(others)} has no effect in gpuqueue")
    if len(of_gpus := [request for request in requests.values() if request]) > 1:
        raise InputError(f"{flag}={value} is not supported: a job asks for one model of GPU.\nName one, or none.")
    return of_gpus[0] if of_gpus else None
