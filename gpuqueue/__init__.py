"""A GPU job queue for research labs. The names in `__all__`, and `gpuqueue.compat`, are the public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpuqueue.version import __version__ as __version__

if TYPE_CHECKING:
    from gpuqueue.client import Client
    from gpuqueue.errors import BatchHeld, GpuqueueError, InputError, JobFailed, Unreachable, WaitTimeout
    from gpuqueue.integrations.executor import Executor
    from gpuqueue.local.pick import pick_gpus
    from gpuqueue.model.jobs import Job

__all__ = [
    "BatchHeld",
    "Client",
    "Executor",
    "GpuqueueError",
    "InputError",
    "Job",
    "JobFailed",
    "Unreachable",
    "WaitTimeout",
    "pick_gpus",
]

# These names are loaded on first use, because importing redis takes longer than most commands do.
_HOMES = {"Client": "client", "Executor": "integrations.executor", "Job": "model.jobs", "pick_gpus": "local.pick"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'gpuqueue' has no attribute {name!r}")
    return getattr(import_module(f"gpuqueue.{_HOMES.get(name, 'errors')}"), name)
