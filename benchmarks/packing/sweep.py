"""The workloads, and the least time that any scheduler would need for one."""

from dataclasses import dataclass

from examples.train import SHARED_SPEEDS

NODES = {"a": (48, 24), "b": (24, 16)}  # GiB
CARDS_MIB = [gib * 1024 for cards in NODES.values() for gib in cards]
SECONDS = 12  # for each job, with a GPU to itself
# model: (MiB, per cent of a GPU's compute), as measured on an RTX 3090 for Lucid (Hu et al., ASPLOS 2023)
MODELS = {
    "ppo": (2051, 13),
    "pointnet": (3968, 12),
    "resnet18": (2330, 41),
    "resnet50": (8570, 96),
    "bert": (20162, 100),
}
SPIKING = ("resnet18", "resnet50")  # as with `cudnn.benchmark`
NUMBERED_BY = {"pointnet": "--fold"}  # the other models' jobs differ by `--seed`, which is known to be harmless
# How many jobs of each model. Of Lucid's 66 jobs, 24% use under 20% of the card, 38% up to 60%, and 38% more.
MIXES = {
    "real": {"ppo": 6, "pointnet": 6, "resnet18": 19, "resnet50": 10, "bert": 9},
    "large": {"bert": 9},
}


@dataclass(frozen=True)
class SweepJob:
    command: str
    mib: int
    util: int
    seconds: float


def jobs(stretch: float, mix: str = "real") -> list[SweepJob]:
    """Return a mix's jobs, small models first, as people write a sweep."""
    found, seconds = [], SECONDS * stretch
    for model, count in MIXES[mix].items():
        mib, util = MODELS[model]
        command = f"python train.py --model {model} --mib {mib} --util {util} --seconds {seconds:g}"
        command += f"{' --spike' * (model in SPIKING)} {NUMBERED_BY.get(model, '--seed')}"
        found += [SweepJob(f"{command} {number}", mib, util, seconds) for number in range(count)]
    return found


def lower_bound_s(sweep: list[SweepJob]) -> float:
    """Return the time if compute and memory could be cut up at will, and each GPU did the most that sharing allows."""
    most_util = max(wanted * speed for wanted, speed in SHARED_SPEEDS)
    compute_s = sum(job.seconds * job.util for job in sweep) / most_util / len(CARDS_MIB)
    return max(compute_s, sum(job.seconds * job.mib for job in sweep) / sum(CARDS_MIB))
