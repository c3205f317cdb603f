"""Running the cluster: nodes, old data and accounts."""

import json
import math
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from gpuqueue import config
from gpuqueue.errors import GpuqueueError, InputError
from gpuqueue.hardware import Node
from gpuqueue.model import Attempt, Batch
from gpuqueue.scheduling.outcomes import Ending
from gpuqueue.store import accounts, batches, jobs, messages, nodes, runs
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Record


@dataclass(frozen=True)
class Usage:
    user: str
    gpu_hours: float
    gib_hours: float


def workers_named(roster: nodes.Roster, name: str) -> list[Node]:
    if not (found := [node for node in roster.nodes if node.name == name]):
        known = ", ".join(sorted({node.name for node in roster.nodes})[:10]) or "none"
        raise InputError(f"there is no node {name!r}.\nKnown nodes: {known}.")
    return found


def set_drained(store: Store, name: str, drained: bool) -> None:
    workers_named(nodes.read(store), name)
    nodes.set_drained(store, name, drained)


def stranded(store: Store, name: str) -> tuple[list[Node], list[Record]]:
    """A node's offline workers, and their jobs."""
    roster = nodes.read(store)
    if not (silent := [node for node in workers_named(roster, name) if node.state == "offline"]):
        raise GpuqueueError(f"{name} is not offline, so its jobs are known.\nTo empty it, use `gpuqueue drain {name}`.")
    ids = [job_id for job_id, worker in roster.unknown.items() if worker in {node.id for node in silent}]
    return silent, jobs.read(store, sorted(ids))


def forget(store: Store, name: str) -> list[int]:
    """Settle the jobs of a node's offline workers as lost, and drop the workers."""
    silent, records = stranded(store, name)
    seen_at, now = {node.id: node.seen_at for node in silent}, batches.redis_time(store)
    for record in records:
        if record.state == "running" and record.worker in seen_at:
            seconds = max(0, seen_at[record.worker] - (record.started_at or 0))
            # A job outlives its worker, so it may have worked on until now, and a restart could destroy that.
            longest_s = now - (record.started_at or 0)
            ending = Ending("lost", longest_s, detail=f"{name} was given up by {config.user_name()}")
            attempt = Attempt(
                record.attempt, record.placements, record.started_at or 0, seconds, mem_mib=record.mem_mib
            )
            runs.finish_lost(store, record, record.run, ending, attempt, record.mem_source)
    for node in silent:
        nodes.forget(store, node.id)
    return [record.id for record in records]


def cleanable(store: Store, age_s: float, everyone: bool) -> list[Batch]:
    old = batches.ended_before(store, batches.redis_time(store) - age_s)
    return [batch for batch in old if everyone or os.getuid() == 0 or batch.user == config.user_name()]


def clean(store: Store, old: Sequence[Batch]) -> None:
    if tokens := batches.delete(store, old):
        for node in nodes.read(store).nodes:
            messages.tell(store, node.id, json.dumps({"clean": tokens}))
        # What a `gpuqueue run` or a stopped worker left on this machine has no worker to hear that.
        gone = set(tokens)
        for pattern in ("runs/*/logs/*", "workers/*/logs/*"):
            for folder in list(config.state_dir().glob(pattern)):
                if folder.name in gone:
                    shutil.rmtree(folder, ignore_errors=True)


def usage(store: Store, period_s: float) -> list[Usage]:
    """Over whole days (UTC) up to today, with what runs now. Most first."""
    now = batches.redis_time(store)
    today = int(now // accounts.DAY_S)
    days = range(today + 1 - min(accounts.KEEP_DAYS, max(1, math.ceil(period_s / accounts.DAY_S))), today + 1)
    gpu_s, mib_s = accounts.usage(store, days)
    for record in jobs.read(store, list(jobs.find(store, "running"))):
        began = record.started_at or now
        for day in accounts.by_day(Attempt(0, record.placements, began, now - began, mem_mib=record.mem_mib)):
            if day["day"] in days:
                gpu_s[record.user] += round(day["gpu_s"])
                mib_s[record.user] += round(day["mib_s"])
    return [Usage(user, seconds / 3600, mib_s[user] / 1024 / 3600) for user, seconds in gpu_s.most_common()]
