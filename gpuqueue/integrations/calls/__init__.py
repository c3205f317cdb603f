"""Runs Python calls as jobs, for `Executor` and the Hydra launcher.

In the caller, `tracker` queues each call and settles its `future`, and `arguments` describes it to the queue. In the
job, `runner` makes the call. The two sides share only `files`, so nothing that is read from Redis is ever unpickled.
"""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

from gpuqueue.errors import GpuqueueError


def require_cloudpickle() -> None:
    """Raise an error that gives the cure, unless this optional library is installed."""
    if not find_spec("cloudpickle"):
        raise GpuqueueError(
            "running Python functions as jobs needs cloudpickle, which is not installed.\n"
            "Run `pip install cloudpickle` in this environment."
        )


def call_each(function: Callable[..., Any], *rows: Sequence[Any]) -> list[Any]:
    """Return the function's result for each row of arguments. This is what a job of `Executor.map` runs."""
    return [function(*args) for args in rows]
