"""Works out how many GPUs a model is spread over, from its sizes of tensor, pipeline and data parallelism."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpuqueue.shell.flags import count_in

# Flags are matched in lower case, without leading dashes, and with `_` for `-`.
# These sizes multiply. Those of experts and of vLLM's decode context divide the same GPUs again.
SIZES = {
    "tensor": r"tensor(?:_model)?_parallel(?:_size|_degree)?|tp_size",
    "pipeline": r"pipeline(?:_model)?_parallel(?:_size|_degree)?|pp_size",
    "context": r"prefill_context_parallel_size|(?<!decode_)context_parallel_size",
    "data": r"data_parallel_size|dp_size",
    "local data": r"data_parallel_size_local",
}
SIZE_FLAG = {size: re.compile(rf"(|.*?[._])(?:{names})") for size, names in SIZES.items()}  # with the model's prefix
# In other programs these can mean anything, such as dropout.
SHORT_FLAGS = {
    "tp": "tensor",
    "pp": "pipeline",
    "pcp": "context",
    "dp": "data",
    "dpl": "local data",
    "num_shard": "tensor",
}
USUAL_TENSOR_SIZES = ("2", "4", "8")
NODE_COUNT_FLAGS = ("nnodes", "num_nodes")
# One setting within a value, as in `pretrained=a/b,tp_size=2` or `{"tp_size": 2}`.
ITEM = re.compile(r"""(?<![^,{\s])["']?([\w.-]+)["']?\s*[=:]\s*["']?([\w.]+)""")


def gpus_per_node(settings: Iterable[tuple[str, str]], is_engine: bool) -> int | None:
    """Return the product of the sizes among a command's flags and values, for each node, or None if it has none.

    `is_engine` says that the program is an inference engine, whose short flags are known.
    """
    values = dict(_with_items(settings))
    has_short_flags = is_engine or values.get("tp") in USUAL_TENSOR_SIZES
    models: dict[str, dict[str, int]] = defaultdict(dict)
    for name, value in values.items():
        if not (number := count_in(value)):
            continue
        if has_short_flags and name in SHORT_FLAGS:
            models[""][SHORT_FLAGS[name]] = number
        for size, flag in SIZE_FLAG.items():
            if match := flag.fullmatch(name):
                models[match[1]][size] = number
    nodes = max(1, *(count_in(values.get(name, "")) for name in NODE_COUNT_FLAGS))
    # With this, SGLang's replicas divide the GPUs of one tensor-parallel group among them.
    has_replicas = values.get("enable_dp_attention", "false").lower() in ("false", "0")
    # Several models, such as a draft and its target, are taken to share their GPUs.
    return max((_gpus(sizes, nodes, has_replicas) for sizes in models.values()), default=None)


def _gpus(sizes: dict[str, int], nodes: int, has_replicas: bool) -> int:
    of_replica = math.prod(sizes.get(size, 1) for size in ("tensor", "pipeline", "context"))
    if "local data" in sizes:
        return of_replica * sizes["local data"]
    return math.ceil(of_replica * (sizes.get("data", 1) if has_replicas else 1) / nodes)


def _with_items(settings: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Yield each setting under its name in one spelling, and then those within its value."""
    for flag, value in settings:
        for name, item in ((flag, value.partition(",")[0]), *ITEM.findall(value)):
            yield name.lstrip("-+").lower().replace("-", "_"), item
