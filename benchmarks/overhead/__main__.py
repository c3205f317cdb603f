"""Measures what the queue itself costs, beside a floor or a peer from the same run. It exits with 1 on a miss."""

import argparse
import compileall
import os
import sys
from itertools import chain

import gpuqueue
from benchmarks.overhead import fleet, one_node, wide

parser = argparse.ArgumentParser(prog="python -m benchmarks.overhead", description=__doc__)
parser.add_argument("--nodes", type=int, default=128, help="of 8 GPUs, for the last rows; each takes about 50 MiB")
nodes = parser.parse_args().nodes
# An install compiles the package, as it did the floors' modules. A checkout may never have been compiled.
for folder in (gpuqueue.__path__[0], os.path.join(gpuqueue.__path__[0], "worker")):
    compileall.compile_dir(folder, quiet=1)

print(f"{os.cpu_count()} cores\n\n| What | Measured | Beside | Result | Target |\n|---|---|---|---|---|")
missed = 0
for row in chain(one_node.rows(), wide.rows(), fleet.rows(nodes) if nodes else ()):
    miss = row.most is not None and row.value > row.most
    missed += miss
    target = "" if row.most is None else f"{row.most:g}{row.unit}{' MISSED' * miss}"
    print(f"| {row.what} | {row.measured} | {row.beside} | {row.value:.3g}{row.unit} | {target} |", flush=True)
sys.exit(bool(missed))
