"""Looks after the cluster: dead nodes, old batches and each user's usage."""

import json
import math
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from gpuqueue import config
from gpuqueue.client.part import Part
from gpuqueue.client.rules import workers_named
from gpuqueue.errors import GpuqueueError
from gpuqueue.local import run_folders
from gpuqueue.model.jobs import Attempt, Batch
from gpuqueue.model.nodes import Node
from gpuqueue.store import accounts, batches, jobs, messages, nodes, ranks
from gpuqueue.store.jobs import Record

HOURS_OF = {"gpu_s": 3600, "mib_s": 1024 * 3600, "core_s": 3600, "ram_mib_s": 1024 * 3600}


@dataclass(frozen=True)
class UserTotals:
    """The GPU time, GPU memory, cores and host memory that one user's jobs took over a period."""

    user: str
    gpu_hours: float
    gib_hours: float
    core_hours: float = 0
    ram_gib_hours: float = 0


class Operations(Part):
    """What those who run the lab do: forget nodes, clean and count GPU time."""

    def _stranded(self, name: str) -> tuple[list[Node], list[Record]]:
        """Return a node's offline workers, and their jobs."""
        roster = nodes.read(self._store)
        if not (silent := [node for node in workers_named(roster, name) if node.state == "offline"]):
            raise GpuqueueError(
                f"{name} is not offline, so its jobs are known.\nTo empty it, use `gpuqueue drain {name}`."
            )
        ids = {job_id for job_id, worker in roster.unknown.items() if worker in {node.id for node in silent}}
        ids |= {job_id for node in silent for job_id in ranks.jobs_of(self._store, node.id)}
        return silent, jobs.read(self._store, sorted(ids))

    def stranded(self, name: str) -> list[int]:
        """Return the ids of the jobs that a node's offline workers were running."""
        return [record.id for record in self._stranded(name)[1]]

    def forget(self, name: str) -> list[int]:
        """Settle the jobs of a node's offline workers as lost, and drop the workers."""
        silent, records = self._stranded(name)
        seen_at = {node.id: node.seen_at for node in silent}
        for record in records:
            if record.state == "running" and record.worker in seen_at and len(record.placements) == 1:
                detail = f"{name} was given up by {config.user_name()}"
                ranks.settle_lost(self._store, record, 0, detail, seen_at[record.worker])
        for node in silent:
            ranks.settle_forgotten(self._store, node.id, config.user_name(), node.seen_at)
            nodes.forget(self._store, node.id)
        self._store.catch_up()
        return [record.id for record in records]

    def cleanable(self, age_s: float, everyone: bool) -> list[Batch]:
        old = batches.ended_before(self._store, batches.redis_time(self._store) - age_s)
        return [batch for batch in old if everyone or os.getuid() == 0 or batch.user == config.user_name()]

    def clean(self, old: Sequence[Batch]) -> list[str]:
        """Delete the batches with their logs and snapshots. Return the snapshots that stay, as jobs wrote there."""
        from gpuqueue.snapshots import leases

        deleted = batches.delete(self._store, old)
        if tokens := [batch.token for batch in deleted]:
            for node in nodes.read(self._store).nodes:
                messages.tell(self._store, node.id, json.dumps({"clean": tokens}))
            # What a `gpuqueue run` or a stopped worker left on this machine has no worker to hear that.
            gone = set(tokens)
            for pattern in ("runs/*/logs/*", "workers/*/logs/*"):
                for folder in list(config.state_dir().glob(pattern)):
                    if folder.name in gone:
                        shutil.rmtree(folder, ignore_errors=True)
        return leases.release(deleted)

    def delete_old_runs(self, age_s: float) -> None:
        """Delete what old `gpuqueue run`s have left on this machine, once their batches are gone."""
        if self._store.private:  # no other Redis can say which are
            run_folders.delete_old(age_s, batches.tokens(self._store))

    def usage(self, period_s: float) -> list[UserTotals]:
        """Return each user's totals over whole days (UTC) up to today, running jobs included, the largest first."""
        now = batches.redis_time(self._store)
        today = int(now // accounts.DAY_S)
        days = range(today + 1 - min(accounts.KEEP_DAYS, max(1, math.ceil(period_s / accounts.DAY_S))), today + 1)
        sums = accounts.usage(self._store, days)
        for record in jobs.read(self._store, list(jobs.find(self._store, "running"))):
            began, ram_mib = record.started_at or now, record.latest.peak_ram_mib if record.latest else None
            so_far = Attempt(0, record.placements, began, now - began, mem_mib=record.mem_mib, peak_ram_mib=ram_mib)
            for day in accounts.by_day(so_far):
                if day.pop("day") in days:
                    sums[record.user].update({name: round(value) for name, value in day.items()})
        return [
            UserTotals(user, *(own[name] / unit for name, unit in HOURS_OF.items()))
            for user, own in sorted(sums.items(), key=lambda entry: -entry[1]["gpu_s"])
        ]
