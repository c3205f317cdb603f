"""Describes the cluster as Prometheus series. A figure that is not known has no sample."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from gpuqueue.client import Client
from gpuqueue.client.jobs import View
from gpuqueue.client.shown_nodes import NODE_STATES
from gpuqueue.dashboard import shares
from gpuqueue.errors import GpuqueueError
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.nodes import Node
from gpuqueue.model.resources import RESOURCES, Resource
from gpuqueue.model.text import printable

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MIB = 1024**2
GPU = ("node", "gpu")
# Each metric's labels and meaning, by its name.
SERIES = {
    "up": ((), "1 if Redis answers."),
    "jobs": (("state",), "Jobs that Redis holds."),
    "node_state": (("node", "state"), "1 for the state that the node is in."),
    "node_ranks": (("node",), "Ranks of jobs across nodes that are on the node's GPUs."),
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


def _names_of(resource: Resource) -> tuple[str, str]:
    """Return the names of the metrics for how much of a resource a node offers, and how much it has left."""
    unit = "_bytes" if resource.is_size else ""
    return f"node_{resource.metric}{unit}", f"node_{resource.metric}_room{unit}"


SERIES |= {
    name: (("node",), f"{resource.label.capitalize()} that {meaning}.")
    for resource in RESOURCES
    for name, meaning in zip(_names_of(resource), ("the node offers", "can still be promised"), strict=True)
}

Sample = tuple[str, tuple[str, ...], float | None]


def _gpu_figures(gpu: Gpu) -> dict[str, float | None]:
    parts = shares.split(gpu)
    sizes = {"total_mib": gpu.total_mib} | (parts._asdict() if parts else {})
    return {
        "gpu_jobs": sum(claim.job is not None for claim in gpu.claims),
        "gpu_utilization_ratio": None if gpu.util is None else gpu.util / 100,
    } | {f"gpu_memory_{name.removesuffix('_mib')}_bytes": mib and mib * MIB for name, mib in sizes.items()}


def _host_figures(node: Node) -> Iterator[tuple[str, int]]:
    for resource in RESOURCES:
        (offered, room), unit = _names_of(resource), MIB if resource.is_size else 1
        yield offered, node.offered[resource.key] * unit
        yield room, max(0, node.free[resource.key]) * unit


def _jobs_on(node: Node) -> set[int]:
    return {claim.job for gpu in node.gpus for claim in gpu.claims if claim.job is not None}


def _samples(view: View) -> Iterator[Sample]:
    yield "up", (), 1
    yield from (("jobs", (state,), count) for state, count in view.counts().items())
    nodes = view.nodes()
    nodes_of = Counter(job for node in nodes for job in _jobs_on(node))
    for node in nodes:
        yield from (("node_state", (node.name, state), node.state == state) for state in NODE_STATES)
        if node.state != "offline":
            yield from ((name, (node.name,), value) for name, value in _host_figures(node))
            yield "node_ranks", (node.name,), sum(nodes_of[job] > 1 for job in _jobs_on(node))
        for gpu in node.gpus:
            labels, available = (node.name, str(gpu.index)), node.state != "offline" and not gpu.problem
            yield "gpu_available", labels, available
            if available:
                yield from ((name, labels, value) for name, value in _gpu_figures(gpu).items())
    yield from (("user_gpus", (user,), len(holdings.gpus)) for user, holdings in shares.by_user(nodes).items())


class _ClusterCollector(Collector):
    def __init__(self, client: Client) -> None:
        self.client = client

    def collect(self) -> Iterator[GaugeMetricFamily]:
        families = {
            name: GaugeMetricFamily(f"gpuqueue_{name}", meaning, labels=labels)
            for name, (labels, meaning) in SERIES.items()
        }
        try:
            samples = list(_samples(View(self.client.connection)))
        except GpuqueueError:
            samples = [("up", (), 0)]
        for name, labels, value in samples:
            if value is not None:
                families[name].add_metric(list(map(printable, labels)), value)
        return iter(families.values())


def exposition(client: Client) -> bytes:
    return generate_latest(_ClusterCollector(client))
