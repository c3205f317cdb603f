"""The PyTorch calls that tests/gpu/hold.py makes, with a caching allocator on the fake CUDA driver.

It shows that those checks run. It says nothing about the real PyTorch.
"""

import math
from types import SimpleNamespace
from unittest.mock import MagicMock

from __main__ import MIB, Driver

__version__, version, uint8 = "stand-in", SimpleNamespace(cuda="12.8"), "uint8"
backends, nn = MagicMock(), MagicMock()
_driver, _cached = Driver(), []


class Tensor:
    def __init__(self, block):
        self.block = block

    def __del__(self):
        _cached.append(self.block)


def _empty_cache():
    while _cached:
        block = _cached.pop()
        _driver.blocks.sort(key=lambda one: one is block)
        _driver.free()


def _reserved():
    return sum(size.value for _, size in _driver.blocks)


def zeros(*shape, dtype=None, device=None):
    if not _driver.blocks:
        _driver.start()
    _empty_cache()
    mib = math.prod(shape) // MIB
    try:
        _driver.take(mib)
    except RuntimeError:
        raise RuntimeError(f"CUDA out of memory. Tried to allocate {mib / 1024:.2f} GiB.") from None
    return Tensor(_driver.blocks[-1])


cuda = SimpleNamespace(
    empty_cache=_empty_cache, memory_reserved=_reserved, max_memory_reserved=_reserved, synchronize=lambda: None
)
