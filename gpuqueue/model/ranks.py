"""The ranks of a job across nodes: their keys, and the variables by which their programs find each other."""

import ipaddress
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuqueue.model.jobs import Placement

NODES = "GPUQUEUE_NODES"
NODE_RANK = "GPUQUEUE_NODE_RANK"
# A flag with which each node would train alone, in silence. It is found inside `bash -c` too.
STANDALONE = re.compile(r"(?:torchrun|torch\.distributed\.\w+)\s(?:(?!\.py\s).)*?(--standalone|--nnodes[ =]1(?![\d:]))")
NCCL_INTERFACE = "NCCL_SOCKET_IFNAME"
# A variable would overrule NCCL's own files. The job's bash looks at them, since a home folder may hang.
YIELD_TO_NCCL_CONF = (
    f"""command -p grep -qsE '^({NCCL_INTERFACE}|NCCL_COMM_ID)=' "${{NCCL_CONF_FILE:-$HOME/.nccl.conf}}" """
    f"/etc/nccl.conf && unset {NCCL_INTERFACE}"
)


@dataclass(frozen=True)
class RankCall:
    """A worker's part in a gathering, in which the nodes of one job reserve for it before any of them launches."""

    key: str
    queue_name: str
    rank: int
    plan: tuple[Placement, ...]
    answered: bool = False  # Redis has heard that this worker is ready


def rank_key(run: str, rank: int) -> str:
    """Return the key of one rank of the attempt `run`. lua/lib/attempts.lua has the same rule."""
    return f"{run}-{rank}" if rank else run


def run_of(key: str) -> str:
    """Return the key of the attempt that the rank with this key belongs to."""
    return key.partition("-")[0]


def rank_of(run: str, key: str) -> int:
    return int(key.removeprefix(run).lstrip("-") or 0)


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


def for_rank(
    env: Mapping[str, str], placements: Sequence[Placement], rank: int, name: str, interface: str
) -> dict[str, str]:
    """Return the environment with what torchrun, Lightning, accelerate and plain PyTorch each look for.

    `name` is the same on all ranks, and `interface` is the one that has this rank's address, if any has.
    """
    master, own = (str(ipaddress.ip_address(placements[number].address)) for number in (0, rank))
    port = str(placements[0].port)
    return {
        # Gloo would otherwise offer what the host name resolves to, which is often a loopback address.
        **({"GLOO_SOCKET_IFNAME": interface} if interface else {}),
        # NCCL would pick any that is up, such as a bridge of containers. Without the `=`, eth1 would match eth10.
        **({NCCL_INTERFACE: f"={interface}"} if interface and "NCCL_COMM_ID" not in env else {}),
        # With this one set, Lightning takes its processes to be started already, and waits for them.
        **{key: value for key, value in env.items() if key != "LOCAL_RANK"},
        **dict.fromkeys((NODES, "WORLD_SIZE", "PET_NNODES"), str(len(placements))),
        **dict.fromkeys((NODE_RANK, "NODE_RANK", "RANK", "PET_NODE_RANK"), str(rank)),
        **dict.fromkeys(("MASTER_ADDR", "PET_MASTER_ADDR"), master),
        **dict.fromkeys(("MASTER_PORT", "PET_MASTER_PORT"), port),
        "PET_RDZV_ENDPOINT": f"[{master}]:{port}" if ":" in master else f"{master}:{port}",
        "PET_RDZV_ID": name,
        "PET_LOCAL_ADDR": own,
    }
