"""The program of the scripts that use files: `rounds.py --script NAME --round N`. Only it knows the files' names.

Each script is a generator that yields where the round trains. Under bash alone, none trains or runs out of memory.
"""

import argparse
import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import job
import train

IS_QUEUED = "GPUQUEUE_JOB_ID" in os.environ
FRAMES = 20  # enough files that an undo can be caught half done
SMALL_CARD_MIB = 20000
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.00 GiB"


def read(path):
    with suppress(FileNotFoundError):
        return Path(path).read_text()
    return ""


def write(path, text, mode="w"):
    """Write to a file, and note that in the journal, which no undo touches."""
    with open(path, mode) as file:
        file.write(text)
    if IS_QUEUED:
        attempt = {"job": int(os.environ["GPUQUEUE_JOB_ID"]), "attempt": int(os.environ["GPUQUEUE_ATTEMPT"])}
        entry = attempt | {"time": time.time(), "path": path, "row": text if mode == "a" else None}
        with open(os.environ["CHAOS_JOURNAL"], "a") as journal:
            journal.write(json.dumps(entry) + "\n")


def run_out_of_memory():
    """Fail in the first attempt, but only on a small card. Alone on the largest, it would get no second one."""
    if os.environ.get("GPUQUEUE_ATTEMPT") == "1":
        (card_mib,) = train.Gpus(os.environ["GPUQUEUE_SIMULATED_GPUS"]).total_mib.values()
        if card_mib < SMALL_CARD_MIB:
            sys.exit(OUT_OF_MEMORY)


def chain(n):
    """Each round goes on from the file of the round before it."""
    before = read(f"pool{n - 1}.txt")
    yield
    write(f"pool{n}.txt", f"{before}{n}")


def best_model(n):
    """Each round saves its model under one name, reads it back, and adds its score to a table."""
    write("best.bin", f"model {n}")
    yield
    model = read("best.bin")
    write(f"scored{n}.txt", model)
    write("table.csv", f"{n},{model}\n", "a")


def counter(n):
    """Each round reads a small file, and replaces it."""
    count = int(read("count.txt"))
    yield
    write("count.txt", str(count + 1))
    write(f"number{n}.txt", str(count))


def shared_table(n):
    """Each round adds a row to one table before it trains, and one after. So not all can get a clean start."""
    write("table.csv", f"{n},first epoch\n", "a")
    yield
    run_out_of_memory()
    write("table.csv", f"{n},last epoch\n", "a")


def sweep(n):
    """The rounds share only a download and a table, so none need run again for order."""
    if not os.path.exists("digits.npz"):
        write(f"digits.part{n}", "digits")
        os.rename(f"digits.part{n}", "digits.npz")
    data = read("digits.npz")
    yield
    write(f"model{n}.bin", f"{data} {n}")
    write("table.csv", f"{n},{data}\n", "a")


def skip_if_exists(n):
    """Each round appends to an older table of its own, and takes a folder that exists for a finished one."""
    write(f"history{n}.csv", f"{n},began\n", "a")
    is_done = os.path.exists(f"out{n}")
    if not is_done:
        os.mkdir(f"out{n}")
        for frame in range(FRAMES):
            write(f"out{n}/frame{frame}.png", f"frame {frame}")
        write(f"out{n}/model.bin", "half")
    yield
    run_out_of_memory()
    if not is_done:
        write(f"out{n}/model.bin", "whole")


SCRIPTS = {script.__name__: script for script in (chain, best_model, counter, shared_table, sweep, skip_if_exists)}


def _train():
    try:
        train.main()
    except SystemExit as ending:
        if ending.code:
            raise


def main():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--script", choices=SCRIPTS)
    parser.add_argument("--round", type=int)
    args = parser.parse_known_args()[0]
    if IS_QUEUED:
        job.prepare()
        # No other attempt writes this file, so it must be found afterwards, in its place or set aside.
        write("receipts/{GPUQUEUE_JOB_ID}.{GPUQUEUE_ATTEMPT}.txt".format_map(os.environ), "began")
    for _ in SCRIPTS[args.script](args.round):
        if IS_QUEUED:
            _train()


if __name__ == "__main__":
    main()
