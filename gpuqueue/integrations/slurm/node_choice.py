"""Chooses how many nodes a new job gets, from those that the queue knows."""

from collections.abc import Sequence

from gpuqueue.errors import InputError
from gpuqueue.integrations.slurm.allocation import Allocation
from gpuqueue.integrations.slurm.flags import Flags
from gpuqueue.integrations.slurm.notation import expand_names
from gpuqueue.model.gpu_models import matches
from gpuqueue.model.nodes import Node
from gpuqueue.model.resources import CPUS, RAM
from gpuqueue.model.units import plural


class AllowedNodes:
    """The nodes that `--nodelist` and `--exclude` leave to a job."""

    def __init__(self, flags: Flags, known: Sequence[Node]) -> None:
        self._wanted = flags.read("--nodelist", expand_names)
        unwanted = flags.read("--exclude", expand_names) or []
        self._known = known
        self.nodes = [
            node for node in known if node.name in (self._wanted or [node.name]) and node.name not in unwanted
        ]

    @property
    def names(self) -> list[str] | None:
        """Return their names, or None if the job may run on any node."""
        is_limited = self._wanted or len(self.nodes) < len(self._known)
        return ([node.name for node in self.nodes] or self._wanted) if is_limited else None

    def first_that_fits(self, choices: Sequence[Allocation]) -> Allocation:
        """Return the first of the allocations that these nodes could hold if they were empty.

        If there is none, the job waits for nodes to join. As in Slurm, it is an error if no node has its GPUs.
        """
        for nodes in ([node for node in self.nodes if node.state == "up"], self.nodes):
            for choice in choices:
                if sum(_has_gpus(node, choice) and _has_host_for(node, choice) for node in nodes) >= choice.nodes:
                    return choice
        for choice in choices:
            if sum(_has_gpus(node, choice) for node in self.nodes) >= choice.nodes:
                return choice
        first = choices[0]
        if self._known and not any(_has_gpus(node, first) for node in self.nodes):
            gpus = plural(first.gpus, f"{first.gpu_model} GPU".strip())
            lack = f"has {gpus}" if self.nodes else "is among those allowed"
            lack += ", and the job cannot be spread evenly over several" * (len(choices) > 1)
            raise InputError(
                f"Requested node configuration is not available: no node {lack}.\nSee `sinfo -No '%N %G'`."
            )
        return first


def _has_gpus(node: Node, allocation: Allocation) -> bool:
    # A program can use only one MIG slice, so those go to jobs on one GPU.
    usable = [gpu for gpu in node.gpus if not gpu.sliced and (gpu.parent is None or allocation.gpus == 1)]
    return sum(matches(allocation.gpu_model, gpu) for gpu in usable) >= allocation.gpus


def _has_host_for(node: Node, allocation: Allocation) -> bool:
    return node.offered[CPUS.key] >= allocation.cpus and node.offered[RAM.key] >= (allocation.ram_mib or 0)
