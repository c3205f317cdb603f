"""Forecasts when jobs start and batches end, from what Redis holds now."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from gpuqueue.scheduling.forecast import Forecast, forecast
from gpuqueue.scheduling.snapshot import Snapshot
from gpuqueue.store import batches, queues
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Record


class Forecaster:
    def __init__(self, store: Store, snapshot: Snapshot) -> None:
        self._store, self._snapshot = store, snapshot

    @cached_property
    def _forecast(self) -> Forecast:
        claims = (claim for node in self._snapshot.nodes for gpu in node.gpus for claim in gpu.claims)
        known = queues.estimates(self._store, {claim.kind for claim in claims} - {""})
        kind_s = {kind: estimate.seconds for kind, estimate in known.items() if estimate.seconds}
        return forecast(self._snapshot, kind_s, batches.loads(self._store))

    def finish_of(self, batch: int) -> float | None:
        return self._forecast.finishes.get(batch)

    def starts_of(self, records: Iterable[Record]) -> dict[int, float]:
        """Return the expected starts of those of the jobs that have one, by id."""
        names = {record.queue_name for record in records if record.state == "queued" and not record.blocked}
        times: dict[str, Sequence[float]] = {
            name: found for name in names if (found := self._forecast.starts.get(name))
        }
        heads = queues.first_jobs(self._store, {name: len(found) for name, found in times.items()})
        return {job_id: at for name, ids in heads.items() for job_id, at in zip(ids, times[name], strict=False)}
