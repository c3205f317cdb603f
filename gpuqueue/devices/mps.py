"""Corrects what the driver says of processes under MPS, NVIDIA's server that runs its clients' work on the GPU."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from gpuqueue.model.gpus import Process

SERVER = "nvidia-cuda-mps-server"


def mark(processes: Sequence[Process], clients: Collection[int] = ()) -> tuple[Process, ...]:
    """Return the processes of one GPU, with the compute of MPS clients as unknown.

    The driver books their work on the server, so their own figure is 0 however hard they work, and a busy server is no
    outsider. `clients` are the pids that the driver lists as such. Not every driver does, so any idle process beside
    the server may be one.
    """
    servers = {process.pid for process in processes if process.runs(SERVER)}
    computing = [process for process in processes if not process.graphics and process.pid not in servers]
    if not (unknown := {p.pid for p in computing if not p.util and (servers or p.pid in clients)}):
        return tuple(processes)
    return tuple(
        replace(p, util=None if p.pid in unknown else p.util, graphics=p.graphics or p.pid in servers)
        for p in processes
    )
