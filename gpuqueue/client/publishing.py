"""Queues what `submit` and `run` have prepared."""

from gpuqueue.client.part import Part
from gpuqueue.client.submission import Receipt, Submission


class Publisher(Part):
    """Queues submissions whose plan the command line has made, and perhaps shown, itself."""

    def publish(self, submission: Submission) -> Receipt:
        """Queue all of its jobs, or none."""
        return submission.publish(self._store)
