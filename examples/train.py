#!/usr/bin/env python3
"""Pretends to train a model on the simulated GPUs of `gpuqueue run --simulate`.

It loads a third of its memory, then takes the rest and computes. It fails as PyTorch does when a GPU is full, and slows
down when the processes on a GPU want more than all of its compute. Flags that it does not know are ignored.
"""

import argparse
import fcntl
import json
import os
import sys
import time

# model: (MiB for the weights, MiB for each sample of a batch, per cent of a GPU's compute)
MODELS = {
    "alexnet": (1700, 16, 20),
    "resnet18": (1200, 22, 25),
    "resnet50": (1500, 60, 35),
    "vgg16": (2600, 43, 45),
    "vit": (3000, 110, 60),
}
OTHER_MODEL = (1000, 0, 10)
STEP_S = 0.1
LATE_FROM = 0.6
REPORTED_VARIABLES = ("GPUQUEUE_", "CUDA_", "EXP_", "MASTER_PORT")


def arguments():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--model", default="", help=f"sets memory and compute: {', '.join(MODELS)}")
    add("--batch-size", type=int, default=64)
    add("--seconds", type=float, default=0.2, help="how long it computes with a GPU to itself")
    add("--until", metavar="FILE", help="go on computing until this file exists")
    add("--mib", type=int, help="memory on each GPU, instead of the model's")
    add("--util", type=int, help="per cent of each GPU's compute, instead of the model's")
    add("--delay", type=float, default=0, help="seconds before it touches a GPU")
    add("--plateau", type=float, default=0, help="seconds that it idles on a third of its memory")
    add("--late-mib", type=int, default=0, help="more memory, taken late in the run")
    add("--exit", type=int, default=0, help="exit status")
    args = parser.parse_known_args()[0]
    weights_mib, sample_mib, util = MODELS.get(args.model, OTHER_MODEL)
    args.mib = weights_mib + sample_mib * args.batch_size if args.mib is None else args.mib
    args.util = util if args.util is None else args.util
    return args


class Gpus:
    """The GPUs that CUDA_VISIBLE_DEVICES gives this process. gpuqueue/devices/simulated.py describes the folder."""

    def __init__(self, folder):
        self.folder, self.held = folder, os.path.join(folder, "held")
        self.fd, self.mib = None, 0
        with open(os.path.join(folder, "gpus")) as file:
            cards = [line.split()[:2] for line in file]
        self.total_mib = {}
        for word in os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(","):
            index = next((n for n, (uuid, _) in enumerate(cards) if word in (str(n), uuid)), None)
            if index is None:
                break  # CUDA ignores the rest of the list as well
            self.total_mib[index] = int(cards[index][1])

    def load(self):
        """{GPU: [MiB, per cent of compute]} over all live processes, this one too."""
        load = {index: [0, 0] for index in self.total_mib}
        for name in filter(str.isdigit, os.listdir(self.held)):
            try:
                with open(os.path.join(self.held, name)) as file:
                    rows = [[int(word) for word in line.split()] for line in file]
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:  # locked, so its process lives
                for index, mib, util in rows:
                    if index in load:
                        load[index] = [load[index][0] + mib, load[index][1] + util]
            except (FileNotFoundError, PermissionError):
                continue
        return load

    def hold(self, mib, util):
        turn = os.open(self.held, os.O_RDONLY)
        fcntl.flock(turn, fcntl.LOCK_EX)  # one allocation at a time
        for ordinal, (index, (used_mib, _)) in enumerate(self.load().items()):
            free_mib = self.total_mib[index] - used_mib
            if mib - self.mib > free_mib:
                self.report("oom")
                sys.exit(
                    "Traceback (most recent call last):\n"
                    f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {mib - self.mib:.2f} MiB. "
                    f"GPU {ordinal} has a total capacity of {self.total_mib[index] / 1024:.2f} GiB "
                    f"of which {free_mib:.2f} MiB is free."
                )
        # Lines of one width, so that each write covers the last.
        rows = "".join(f"{index:4} {mib:10} {util:4}\n" for index in self.total_mib).encode()
        if self.fd is None:
            draft = os.path.join(self.held, f"new-{os.getpid()}")
            self.fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
            os.fchmod(self.fd, 0o644)
            fcntl.flock(self.fd, fcntl.LOCK_EX)
            os.write(self.fd, rows)
            os.rename(draft, os.path.join(self.held, str(os.getpid())))
        else:
            os.pwrite(self.fd, rows, 0)
        self.mib = mib
        os.close(turn)

    def report(self, event):
        """Add a line to $TRAIN_EVENTS, from which tests and benchmarks learn what really ran."""
        if not (path := os.environ.get("TRAIN_EVENTS")):
            return
        record = {
            "event": event,
            "time": time.time(),
            "pid": os.getpid(),
            "uid": os.getuid(),
            "argv": [os.path.basename(sys.argv[0]), *sys.argv[1:]],
            "cwd": os.getcwd(),
            "gpus": list(self.total_mib),
            "node": os.path.basename(os.path.dirname(os.path.abspath(self.folder))),
            "env": {name: value for name, value in os.environ.items() if name.startswith(REPORTED_VARIABLES)},
        }
        # O_CREAT is refused on another user's file in a sticky folder.
        fd = os.open(path, os.O_WRONLY | os.O_APPEND | (0 if os.path.exists(path) else os.O_CREAT), 0o666)
        os.write(fd, json.dumps(record).encode() + b"\n")
        os.close(fd)


def train(args, gpus):
    time.sleep(args.delay)
    gpus.hold(args.mib // 3, 0)
    time.sleep(args.plateau)
    gpus.hold(args.mib, args.util)
    done_s, then = 0.0, time.monotonic()
    while done_s < args.seconds or (args.until and not os.path.exists(args.until)):
        time.sleep(min(STEP_S, args.seconds - done_s) if done_s < args.seconds else STEP_S)
        demand = max(util for _, util in gpus.load().values())
        now = time.monotonic()
        done_s, then = done_s + (now - then) * 100 / max(100, demand), now
        if done_s > LATE_FROM * args.seconds and gpus.mib < args.mib + args.late_mib:
            gpus.hold(args.mib + args.late_mib, args.util)
        print(f"step {min(done_s, args.seconds):.1f}/{args.seconds:g}  loss {1 / (1 + done_s):.3f}", flush=True)


def main():
    args = arguments()
    if not (folder := os.environ.get("GPUQUEUE_SIMULATED_GPUS")):
        sys.exit("This example needs simulated GPUs. Try: gpuqueue run -f examples/jobs.sh --simulate 24G,12G")
    gpus = Gpus(folder)
    gpus.report("start")
    if not gpus.total_mib:
        sys.exit("RuntimeError: No CUDA GPUs are available")
    train(args, gpus)
    gpus.report("end")
    sys.exit(args.exit)


if __name__ == "__main__":
    main()
