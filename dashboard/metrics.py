"""The cluster as Prometheus series. A figure that is not known has no sample."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from gpuqueue.client.views import NODE_STATES, View
from gpuqueue.dashboard import shares
from gpuqueue.errors import GpuqueueError
from gpuqueue.hardware import Gpu
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import EVERY_ID
from gpuqueue.text import printable

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MIB = 1024**2
GPU = ("node", "gpu")
# name: (labels, meaning)
SERIES = {
    "up": ((), "1 if Redis answers."),
    "jobs": (("state",), "Jobs that Redis holds."),
    "node_state": (("node", "state"), "1 for the state that the node is in."),
    "gpu_available": (GPU, "1 if the GPU and its worker answer."),
    "gpu_jobs": (GPU, "Jobs on the GPU."),
    "gpu_utilization_ratio": (GPU, "Share of the GPU's compute in use."),
    "gpu_memory_total_bytes": (GPU, "The GPU's memory."),
    "gpu_memory_jobs_bytes": (GPU, "Memory that jobs hold."),
    "gpu_memory_untaken_bytes": (GPU, "Memory that is reserved but not yet taken."),
    "gpu_memory_outside_bytes": (GPU, "Memory that processes outside the queue hold."),
    "gpu_memory_room_bytes": (GPU, "Memory that can still be promised."),
    "user_gpus": (("user",), "GPUs that the user is on, through the queue or by hand."),
}

Sample = tuple[str, tuple[str, ...], float | None]


def _gpu_figures(gpu: Gpu) -> dict[str, float | None]:
    parts = shares.split(gpu)
    sizes = {"total_mib": gpu.total_mib} | (parts._asdict() if parts else {})
    return {
        "gpu_jobs": sum(claim.job is not None for claim in gpu.claims),
        "gpu_utilization_ratio": None if gpu.util is None else gpu.util / 100,
    } | {f"gpu_memory_{name.removesuffix('_mib')}_bytes": mib and mib * MIB for name, mib in sizes.items()}


def _samples(view: View) -> Iterator[Sample]:
    yield "up", (), 1
    yield from (("jobs", (state,), count) for state, count in view.counts([EVERY_ID]).items())
    nodes = view.nodes()
    for node in nodes:
        yield from (("node_state", (node.name, state), node.state == state) for state in NODE_STATES)
        for gpu in node.gpus:
            labels, available = (node.name, str(gpu.index)), node.state != "offline" and not gpu.problem
            yield "gpu_available", labels, available
            if available:
                yield from ((name, labels, value) for name, value in _gpu_figures(gpu).items())
    yield from (("user_gpus", (user,), len(holdings.gpus)) for user, holdings in shares.by_user(nodes).items())


class _Cluster(Collector):
    def __init__(self, store: Store) -> None:
        self.store = store

    def collect(self) -> Iterator[GaugeMetricFamily]:
        families = {
            name: GaugeMetricFamily(f"gpuqueue_{name}", meaning, labels=labels)
            for name, (labels, meaning) in SERIES.items()
        }
        try:
            samples = list(_samples(View(self.store)))
        except GpuqueueError:
            samples = [("up", (), 0)]
        for name, labels, value in samples:
            if value is not None:
                families[name].add_metric(list(map(printable, labels)), value)
        return iter(families.values())


def exposition(store: Store) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Cluster(store))
    return generate_latest(registry)
