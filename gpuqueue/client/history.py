"""Describes what has happened to a job, beyond its state."""

from gpuqueue.model.jobs import Attempt, Batch, Job

# Where a job's reservation comes from, by its `mem_source`.
SOURCES = {
    "declared": "declared",
    "history": "from earlier runs",
    "probe": "measured in this batch",
    "similar": "from jobs that differ only in options that have changed no peak",
    "batch_size": "from the peaks at other batch sizes",
    "no_gpu": "earlier runs never touched the GPU",
    "oom": "raised after running out",
}


def attempt_outcome(attempt: Attempt, job: Job) -> str:
    """Return succeeded, failed, cancelled or stopped. A program may exit with 0 when it is told to stop."""
    if attempt.outcome or attempt.failure:
        return attempt.outcome or "failed"
    # An older worker stores no outcome.
    if attempt.number == job.attempts and job.finished_at and job.exit_code is not None:
        return job.state
    return "stopped" if attempt.reason else "succeeded" if attempt.exit_code == 0 else "cancelled"


def webhook_notes(batch: Batch) -> list[str]:
    """Return a warning if the batch's `--notify` was not delivered."""
    return [f"the webhook of batch {batch.id} was not delivered: {batch.notify_error}"] if batch.notify_error else []
