"""A plan's order does not depend on what a script calls its loop variables or its data sets."""

import random
import re

import pytest

VARIABLES = ["r", "x", "seed", "round", "iter", "itr", "step", "stage", "phase", "session", "gen", "cycle"]
DATA_SETS = ["cora", "pubmed", "mnist", "imagenet", "coco", "moths", "ferns", "cifar10", "tiny_birds", "sst-2", "ETTh1"]
PROGRAMS = ["python main.py", "python train.py", "python evaluate.py", "python run.py train", "./fit", "meshtool"]
SETTINGS = [
    "--dataset DATA",
    "--source DATA",
    "--config configs/DATA.yaml",
    "--save_dir runs",
    "--load_dir runs",
    "--output_dir runs/DATA",
    "--init runs/DATA/last.pt",
]


def launch(rng, depth):
    """Return a line in which DATA0, DATA1, VAR0 and so on stand for the names."""
    words = [rng.choice(PROGRAMS), *rng.sample(["DATA"], rng.randint(0, 1)), *rng.sample(SETTINGS, rng.randint(0, 2))]
    words += [f"--VAR{level} $VAR{level}" for level in range(depth)]
    return re.sub("DATA", lambda _: f"DATA{rng.randrange(3)}", " ".join(words))


def block(rng, depth):
    lines = []
    for _ in range(rng.randint(1, 3)):
        if depth < 2 and rng.random() < 0.4:
            lines.append(f"for VAR{depth} in 1 2; do\n{block(rng, depth + 1)}\ndone")
        elif lines and rng.random() < 0.4:  # the same again, for the next data set
            lines.append(re.sub(r"DATA(\d)", lambda match: f"DATA{(int(match[1]) + 1) % 3}", lines[-1]))
        else:
            lines.append(launch(rng, depth))
    return "\n".join(lines)


def named(script, placeholder, names):
    return re.sub(rf"{placeholder}(\d)", lambda match: names[int(match[1])], script)


@pytest.mark.parametrize(("placeholder", "names"), [("VAR", VARIABLES), ("DATA", DATA_SETS)], ids=["loop", "data"])
@pytest.mark.parametrize("seed", range(20))
def test_renaming_never_changes_the_order(desk, seed, placeholder, names):
    rng = random.Random(seed)
    script = f"{block(rng, 0)}\n{block(rng, 0)}"
    expected = desk.waits(script)
    for _ in range(2):
        renamed = named(script, placeholder, rng.sample(names, 3))
        assert desk.waits(renamed) == expected, renamed
