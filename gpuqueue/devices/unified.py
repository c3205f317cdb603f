"""The rules for a board whose GPU uses the host's memory, such as a GB10 or a Jetson.

There is one memory, so what is promised as host memory is no room on the GPU, and the reverse.
"""

from collections.abc import Sequence
from dataclasses import replace

import psutil

from gpuqueue.model.gpus import Claim, Gpu, Process
from gpuqueue.model.resources import system_reserve_mib

MIB = 2**20


def memory(processes: Sequence[Process] | None) -> tuple[int, int | None, int]:
    """Return the GPU's total, used and free MiB. `processes` is None where the driver cannot list them."""
    host = psutil.virtual_memory()
    is_known = processes is not None and all(process.mem_mib is not None for process in processes)
    used_mib = sum(process.mem_mib or 0 for process in processes or ()) if is_known else None
    total_mib = host.total // MIB
    return total_mib, used_mib, max(0, host.available // MIB - system_reserve_mib(total_mib))


def without_host_promises(gpu: Gpu, host_claims: Sequence[Claim]) -> Gpu:
    """Return the GPU, less the host memory that jobs which are not on it were promised and have yet to take."""
    if not gpu.unified or gpu.free_mib is None:
        return gpu
    on_gpu = {claim.key for claim in gpu.claims}
    promised_mib = sum(claim.untaken_ram_mib for claim in host_claims if claim.key not in on_gpu)
    return replace(gpu, free_mib=max(0, gpu.free_mib - promised_mib))
