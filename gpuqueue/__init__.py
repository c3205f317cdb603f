"""A GPU job queue for research labs. The names in `__all__`, and `gpuqueue.compat`, are the public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuqueue.client import Client
    from gpuqueue.errors import GpuqueueError, InputError, Unreachable, WaitTimeout
    from gpuqueue.model import Job
    from gpuqueue.pick import pick_gpus

__version__ = "0.1.0"
__all__ = ["Client", "GpuqueueError", "InputError", "Job", "Unreachable", "WaitTimeout", "pick_gpus"]

# Loaded on first use: importing redis takes longer than most commands do.
_HOMES = {"Client": "client", "Job": "model", "pick_gpus": "pick"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'gpuqueue' has no attribute {name!r}")
    return getattr(import_module(f"gpuqueue.{_HOMES.get(name, 'errors')}"), name)
