"""Makes one chaos run. The seed fixes the jobs and the order of the faults, but not the moment at which each lands."""

import json
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress

from benchmarks.chaos.audit import Audit
from benchmarks.chaos.cluster import BATCH_JOBS, NODES, ChaosCluster
from benchmarks.chaos.faults import KINDS, Fault
from benchmarks.chaos.file_audit import FileAudit
from gpuqueue.model.states import OPEN_STATES, JobState
from gpuqueue.store.gathering import GATHER_S
from tests.lab import Lab, until

# The lab's workers are offline after 3 s, and give up on a reply after 3.5 s.
OUTAGES_S = (0.1, 0.5, 1, 2, 4, 5)
BACKLOG = 4 * BATCH_JOBS
LAST_FAULT_AT = 0.85  # the share of jobs after which no fault starts, so that the last one still finds work
MAX_EXTRA_JOBS = 100
MAX_SHOWN_CHARS = 4000  # of the log of a worker that has crashed
STUCK_S = 60
TICK_S = 0.05
HELD_KEYS = ("gq:ended_ranks:*", "gq:gathering:*", "gq:running:*", "gq:share:*", "gq:undoing", "gq:batch:*:undo")
FILE_KEYS = ("gq:files:*", "gq:traced", "gq:undoing", "gq:batch:*", "gq:gate:*", "gq:feeds:*")


def draw_faults(seed: int, count: int, outages_s: Sequence[float]) -> list[Fault]:
    """Draw faults from shuffled decks of all the kinds, so that a short run has many kinds too."""
    chance = random.Random(f"faults {seed}")
    kinds = [kind for _ in range(0, count, len(KINDS)) for kind in chance.sample(list(KINDS), len(KINDS))]
    return [Fault(kind, chance.choice(list(NODES)), chance.choice(outages_s)) for kind in kinds[:count]]


class Storm:
    def __init__(self, cluster: ChaosCluster, jobs: int, faults: Sequence[Fault]) -> None:
        self.cluster, self.jobs, self.faults = cluster, jobs, faults
        self.struck = 0
        # Faults under way, each with the time of its next step, by part.
        self._lasting: dict[str, tuple[Fault, Iterator[float], float]] = {}

    def blow(self) -> None:
        """Submit jobs and strike faults until all have ended and all is mended, or nothing starts for long."""
        cluster, starts, started, moved_at = self.cluster, 0, 0, time.monotonic()
        while time.monotonic() - moved_at < STUCK_S:
            if (count := cluster.lab.events_file.read_bytes().count(b'"event": "start"')) > starts:
                starts, moved_at = count, time.monotonic()
            to_come = self.struck < len(self.faults) or "supervisors" in cluster.broken
            if "redis" not in cluster.broken:
                # The jobs' own records would not do: some start many times, and some fail before their first start.
                started = len(cluster.orders) - cluster.lab.redis.zcard(f"gq:state:{JobState.QUEUED}")
                if len(cluster.orders) < self.jobs and len(cluster.orders) - started < BACKLOG:
                    cluster.submit(self.jobs - len(cluster.orders))
                elif to_come and len(cluster.orders) < min(started + BATCH_JOBS / 2, self.jobs + MAX_EXTRA_JOBS):
                    cluster.submit(BATCH_JOBS)  # no fault is wasted on an idle cluster
                elif not (to_come or cluster.broken) and started >= self.jobs and self._all_ended():
                    return
            if self.struck < len(self.faults) and started > self.struck / len(self.faults) * self.jobs * LAST_FAULT_AT:
                self._strike(self.faults[self.struck])
            self._advance()
            time.sleep(TICK_S)

    def _all_ended(self) -> bool:
        counts = self.cluster.lab.client.cluster(limit=1).counts
        return not any(counts[state] for state in OPEN_STATES)

    def _strike(self, fault: Fault) -> None:
        if fault.part not in self._lasting:
            fault.began_at = time.time()
            self._lasting[fault.part] = (fault, fault.steps(self.cluster), 0)
            self.cluster.broken.add(fault.part)
            self.struck += 1

    def _advance(self) -> None:
        for part, (fault, steps, due_at) in list(self._lasting.items()):
            if time.monotonic() < due_at:
                continue
            if (seconds := next(steps, None)) is None:
                fault.mended_at = time.time()
                del self._lasting[part]
                self.cluster.broken.remove(part)
            else:
                self._lasting[part] = (fault, steps, time.monotonic() + seconds)


def run(lab: Lab, seed: int, jobs: int, faults: int, outages_s: Sequence[float] = OUTAGES_S) -> Audit:
    """Make one chaos run. The calling process must be on the lab's login node, with its environment."""
    with closing(ChaosCluster(lab, seed)) as cluster:
        until(lambda: all(lab.log(node).count(" offers ") for node in NODES), what="the workers to join")
        storm = Storm(cluster, jobs, draw_faults(seed, faults, outages_s))
        storm.blow()
        audit = audit_of(cluster, storm.faults[: storm.struck])
        if storm.struck < faults or cluster.broken:
            audit.violations.append(f"the cluster got stuck after {storm.struck} faults")
        else:
            audit.violations += left_behind(lab) + left_after_clean(lab)
        return audit


def left_behind(lab: Lab) -> list[str]:
    """Return a violation if a node or Redis still holds anything for a job, now that all have ended."""

    def held() -> list[str]:
        nodes = lab.client.cluster(limit=1).nodes
        claims = [f"a claim on {node.name}:{gpu.index}" for node in nodes for gpu in node.gpus if gpu.claims]
        return claims + [key.decode() for pattern in HELD_KEYS for key in lab.redis.keys(pattern)]

    with suppress(AssertionError):
        until(lambda: not held(), 2 * GATHER_S)
    return [f"{what} was left behind" for what in held()]


def left_after_clean(lab: Lab) -> list[str]:
    """Delete all batches, and return a violation for each record of their files or their order that is still there."""
    lab.run("clean", "--older-than", "0s")
    left = [key for pattern in FILE_KEYS for key in lab.redis.keys(pattern)]
    # Which programs need order is meant to outlive their batches, but not for ever.
    left += [key for key in lab.redis.keys("gq:ordered:*") if lab.redis.ttl(key) < 0]
    return [f"{key.decode()} has outlived `clean`" for key in left]


def audit_of(cluster: ChaosCluster, faults: Sequence[Fault]) -> Audit:
    lab = cluster.lab
    found = {job.id: lab.client.job(job.id) for job in lab.client.jobs()}  # a list has no `undone`
    attempts = {job: lab.client.attempts(job) for job in found}
    journal = [json.loads(line) for line in cluster.journal.read_text().splitlines()]
    files = FileAudit(cluster.projects, faults, journal, found, attempts)
    audit = Audit(cluster.orders, faults, lab.events(), found, attempts, file_counts=files.counts)
    audit.violations += files.violations
    for node in NODES:
        log = lab.log(node)
        traceback_at = log.find("Traceback")
        if traceback_at >= 0 or (lab.workers[node].poll() is not None and not cluster.broken):
            last_words = log[traceback_at:][:MAX_SHOWN_CHARS] if traceback_at >= 0 else log[-MAX_SHOWN_CHARS:]
            audit.violations.append(f"the worker of {node} crashed: {last_words}")
    return audit
