"""Fits one weight by gradient descent, slowly, while it holds memory on a simulated GPU as a real training would."""

import argparse
import json
import math
import os
import random
import sys
import time
from pathlib import Path

from pretend import Gpus

MAX_GRADIENT = None  # None leaves gradients unclipped
TRUE_WEIGHT = 3.0
EPOCHS, STEPS_PER_EPOCH = 20, 300

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, required=True)
parser.add_argument("--seed", type=int, required=True)
parser.add_argument("--out", type=Path, required=True)
args = parser.parse_args()

if folder := os.environ.get("GPUQUEUE_SIMULATED_GPUS"):
    Gpus(folder).hold(mib=4000, util=25)

random.seed(args.seed)
weight = 0.0
for epoch in range(1, EPOCHS + 1):
    for _ in range(STEPS_PER_EPOCH):
        gradient = 2 * (weight - random.gauss(TRUE_WEIGHT, 0.1))
        if MAX_GRADIENT:
            gradient = max(-MAX_GRADIENT, min(MAX_GRADIENT, gradient))
        weight -= args.lr * gradient
    loss = (weight - TRUE_WEIGHT) * (weight - TRUE_WEIGHT)
    print(f"epoch {epoch}  loss {loss:.3g}")
    if not math.isfinite(loss):
        sys.exit("diverged: the loss is not finite")
    time.sleep(1)

args.out.write_text(json.dumps({"lr": args.lr, "seed": args.seed, "loss": loss}))
