"""The resources of a host that jobs reserve, such as cores. They are reserved and not enforced.

A row of RESOURCES gives a resource its options for `submit` and `worker`, its place in the scheduler's checks, and its
figures in `ls`, `show`, `usage`, the page and the metrics. `worker/node/host.py` says how much of it a machine has,
and `Job` has a field named by its key. GPU memory is not among them, since it belongs to a card.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gpuqueue.model.units import format_size, plural


class Resource(NamedTuple):
    key: str  # its name in JSON and in storage
    option: str  # its flag, without the dashes
    noun: str  # in the singular if it is counted
    metric: str  # its name in Prometheus, after `node_`
    usage_field: str  # the name of its hours in `usage --json`
    usage_heading: str  # the same in the table
    is_size: bool = False  # its amounts are MiB; otherwise they are counts
    is_measured: bool = False  # every job takes some, reserved or not, so a node measures how much is free

    @property
    def label(self) -> str:
        """Return, for example, `cores` or `host memory`."""
        return self.noun if self.is_size else f"{self.noun}s"

    def figure(self, amount: int) -> str:
        """Return, for example, `4` or `32.0 GiB`."""
        return format_size(amount) if self.is_size else str(amount)

    def describe(self, amount: int) -> str:
        """Return, for example, `4 cores` or `32.0 GiB of host memory`."""
        return f"{format_size(amount)} of {self.noun}" if self.is_size else plural(amount, self.noun)


CPUS = Resource("cpus", "cpus", "core", metric="cores", usage_field="core_hours", usage_heading="CORE-HOURS")
RAM = Resource(
    "ram_mib",
    "ram",
    "host memory",
    metric="memory",
    usage_field="ram_gib_hours",
    usage_heading="HOST GIB-HOURS",
    is_size=True,
    is_measured=True,
)
RESOURCES = (CPUS, RAM)
SYSTEM_SHARE, MIN_SYSTEM_MIB = 0.03, 512


def system_reserve_mib(total_mib: int) -> int:
    """Return how much of a host's memory is kept for the system, and promised to no job."""
    return max(int(total_mib * SYSTEM_SHARE), MIN_SYSTEM_MIB)


class Resources(dict[str, int]):
    """An amount of each resource, by its key. One that is left out is 0. Like a tuple, it is never changed.

    A claim has its ports here too (see `ports.py`). No node offers those, so one that is taken has less than 0 free.
    """

    def __init__(self, amounts: Mapping[str, int] | Iterable[tuple[str, int]] = (), /, **more: int) -> None:
        # One order and no zeros, since a queue is named after its request's JSON.
        super().__init__(sorted((key, amount) for key, amount in dict(amounts, **more).items() if amount))

    def __missing__(self, key: str) -> int:
        return 0

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self.items()))

    def __add__(self, other: "Resources") -> "Resources":
        return Resources({key: self[key] + other[key] for key in {*self, *other}})

    def __sub__(self, other: "Resources") -> "Resources":
        return Resources({key: self[key] - other[key] for key in {*self, *other}})

    def or_else(self, fallback: "Resources") -> "Resources":
        """Return these amounts, with those of `fallback` for the resources that are left out."""
        return Resources({**fallback, **self}) if fallback else self

    def describe(self) -> list[str]:
        """Return each amount in words."""
        return [resource.describe(self[resource.key]) for resource in RESOURCES if resource.key in self]


NO_RESOURCES = Resources()
