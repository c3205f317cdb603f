"""Times the sweep in examples/pytorch on one real GPU: with one job at a time, and packed."""

import argparse
import shutil
import subprocess
import sys
import time
from pathlib import Path

from tests.lab import GPUQUEUE, Lab

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "pytorch"
WAYS = {"One job per GPU": ["--jobs-per-gpu", 1], "Packed": []}
# This also brings PyTorch's files into the page cache, so that the first sweep is not the slower for reading them.
CHECK_CUDA = "import torch; torch.ones(1, device='cuda'); print('PyTorch', torch.__version__)"


def most_at_once(jobs):
    spans = [(job["started_at"], job["finished_at"]) for job in jobs if job["gpus"]]
    return max(sum(start <= moment < end for start, end in spans) for moment, _ in spans)


def run_sweep(flags, epochs):
    """Return the seconds that the whole command takes in a new lab, which has measured nothing yet, and its jobs."""
    with Lab() as lab:
        shutil.copytree(EXAMPLE, lab.work / "examples" / "pytorch")
        began = time.perf_counter()
        batch = lab.json("run", "-f", "examples/pytorch/sweep.sh", *flags, env={"EPOCHS": epochs}, timeout_s=None)
        return time.perf_counter() - began, batch["jobs"]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pytorch_sweep", description=__doc__)
    parser.add_argument("--device", type=int, default=0, help="the index of a GPU that nothing else uses")
    parser.add_argument("--epochs", type=int, default=500, help="enough that a training outlasts its measuring")
    parser.add_argument("--simulate", action="store_true", help="only try this benchmark out, on the CPU")
    args = parser.parse_args()

    if args.simulate:
        print("No GPU is used, so these times say nothing about packing.")
    elif subprocess.run([*GPUQUEUE, "gpus", "--cols", "ID,Name,TotalMem,Driver,CUDA"]).returncode:
        sys.exit("This benchmark needs an NVIDIA GPU.")
    elif subprocess.run([sys.executable, "-c", CHECK_CUDA]).returncode:
        sys.exit("PyTorch cannot use the GPU. Install a CUDA build of it in this environment.")
    card = ["--simulate", "24G"] if args.simulate else ["--devices", args.device]
    for way, flags in WAYS.items():
        seconds, jobs = run_sweep([*card, *flags], args.epochs)
        where = "the CPU" if args.simulate else f"GPU {args.device}"
        print(f"{way}: {seconds:.1f} s for {args.epochs} epochs on {where}, at most {most_at_once(jobs)} at once")


if __name__ == "__main__":
    main()
