"""Reads of jobs and batches that only the command line and the dashboard need."""

from collections.abc import Sequence

from gpuqueue.client import selection
from gpuqueue.client.part import Part
from gpuqueue.client.selection import Id, Ids
from gpuqueue.client.views import View
from gpuqueue.model.jobs import Batch, Job
from gpuqueue.store import batches, jobs


class Lookup(Part):
    """Finds jobs and batches. It changes nothing."""

    def view(self) -> View:
        """Return a reading of the cluster, for several questions whose answers should fit together."""
        return View(self._store)

    def spans(self, ids: Ids, batch: int | None = None) -> Sequence[range]:
        """Return the ids that the user named, as ranges. An unknown job or batch is an error."""
        return selection.resolve(self._store, ids, batch).spans

    def jobs(self, ids: Sequence[int], most_after: int | None = 100, view: View | None = None) -> list[Job]:
        """Return those of the jobs that exist, as `view` sees them if one is given."""
        return (view or self.view()).describe(jobs.read(self._store, ids), most_after)

    def samples(self, job: Id) -> list[tuple[float, int, int]]:
        """Return the points of a job's chart: seconds, MiB and per cent of compute."""
        return jobs.samples(self._store, selection.one_job(self._store, job).id)

    def runs_as(self, job_id: int, attempt_key: str) -> bool:
        """Return whether the job's latest attempt has this key."""
        return any(record.run == attempt_key for record in jobs.read(self._store, [job_id]))

    def batch(self, number: int) -> Batch:
        """Return one batch. An unknown one is an error."""
        return selection.one_batch(self._store, number)

    def batches(self, numbers: Sequence[int]) -> list[Batch]:
        """Return those of the batches that exist."""
        return batches.read(self._store, numbers)
