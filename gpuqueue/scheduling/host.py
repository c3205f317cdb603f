"""The rules for whether a node has the cores and the host memory for a job. Both are reserved, and not enforced."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from gpuqueue.model.jobs import Request
from gpuqueue.model.nodes import Node
from gpuqueue.model.units import format_size, plural
from gpuqueue.scheduling.need import Need

EMPTY_SHARE = 0.9  # the share of a node's offer that an empty node has free; the system takes the rest


def asks(request: Request) -> bool:
    """Return whether the job reserves cores or host memory, by an option or by an `#SBATCH` line."""
    return bool(request.cpus or request.ram_mib or request.wished_cpus or request.wished_ram_mib)


def cores(request: Request, node: Node) -> int:
    """Return the cores that the job reserves. A wish is capped to the node's offer."""
    return request.cpus or min(request.wished_cpus, node.cpus or 0)


def ram_mib(request: Request, node: Node) -> int:
    """Return the host memory that the job reserves, by the same rule."""
    return request.ram_mib or min(request.wished_ram_mib, node.ram_mib or 0)


def cores_wanted(request: Request, node: Node) -> int:
    """Return the cores that must be free. A job with no GPU counts as one, or nothing would bound such jobs."""
    return cores(request, node) or int(not request.gpus)


def ram_wanted_mib(need: Need, node: Node) -> int:
    """Return the host memory that must be free: what the job reserves, or else what its kind was seen to take."""
    return ram_mib(need.request, node) or need.waiting.estimate.ram_mib


def has_jobs(node: Node) -> bool:
    return node.cpu_slots < (node.cpus or 0) or any(gpu.claims for gpu in node.gpus)


def lacks_cores(request: Request, node: Node) -> bool:
    return (wanted := cores_wanted(request, node)) > 0 and node.cpu_slots < wanted


def lacks_ram(need: Need, node: Node) -> bool:
    if (room_mib := node.ram_room_mib) is None or room_mib >= max(1, ram_wanted_mib(need, node)):
        return False
    # A wish, or what a kind took on a larger node, must not keep a job off an empty node for ever.
    least_mib = EMPTY_SHARE * (node.ram_mib or 0) if need.request.ram_mib else 0
    return room_mib <= least_mib or has_jobs(node)


def after_start(need: Need, node: Node) -> Node:
    """Return the node with the job's cores and host memory taken."""
    room_mib = None if node.ram_room_mib is None else node.ram_room_mib - ram_wanted_mib(need, node)
    return replace(node, cpu_slots=node.cpu_slots - cores_wanted(need.request, node), ram_room_mib=room_mib)


def after_end(node: Node, keys: Collection[str]) -> Node:
    """Return the node with the cores and host memory that these attempts on its GPUs have reserved given back."""
    ended = {claim.key: claim for gpu in node.gpus for claim in gpu.claims if claim.key in keys}.values()
    room_mib = None if node.ram_room_mib is None else node.ram_room_mib + sum(claim.ram_mib for claim in ended)
    return replace(node, cpu_slots=node.cpu_slots + sum(claim.cpus for claim in ended), ram_room_mib=room_mib)


def capped_wishes(request: Request, nodes: Sequence[Node]) -> Iterator[str]:
    """Yield a note for each thing that the job's `#SBATCH` lines want more of than some node offers."""
    cure = "a job there reserves all that the node offers"
    least = min(filter(None, (node.cpus for node in nodes)), default=0)
    if not request.cpus and 0 < least < request.wished_cpus:
        yield f"the script asks for {plural(request.wished_cpus, 'core')}, and a node has {least}: {cure}"
    least = min(filter(None, (node.ram_mib for node in nodes)), default=0)
    if not request.ram_mib and 0 < least < request.wished_ram_mib:
        asked = format_size(request.wished_ram_mib)
        yield f"the script asks for {asked} of host memory, and a node has {format_size(least)}: {cure}"
