"""Works out how the cluster will look once some attempts have ended."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from gpuqueue.memory.meter import FULL_UTIL
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.nodes import Node
from gpuqueue.model.resources import NO_RESOURCES, Resources
from gpuqueue.scheduling.host import unified_holdings
from gpuqueue.scheduling.snapshot import Snapshot


def gpu_without(gpu: Gpu, keys: Collection[str]) -> Gpu:
    """Return the GPU as it would be if the attempts with these keys had ended."""
    left = tuple(claim for claim in gpu.claims if claim.key not in keys)
    if len(left) == len(gpu.claims):
        return gpu
    freed_mib = sum(claim.used_mib for claim in gpu.claims if claim.key in keys)
    # The GPU stays busy unless the remaining jobs are known to leave compute free.
    may_fill = gpu.outsiders or sum(FULL_UTIL if claim.util is None else claim.util for claim in left) >= FULL_UTIL
    return replace(gpu, claims=left, free_mib=(gpu.free_mib or 0) + freed_mib, busy=gpu.busy and may_fill)


def shares_host(node: Node, other: Node) -> bool:
    """Return whether two nodes draw on the same cores, host memory and ports."""
    return node.id == other.id or (bool(node.machine) and node.machine == other.machine)


def freed_on(node: Node, nodes: Iterable[Node]) -> dict[str, Resources]:
    """Return what the node's host gets back at the end of each attempt on its machine, by the attempt's key."""
    freed = {claim.key: claim.resources for gpu in node.gpus for claim in gpu.claims}
    freed |= {one.key: one.reserved for other in nodes if shares_host(node, other) for one in other.holdings}
    freed |= {one.key: one.taken for one in node.holdings}
    return freed | {key: freed[key] + ram for key, ram in unified_holdings(node).items()}


def node_without(node: Node, keys: Collection[str], freed: Mapping[str, Resources]) -> Node:
    """Return the node as it would be if these attempts had ended. `freed` is the result of `freed_on`."""
    if not (ended := [amounts for key, amounts in freed.items() if key in keys]):
        return node
    return replace(
        node,
        gpus=tuple(gpu_without(gpu, keys) for gpu in node.gpus),
        free=node.free + sum(ended, NO_RESOURCES),
        holdings=tuple(one for one in node.holdings if one.key not in keys),
    )


def without_attempts(snapshot: Snapshot, keys: Collection[str]) -> Snapshot:
    """Return the snapshot as it would be if these attempts had ended."""
    gpus = (gpu for node in snapshot.nodes for gpu in node.gpus)
    gone = {(claim.key, claim.user, gpu.uuid) for gpu in gpus for claim in gpu.claims if claim.key in keys}
    ended = [one for node in snapshot.nodes for one in node.holdings if one.key in keys]
    shares = {
        user: replace(
            share,
            jobs_on=Counter(share.jobs_on) - Counter(uuid for _, owner, uuid in gone if owner == user),
            reserved=share.reserved - sum((one.reserved for one in ended if one.user == user), NO_RESOURCES),
        )
        for user, share in snapshot.shares.items()
    }
    with_ends = [node for node in snapshot.nodes if any(one.key in keys for one in node.holdings)]
    nodes = [node_without(node, keys, freed_on(node, with_ends)) for node in snapshot.nodes]
    return replace(snapshot, nodes=nodes, shares=shares)
