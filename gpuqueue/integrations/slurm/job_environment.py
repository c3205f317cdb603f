"""Makes the environment of a job's script and tasks: Slurm's variables, and those of the queue's that do no harm."""

import re
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from gpuqueue.integrations.slurm.allocation import RUNS_PICKLED_CALL, Allocation, Order
from gpuqueue.remote.threads import start_thread

THREADS = "OMP_NUM_THREADS"
# The queue sets these for a command that runs once on each node. Here the script says what runs where.
PER_NODE_VARIABLES = ("RANK", "WORLD_SIZE", "NODE_RANK", "PET_NNODES", "PET_NODE_RANK")
LOOKUP_TIMEOUT_S = 2


def users_values(env: Mapping[str, str]) -> dict[str, str]:
    """Return a submitter's own values of the variables that the queue sets too. The runner cannot tell them apart."""
    return {name: env[name] for name in ("MASTER_ADDR", "MASTER_PORT", THREADS) if name in env}


def for_script(env: Mapping[str, str], order: Order, peers: Sequence[Mapping[str, Any]], host: str) -> dict[str, str]:
    """Return what a job keeps of `env`, which has the queue's variables and Slurm's.

    Slurm sets no MASTER_ADDR or MASTER_PORT. submitit and DINOv2 refuse to start with them, and they and Lightning
    make a port of their own from the job's id. So a job has these two only if it would lack them otherwise. The port
    in PET_MASTER_PORT, which only torchrun reads, always stays.
    """
    address = env["MASTER_ADDR"] if len(peers) > 1 else "127.0.0.1"
    meeting = {"MASTER_ADDR": address, "MASTER_PORT": env["MASTER_PORT"]}
    dropped = (*meeting, *(PER_NODE_VARIABLES if len(peers) > 1 else ()))
    kept = {name: value for name, value in env.items() if name not in dropped}
    kept |= {name: value for name, value in meeting.items() if _reads_unset(order.script, name)}
    # Programs take the first node's name for its address.
    first = peers[0]["name"]
    is_call = bool(RUNS_PICKLED_CALL.search(order.script))
    is_this_host = len(peers) == 1 and first == host and not is_call
    if not is_this_host and not _resolves_to(first, address, or_any=first == host):
        if is_call:
            kept["SLURM_JOB_NODELIST"] = ",".join([address, *(peer["name"] for peer in peers[1:])])
        else:
            kept["MASTER_ADDR"] = address
    return kept | order.variables


def _reads_unset(script: str, name: str) -> bool:
    """Return whether the script's first use of a variable reads it, as `PORT=${MASTER_PORT:-29500}` does."""
    lines = (line for line in script.split("\n") if name in line and not line.lstrip().startswith("#"))
    return bool(re.search(rf"\$\{{?{name}\b", next(lines, "")))


def _resolves_to(name: str, address: str, or_any: bool) -> bool:
    """Return whether the name stands for this address or, with `or_any`, for any. A name server may never answer."""
    found: list[object] = []

    def look_up() -> None:
        with suppress(OSError, ValueError):
            found.extend(info[4][0] for info in socket.getaddrinfo(name, None))

    start_thread(look_up).join(LOOKUP_TIMEOUT_S)
    return bool(found) if or_any else address in found


def has_own_threads(env: Mapping[str, str], order: Order, allocation: Allocation) -> bool:
    """Return whether the script's number of threads is the user's, though it may equal the one that the queue gives.

    `srun` sees by itself when the script has set another number.
    """
    queues = str(allocation.cpus)
    may_set_same = re.search(rf"""^[^#\n]*\b{THREADS}=["']?(?:{queues}\b|\$(?!\{{{THREADS}))""", order.script, re.M)
    return THREADS in order.variables or env.get(THREADS, queues) != queues or bool(may_set_same)
