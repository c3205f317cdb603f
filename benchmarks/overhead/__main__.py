"""Measures what the queue itself costs, beside a floor or a peer from the same run. It exits with 1 on a miss."""

import argparse
import sys
from itertools import chain

from benchmarks.overhead import fleet, one_node, wide
from benchmarks.overhead.measure import report

parser = argparse.ArgumentParser(prog="python -m benchmarks.overhead", description=__doc__)
parser.add_argument("--nodes", type=int, default=128, help="of 8 GPUs, for the last rows; each takes about 50 MiB")
nodes = parser.parse_args().nodes
sys.exit(report(chain(one_node.rows(), wide.rows(), fleet.rows(nodes) if nodes else ())))
