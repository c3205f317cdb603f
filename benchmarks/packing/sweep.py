"""The workload, and the least time that any scheduler would need for it."""

from dataclasses import dataclass

from examples.train import MODELS

NODES = {"a": (24, 24), "b": (16, 12)}  # GiB
CARDS_MIB = [gib * 1024 for cards in NODES.values() for gib in cards]
SEEDS = 5
# model: {batch size: seconds with a GPU to itself}
SWEEP = {
    "alexnet": {64: 7, 256: 6},
    "resnet18": {64: 10, 256: 8},
    "vgg16": {32: 14, 128: 11},
    "resnet50": {32: 13, 128: 10},
    "vit": {32: 16, 128: 12},
}


@dataclass(frozen=True)
class Job:
    command: str
    mib: int
    util: int
    seconds: float


def jobs(stretch: float) -> list[Job]:
    """Small models first, as people write a sweep. It is the harder order for a queue that knows nothing yet."""
    found = []
    for model, sizes in SWEEP.items():
        weights_mib, sample_mib, util = MODELS[model]
        for size, seconds in sizes.items():
            command = f"python train.py --model {model} --batch-size {size} --seconds {seconds * stretch:g}"
            mib = weights_mib + sample_mib * size
            found += [Job(f"{command} --seed {seed}", mib, util, seconds * stretch) for seed in range(SEEDS)]
    return found


def compute_s(sweep: list[Job]) -> float:
    """In seconds of one whole GPU."""
    return sum(job.seconds * job.util / 100 for job in sweep)


def lower_bound_s(sweep: list[Job]) -> float:
    """As if compute and memory could be cut up at will."""
    memory_s = sum(job.seconds * job.mib for job in sweep) / sum(CARDS_MIB)
    return max(memory_s, compute_s(sweep) / len(CARDS_MIB))
