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
}
# A process that is told its own place among several is only one of them.
RANK_FLAG = {
    size: re.compile(rf"(?:.*[._])?(?:{names})_(?:rank|id|idx|index)")
    for size, names in {
        "tensor": r"tensor(?:_model)?_parallel|tp",
        "pipeline": r"pipeline(?:_model)?_parallel|pp",
        "data": r"data_parallel|dp|shard",
    }.items()
}
# The sizes that a converter is given, and those with such a prefix, say how a checkpoint is cut into files.
CONVERTER = re.compile(r"convert|merge|reshard|export|(?:2|_to_)(?:hf|megatron|mcore)", re.IGNORECASE)
CHECKPOINT_PREFIX = re.compile(r"(?:target|source|src|dst|load|save|ckpt|checkpoint)_")
# The value of such a flag names or describes a run, even if it reads like a setting.
LABEL_FLAG = re.compile(
    r"(?:.*[._])?(?:\w*name|id|tag|label|group|project|metadata|note|comment|suffix|prefix|dir|path|file)s?"
)
USUAL_TENSOR_SIZES = ("2", "4", "8")
NODE_COUNT_FLAGS = ("nnodes", "num_nodes")
# One setting within a value, as in `pretrained=a/b,tp_size=2` or `{"tp_size": 2}`.
ITEM = re.compile(r"""(?<![^,{\s])["']?([\w.-]+)["']?\s*[=:]\s*["']?([\w.]+)""")


def gpus_per_node(settings: Iterable[tuple[str, str]], is_engine: bool, uses_engine: bool) -> int | None:
    """Return the product of the sizes among a command's flags and values, for each node, or None if it has none.

    `is_engine` says that the program is an inference engine, whose short flags are known, and `uses_engine` that it
    imports one.
    """
    values = dict(_with_items(settings))
    if is_engine and "num_shard" in values:  # TGI's name; in other programs the shards are of data
        values["tp"] = values["num_shard"]
    has_engine = is_engine or uses_engine
    has_short_flags = has_engine or values.get("tp") in USUAL_TENSOR_SIZES
    models: dict[str, dict[str, int]] = defaultdict(dict)
    for name, value in values.items():
        if not (number := count_in(value)):
            continue
        if has_short_flags and name in SHORT_FLAGS:
            models[""][SHORT_FLAGS[name]] = number
        for size, flag in SIZE_FLAG.items():
            # To an engine, a target is the model that checks a draft.
            if (match := flag.fullmatch(name)) and (has_engine or not CHECKPOINT_PREFIX.fullmatch(match[1])):
                models[match[1]][size] = number
    for size, flag in RANK_FLAG.items():
        if any(flag.fullmatch(name) and value for name, value in values.items()):
            for sizes in models.values():
                sizes[size] = 1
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
    """Yield each setting under its name in one spelling, and then those within its value. Labels are left out."""
    in_label = False  # in `--metadata a=1 b=2`, the flag's values come as settings of their own
    for flag, value in settings:
        is_label = bool(LABEL_FLAG.fullmatch(_spelled(flag)))
        if flag.startswith("-"):
            in_label = is_label and not value
        if in_label:
            continue
        first, _, rest = value.partition(",")
        yield _spelled(flag), first
        if is_label:
            value = "" if flag.startswith("-") else rest  # in `path=a/b,tp_size=2` the label ends at the comma
        yield from ((_spelled(name), item) for name, item in ITEM.findall(value))


def _spelled(flag: str) -> str:
    return flag.lstrip("-+").lower().replace("-", "_")
