"""Works out what the dashboard's first page shows beyond `ls`."""

from dataclasses import replace

from gpuqueue import config
from gpuqueue.client.part import Part
from gpuqueue.client.views import View
from gpuqueue.model.jobs import Batch, Job
from gpuqueue.scheduling.room import Room, room_for
from gpuqueue.store import batches, jobs, queues


class Overview(Part):
    """Answers questions about the cluster as one `View` has read it."""

    def room(self, view: View) -> dict[str, Room]:
        """Return what my next job could get on each GPU, by the GPU's UUID."""
        return room_for(config.user_name(), replace(queues.snapshot(self._store), nodes=view.roster.nodes))

    def unknown_jobs(self, view: View) -> list[Job]:
        """Return the jobs that were running on nodes that have gone silent."""
        found = view.describe(jobs.read(self._store, sorted(view.roster.unknown)), most_after=0)
        return [job for job in found if job.state == "unknown"]

    def batches(self, view: View, first: int, count: int) -> tuple[list[Batch], int]:
        """Return a stretch of all batches, and their total. Open ones come first, then the latest to end."""
        found, total = batches.page(self._store, first, count)
        return view.batches(found), total
