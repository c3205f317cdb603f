"""`sinfo`: lists the nodes, which are all in one partition."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gpuqueue.client import Client, jobs
from gpuqueue.integrations.slurm import PARTITION
from gpuqueue.integrations.slurm.connection import connect
from gpuqueue.integrations.slurm.fields import Field, columns_of, print_columns
from gpuqueue.integrations.slurm.notation import expand_names, format_span
from gpuqueue.integrations.slurm.rows import RowFinder, lab_limits
from gpuqueue.integrations.slurm.terminal import Arguments
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.nodes import Node
from gpuqueue.model.resources import CPUS, RAM
from gpuqueue.model.rules import Limits
from gpuqueue.model.states import ACTIVE_STATES

DEFAULT_FORMAT = "%9P %.5a %.10l %.6D %.6t %N"
SUMMARY = "%9P %.5a %.10l %.16F %N"
BY_NODE = "%{width}N %.6D %.9P %6t"
BY_NODE_LONG = "%{width}N %.6D %.9P %.11T %4c %.8m %{gres_width}G %20E"
SHORT_STATES = {"mixed": "mix", "allocated": "alloc", "draining": "drng", "drained": "drain"}
ADDED_UP = "DNFCA"  # the fields that cover all the nodes of a line; nodes share a line if all its others are equal


class NodeUse(NamedTuple):
    """A node, and the cores that its running jobs have asked for."""

    node: Node
    used_cpus: int

    @property
    def cpus(self) -> int:
        return self.node.offered[CPUS.key]

    @property
    def state(self) -> str:
        if self.node.state == "offline":
            return "down"
        if self.node.state != "up" or self.node.problem:
            return "draining" if self.used_cpus else "drained"
        return "idle" if not self.used_cpus else "allocated" if self.used_cpus >= self.cpus else "mixed"

    @property
    def takes_jobs(self) -> bool:
        return self.state in ("idle", "mixed", "allocated")

    @property
    def gres(self) -> str:
        counts = Counter(model_name(gpu) for gpu in self.node.gpus if not gpu.sliced)
        kinds = (":".join(filter(None, ("gpu", model, str(count)))) for model, count in counts.items())
        return ",".join(kinds) or "(null)"


def model_name(gpu: Gpu) -> str:
    """Return the model as Slurm finds it from the driver, such as `nvidia_h100_80gb_hbm3`."""
    return "_".join(gpu.name.lower().split())


def node_uses(client: Client) -> list[NodeUse]:
    running = RowFinder(client).read(jobs.find_stored(client.connection, ACTIVE_STATES))
    return [
        NodeUse(node, sum(row.allocation.cpus for row in running if node.name in row.nodes))
        for node in jobs.View(client.connection).nodes()
    ]


def _node_counts(uses: Sequence[NodeUse]) -> list[int]:
    """Return how many are in use, idle, out of service, and there in all."""
    busy, idle = sum(use.used_cpus > 0 for use in uses), sum(use.state == "idle" for use in uses)
    return [busy, idle, len(uses) - busy - idle, len(uses)]


def _cpu_counts(uses: Sequence[NodeUse]) -> str:
    busy, total = sum(min(use.used_cpus, use.cpus) for use in uses), sum(use.cpus for use in uses)
    idle = sum(max(0, use.cpus - use.used_cpus) for use in uses if use.takes_jobs)
    return f"{busy}/{idle}/{total - busy - idle}/{total}"


FIELDS: Sequence[Field[Sequence[NodeUse]]] = (
    Field("P", "partition", "PARTITION", lambda _: f"{PARTITION}*"),
    Field("R", "partitionname", "PARTITION", lambda _: PARTITION),
    Field("a", "available", "AVAIL", lambda _: "up"),
    Field("f", "features", "AVAIL_FEATURES", lambda _: "(null)"),
    Field("D", "nodes", "NODES", len),
    Field("N", "nodelist", "NODELIST", lambda uses: ",".join(use.node.name for use in uses)),
    Field("F", "nodeaiot", "NODES(A/I/O/T)", lambda uses: "/".join(map(str, _node_counts(uses)))),
    Field("A", "nodeai", "NODES(A/I)", lambda uses: "/".join(map(str, _node_counts(uses)[:2]))),
    Field("C", "cpusstate", "CPUS(A/I/O/T)", _cpu_counts),
    Field("n", "nodehost", "HOSTNAMES", lambda uses: uses[0].node.name if uses else ""),
    Field("T", "statelong", "STATE", lambda uses: uses[0].state if uses else "n/a"),
    Field("t", "statecompact", "STATE", lambda uses: SHORT_STATES.get(uses[0].state, uses[0].state) if uses else "n/a"),
    Field("c", "cpus", "CPUS", lambda uses: uses[0].cpus if uses else 0),
    Field("m", "memory", "MEMORY", lambda uses: uses[0].node.offered[RAM.key] if uses else 0),
    Field("G", "gres", "GRES", lambda uses: uses[0].gres if uses else "(null)"),
    Field("E", "reason", "REASON", lambda uses: (uses and uses[0].node.problem) or "none"),
)


def _time_fields(limits: Limits) -> list[Field[Sequence[NodeUse]]]:
    """Return the fields of the longest time limit that a job may ask for, and of the one that it gets unasked."""
    longest, default = (
        seconds and format_span(seconds, True) for seconds in (limits.max_time_s, limits.default_time_s)
    )
    return [
        Field("l", "time", "TIMELIMIT", lambda _: longest or "infinite"),
        Field("L", "defaulttime", "DEFAULTTIME", lambda _: default or "n/a"),
    ]


def main(words: Sequence[str]) -> int:
    letters = "".join(field.letter for field in (*FIELDS, *_time_fields(Limits())))
    parser = Arguments(f"List nodes. -o takes the letters {letters}")
    parser.switches("-h --noheader", "-N --Node", "-l --long", "-s --summarize", "-a --all", "-e --exact")
    parser.lists("-p --partition", "-t --states")
    parser.add_argument("-n", "--nodes", type=expand_names, default=[])
    parser.add_argument("-o", "--format")
    parser.add_argument("-O", "--Format")
    asked = parser.read(words)
    states, client = {state.lower() for state in asked.states}, connect()
    uses = [
        use
        for use in node_uses(client)
        if use.node.name in (asked.nodes or [use.node.name])
        and (not states or states & {use.state, SHORT_STATES.get(use.state)})
    ]
    by_node = (BY_NODE_LONG if asked.long else BY_NODE).format(
        width=max([8, *(len(use.node.name) for use in uses)]) + 1,
        gres_width=max([12, *(len(use.gres) for use in uses)]),
    )
    default = by_node if asked.Node or asked.long else SUMMARY if asked.summarize else DEFAULT_FORMAT
    columns = columns_of([*FIELDS, *_time_fields(lab_limits(client))], asked.format or default, asked.Format)
    lines: dict[object, list[NodeUse]] = {}
    for use in uses:
        alike = tuple(column.field.value([use]) for column in columns if column.field.letter not in ADDED_UP)
        lines.setdefault(use.node.name if asked.Node else alike, []).append(use)
    if asked.long and not asked.noheader:
        print(time.ctime())
    groups: Sequence[Sequence[NodeUse]] = list(lines.values()) or ([] if asked.Node else [[]])
    print_columns(columns, groups, not asked.noheader)
    return 0
