"""A job across nodes, each of whose ranks runs until the test tells it how to end."""

from tests.gated import Gated
from tests.lab import until


class Wide:
    def __init__(self, lab, count=2, name="wide", **options):
        self.lab = lab
        self.ranks = [Gated(lab, f"{name}{rank}") for rank in range(count)]
        command = ["bash", "-c", f"exec bash gated.sh {name}$GPUQUEUE_NODE_RANK"]
        self.id = lab.client.submit(command, **{"mem": "2G", "nodes": count} | options).id

    def __getitem__(self, rank):
        return self.ranks[rank]

    def started(self, times=1):
        for rank in self.ranks:
            rank.started(times)
        return self

    def end(self):
        """Have every rank exit with 0, and return the job once it has succeeded."""
        for rank in self.ranks:
            rank.end()
        return self.reaches("succeeded")

    def reaches(self, state):
        return until(lambda: (job := self.job).state == state and job, what=f"job {self.id} to be {state}")

    @property
    def job(self):
        return self.lab.client.job(self.id)

    @property
    def attempts(self):
        """For each rank, the number of each attempt that really began."""
        return [rank.attempts for rank in self.ranks]


def reserved_mib(lab, node):
    return sum(gpu["reserved_mib"] for gpu in lab.node(node)["gpus"])


def leaves_nothing(lab, nodes="ab"):
    """Wait until neither the nodes' ledgers nor Redis hold anything for a rank."""
    until(lambda: not any(reserved_mib(lab, node) for node in nodes), what="the reservations to end")
    until(lambda: not any(lab.redis.keys(f"gq:{key}*") for key in ("running", "ended_ranks", "gathering", "share")))
    return True


def add_both(lab):
    for node in "ab":
        lab.start_worker(node)
    until(lambda: all(lab.node(node).get("state") == "up" for node in "ab"))
