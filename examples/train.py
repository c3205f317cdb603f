#!/usr/bin/env python3
"""Pretends to train a model on the simulated GPUs of `gpuqueue run --simulate`.

It takes its memory and computes. It fails as PyTorch does when a GPU is full, and slows down beside other processes as
measured pairs of real jobs do. Flags that it does not know are ignored.
"""

import argparse
import fcntl
import itertools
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
SPIKE_S, SPIKE_SHARE = 0.8, 0.75
OLD_CARDS = ("TITAN Xp",)
REPORTED_VARIABLES = ("GPUQUEUE_", "CUDA_", "EXP_", "MASTER_PORT")
# (per cent of a GPU's compute that its jobs want together, each job's speed). These are the means of pairs of jobs on
# an RTX 3090, as measured for Lucid (Hu et al., ASPLOS 2023), each at the middle of its range of compute.
SHARED_SPEEDS = ((60, 1.0), (78, 0.97), (108, 0.925), (135, 0.855), (165, 0.75), (190, 0.675))


def shared_speed(utils):
    """Return the speed of each job on a GPU, where 1 is its speed alone. `utils` has each job's per cent of compute.

    More than two jobs are taken to behave as a pair that wants as much. Past the last figure, the GPU does no more.
    """
    wanted, (least, _), (most, slowest) = sum(utils), SHARED_SPEEDS[0], SHARED_SPEEDS[-1]
    if wanted <= least or wanted == max(utils):
        return 1.0
    for (low, faster), (high, slower) in itertools.pairwise(SHARED_SPEEDS):
        if wanted <= high:
            return faster + (slower - faster) * (wanted - low) / (high - low)
    return slowest * most / wanted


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
    add("--grow-mib", type=int, default=0, help="more memory with each second of work")
    add("--spike", action="store_true", help="at the first step, take most of the free memory for a moment")
    add("--share", type=float, help="take this share of whatever card it is on, such as 0.9")
    add("--more-on", metavar="CARD=MIB", default="=0", help="more memory on one model of card, such as H100=3000")
    add("--new-build", action="store_true", help=f"have no kernels for a {' or '.join(OLD_CARDS)}")
    add("--desktop", action="store_true", help="be listed as a graphics process too, as a browser is")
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
        cards = [line.split(maxsplit=2) for line in self.lines("gpus")]
        traits = [[int(word) for word in line.split()] for line in self.lines("traits")] or [[0, -1]] * len(cards)
        parents = [parent for _, parent in traits]
        # A slice goes by its UUID alone, and a card that has slices cannot be used.
        known = {uuid: n for n, (uuid, _, _) in enumerate(cards) if n not in parents}
        known |= {str(n): n for n in known.values() if parents[n] < 0}
        words = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")
        seen = [known[word] for word in itertools.takewhile(known.__contains__, words)]  # as CUDA reads the list
        seen = [n for n in seen if parents[n] >= 0][:1] or seen
        self.total_mib = {n: int(cards[n][1]) - traits[n][0] for n in seen}  # without the driver's reserve
        self.names = {n: cards[n][2] for n in seen}

    def lines(self, name):
        try:
            with open(os.path.join(self.folder, name)) as file:
                return file.read().splitlines()
        except FileNotFoundError:
            return []

    def start(self, new_build):
        """Fail as PyTorch does where there is no GPU, a broken one, or one that is too old."""
        if not self.names:
            sys.exit("RuntimeError: No CUDA GPUs are available")
        faults = " ".join(self.lines("faults")).split()
        for index, name in self.names.items():
            if "broken" in faults or f"broken:{index}" in faults:
                self.fail("cuda-error", "RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable")
            if new_build and name.endswith(OLD_CARDS):
                error = "RuntimeError: CUDA error: no kernel image is available for execution on the device"
                self.fail("cuda-error", error)

    def fail(self, event, exception):
        self.report(event)
        sys.exit(f"Traceback (most recent call last):\n{exception}")

    def load(self):
        """Return {GPU: [(MiB, per cent of compute) for each live process, this one too]}."""
        load = {index: [] for index in self.total_mib}
        for name in filter(str.isdigit, os.listdir(self.held)):
            try:
                with open(os.path.join(self.held, name)) as file:
                    rows = [[int(word) for word in line.split()] for line in file]
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:  # locked, so its process lives
                for index, mib, util in rows:
                    if index in load:
                        load[index].append((mib, util))
            except (FileNotFoundError, PermissionError):
                continue
        return load

    def hold(self, mib, util, share_of_free=0.0):
        """Hold `mib` on each GPU, and that share of what is then still free."""
        turn = os.open(self.held, os.O_RDONLY)
        fcntl.flock(turn, fcntl.LOCK_EX)  # one allocation at a time
        free = {index: self.total_mib[index] - sum(mib for mib, _ in held) for index, held in self.load().items()}
        mib += max(0, int(share_of_free * (min(free.values()) + self.mib - mib)))
        for ordinal, (index, free_mib) in enumerate(free.items()):
            if mib - self.mib > free_mib:
                self.fail(
                    "oom",
                    f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {mib - self.mib:.2f} MiB. "
                    f"GPU {ordinal} has a total capacity of {self.total_mib[index] / 1024:.2f} GiB "
                    f"of which {free_mib:.2f} MiB is free.",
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
    if args.share:
        args.mib = int(args.share * min(gpus.total_mib.values()))
    card, _, more_mib = args.more_on.rpartition("=")
    if any(card in name for name in gpus.names.values()):
        args.mib += int(more_mib)
    if args.desktop:
        open(os.path.join(gpus.held, f"desktop-{os.getpid()}"), "w").close()
    time.sleep(args.delay)
    # Without a plateau it takes all at once. If it held a part and failed a moment later, a worker could see it on the
    # GPU too late to tell whose it is, and take it for a neighbour.
    if args.plateau:
        gpus.hold(args.mib // 3, 0)
        time.sleep(args.plateau)
    if args.spike:  # as cuDNN does while it tries its algorithms
        gpus.hold(args.mib, args.util, SPIKE_SHARE)
        time.sleep(SPIKE_S)
    gpus.hold(args.mib, args.util)
    done_s, then = 0.0, time.monotonic()
    while done_s < args.seconds or (args.until and not os.path.exists(args.until)):
        time.sleep(min(STEP_S, args.seconds - done_s) if done_s < args.seconds else STEP_S)
        speed = min(shared_speed([util for _, util in held]) for held in gpus.load().values())
        now = time.monotonic()
        done_s, then = done_s + (now - then) * speed, now
        wanted_mib = args.mib + int(args.grow_mib * done_s) + args.late_mib * (done_s > LATE_FROM * args.seconds)
        if gpus.mib < wanted_mib:
            gpus.hold(wanted_mib, args.util)
        print(f"step {min(done_s, args.seconds):.1f}/{args.seconds:g}  loss {1 / (1 + done_s):.3f}", flush=True)


def main():
    args = arguments()
    if not (folder := os.environ.get("GPUQUEUE_SIMULATED_GPUS")):
        sys.exit("This example needs simulated GPUs. Try: gpuqueue run -f examples/jobs.sh --simulate 24G,12G")
    gpus = Gpus(folder)
    gpus.report("start")
    gpus.start(args.new_build)
    train(args, gpus)
    gpus.report("end")
    sys.exit(args.exit)


if __name__ == "__main__":
    main()
