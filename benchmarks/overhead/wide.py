"""Measures how soon a job across four nodes starts."""

import statistics
import sys
from itertools import pairwise

from benchmarks.overhead.measure import STAMPS, medians, program, ratio
from tests.lab import Lab

NODES = "abcd"
STAMP = "echo $GPUQUEUE_JOB_ID $(date +%s.%N) >> stamps"


def rows():
    """Yield the time from room coming free to the start of all ranks.

    Each job takes the only GPU of all four nodes, so room comes free when the last rank of the one before ends.
    """
    with Lab(config="") as lab:
        lab.start_redis()
        for node in NODES:
            lab.add(node)
        jobs = lab.submit(f"sh -c '{STAMP}'\n" * STAMPS, "--lines", "--exclusive", "--nodes", len(NODES))
        lab.client.wait(jobs)
        stamps = [line.split() for line in (lab.work / "stamps").read_text().splitlines()]
        assert len(stamps) == STAMPS * len(NODES)
        last = [max(float(at) for number, at in stamps if int(number) == job) for job in jobs]
        gap_s = statistics.median(later - earlier for earlier, later in pairwise(last))
        (python_s,) = medians(program(lab, sys.executable, "-c", "pass"))
        yield ratio("Room on four nodes to all four ranks started", gap_s, "`python -c pass`", python_s, 10)
