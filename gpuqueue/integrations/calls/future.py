"""The future of a call that runs as a job."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, TypeVar

from gpuqueue.errors import JobFailed
from gpuqueue.model.jobs import Job
from gpuqueue.model.states import JobState

if TYPE_CHECKING:
    from gpuqueue.integrations.calls.files import CallFiles

T = TypeVar("T")

# After any other failure, such as a time limit, what the call raised is only how it took being stopped.
OWN_FAILURES = ("exit", "oom", "launch")


class RemoteTraceback(Exception):
    """The `__cause__` of an exception that a job raised. Its message is the traceback there."""


class JobFuture(Future[T]):
    """A `Future` that also has its job's id."""

    job_id: int | None  # None until the job has been queued

    def __init__(self, files: "CallFiles", on_cancel: Callable[[], None]) -> None:
        # The base class is never told that the call runs, as it could then no longer follow a cancel from outside.
        super().__init__()
        self.job_id, self._files, self._on_cancel = None, files, on_cancel
        self._settled = threading.Lock()  # taken for good by whoever decides how the future ends

    def running(self) -> bool:
        """Return whether the call has started and has not ended."""
        return not self.done() and self._files.has_started()

    def cancel(self) -> bool:
        """Cancel the call and its job, unless the call has started. Return whether it is cancelled."""
        if not self.done() and self._files.withdraw():
            self._set_cancelled()
            self._on_cancel()
        return self.cancelled()

    def _set_cancelled(self) -> None:
        if self._settled.acquire(blocking=False):
            super().cancel()
            self.set_running_or_notify_cancel()  # wakes `wait` and `as_completed`

    def _set_failed(self, error: BaseException) -> None:
        if self._settled.acquire(blocking=False):
            self.set_exception(error)

    def _set_ended(self, job: Job) -> None:
        """Settle the future from its ended job. Only a job that succeeded gives a result, and only its last attempt."""
        if job.state == JobState.CANCELLED:
            return self._set_cancelled()
        succeeded, see = job.state == JobState.SUCCEEDED, f"\nSee `gpuqueue logs {job.id}`."
        outcome = self._files.read_outcome(job.attempts) if succeeded or job.failure in OWN_FAILURES else None
        error: BaseException
        if outcome and outcome.traceback:
            is_whole = isinstance(outcome.value, BaseException)
            error = outcome.value if is_whole else JobFailed(f"job {job.id} failed: {job.reason}{see}")
            error.__cause__ = RemoteTraceback(f"in job {job.id} on {job.node}\n{outcome.traceback.rstrip()}")
        elif not succeeded:
            error = JobFailed(f"job {job.id} failed: {job.reason}{see}")
        elif not outcome:
            error = JobFailed(f"job {job.id} exited before its call returned.{see}")
        elif outcome.unreadable:
            error = JobFailed(
                f"the result of job {job.id} cannot be unpickled here ({outcome.unreadable}).\n"
                "Return plain values, and move tensors to the CPU first."
            )
            error.__cause__ = outcome.unreadable
        else:
            return self.set_result(outcome.value) if self._settled.acquire(blocking=False) else None
        return self._set_failed(error)
