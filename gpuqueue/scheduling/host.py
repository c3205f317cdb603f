"""Whether a node has the cores, host memory, ports and other resources that a job needs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuqueue.model import ports
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.jobs import Request
from gpuqueue.model.nodes import Node
from gpuqueue.model.resources import CPUS, NO_RESOURCES, RAM, RESOURCES, Resource, Resources
from gpuqueue.scheduling.need import Need

EMPTY_SHARE = 0.9  # the share of a measured resource that an empty node has free; the system takes the rest
# On unified memory, a job that has the whole GPU may take all there is. Jobs as small as `cp` may still run beside it.
BESIDE_WHOLE_GPU_MIB = 1024


def asks(request: Request) -> bool:
    """Return whether the job reserves any resource or port."""
    return bool(request.asked or request.ports)


def _reserved_amount(key: str, request: Request, node: Node) -> int:
    return request.resources[key] or min(request.wished[key], node.offered[key])


def reserved(request: Request, node: Node) -> Resources:
    """Return what the job reserves on this node. A wish is capped to the node's offer."""
    return Resources({key: _reserved_amount(key, request, node) for key in request.asked})


def claimed(request: Request, node: Node) -> Resources:
    """Return what the job's claim holds on this node: what it reserves, and its ports."""
    return reserved(request, node) + ports.as_resources(request.ports)


def taken_port(request: Request, node: Node) -> str | None:
    """Return one of the job's ports that another job holds on the node's machine."""
    return next((port for port in request.ports if node.free[ports.key_of(port)] < 0), None)


def with_ports_taken(request: Request, node: Node) -> Node:
    return replace(node, free=node.free - ports.as_resources(request.ports)) if request.ports else node


def wanted_amount(resource: Resource, need: Need, node: Node) -> int:
    """Return how much must be free: what the job reserves, or else what it is expected to take all the same."""
    if amount := _reserved_amount(resource.key, need.request, node):
        return amount
    if resource is CPUS:
        return int(not need.request.gpus)  # or nothing would bound the jobs that have no GPU
    return need.waiting.estimate.ram_mib if resource is RAM else 0


def ram_from_gpu_mib(need: Need, gpu: Gpu) -> int:
    """Return how much of the GPU's room the job takes as host memory, which it does only on unified memory."""
    if not gpu.unified:
        return 0
    return need.request.resources[RAM.key] or need.request.wished[RAM.key] or need.waiting.estimate.ram_mib


def exceeds_unified_memory(request: Request, gpu: Gpu) -> bool:
    """Return whether the GPU memory and host memory that the job declares are together more than the board has."""
    if not (gpu.unified and request.mem_mib and request.resources[RAM.key]):
        return False
    return request.mem_mib + request.resources[RAM.key] > (gpu.total_mib or 0)


def unified_holdings(node: Node) -> dict[str, Resources]:
    """Return the host memory that each claim has as GPU memory, by its key."""
    claims = (claim for gpu in node.gpus if gpu.unified for claim in gpu.claims)
    return {claim.key: Resources({RAM.key: max(claim.reserved_mib, claim.used_mib)}) for claim in claims}


def beyond_offer(request: Request, node: Node) -> Resource | None:
    """Return a resource of which the job needs more than the whole node offers."""
    if not request.resources:
        return None
    return next((one for one in RESOURCES if request.resources[one.key] > node.offered[one.key]), None)


def beyond_limit(request: Request, node: Node, most: Resources, held: Resources = NO_RESOURCES) -> Resource | None:
    """Return a resource of which the job, with all its ranks on such nodes, would take its user past the `most`."""
    wanted = reserved(request, node)
    limited = (one for one in RESOURCES if one.key in most and one.key in wanted)
    return next((one for one in limited if held[one.key] + request.ranks * wanted[one.key] > most[one.key]), None)


def has_jobs(node: Node) -> bool:
    return node.free[CPUS.key] < node.offered[CPUS.key] or any(gpu.claims for gpu in node.gpus)


def _lacks(resource: Resource, need: Need, node: Node) -> bool:
    wanted, free, offered = wanted_amount(resource, need, node), node.free[resource.key], node.offered[resource.key]
    if not resource.is_measured:
        return wanted > max(0, free)
    if free >= max(1, wanted) or not offered:
        return False
    # A wish, or what a kind took on a larger node, must not keep a job off an empty node for ever.
    least = EMPTY_SHARE * offered if need.request.resources[resource.key] else 0
    return free <= least or has_jobs(node)


def shortage(need: Need, node: Node) -> Resource | None:
    """Return a resource of which too little is free for the job at present. A measured one is named first."""
    lacking = [resource for resource in RESOURCES if _lacks(resource, need, node)]
    return max(lacking, key=lambda resource: resource.is_measured) if lacking else None


def after_start(need: Need, node: Node) -> Node:
    """Return the node with the job's resources taken."""
    taken = Resources({resource.key: wanted_amount(resource, need, node) for resource in RESOURCES})
    node = with_ports_taken(need.request, replace(node, free=node.free - taken))
    return _after_start_on_unified(need, node, taken[RAM.key]) if any(gpu.unified for gpu in node.gpus) else node


def _after_start_on_unified(need: Need, node: Node, ram_mib: int) -> Node:
    """Return the node with the job's GPU memory taken from the host, or else its host memory from the GPU.

    For a job on the GPU, its claim there takes the host memory.
    """
    if not need.request.gpus:
        gpus = (replace(gpu, free_mib=(gpu.free_mib or 0) - ram_mib) if gpu.unified else gpu for gpu in node.gpus)
        return replace(node, gpus=tuple(gpus))
    free_mib = node.free[RAM.key]
    free_mib = min(free_mib, BESIDE_WHOLE_GPU_MIB) if need.whole or need.mib is None else free_mib - need.mib
    return replace(node, free=Resources(node.free | {RAM.key: free_mib}))


def capped_wishes(request: Request, nodes: Sequence[Node]) -> Iterator[str]:
    """Yield a note for each resource that the job's `#SBATCH` lines want more of than some node offers."""
    for resource in RESOURCES:
        least = min(filter(None, (node.offered[resource.key] for node in nodes)), default=0)
        if not request.resources[resource.key] and 0 < least < (wished := request.wished[resource.key]):
            yield (
                f"the script asks for {resource.describe(wished)}, and a node has {resource.figure(least)}: "
                "a job there reserves all that the node offers"
            )
