"""Errors that users see. Each message names the cause and the next step."""


class GpuqueueError(Exception):
    """The action could not be done."""

    exit_status = 1


class InputError(GpuqueueError, ValueError):
    """The input was bad, and nothing was changed."""

    exit_status = 2


class Unreachable(GpuqueueError):
    """Redis cannot be reached, refuses the password, or is full."""

    exit_status = 3


class Refused(Unreachable):
    """Redis does not take the password, or its certificate is not trusted, so waiting will not help."""


class Full(Unreachable):
    """Redis has reached its memory limit, and takes no new jobs."""

    def __init__(self, address: str) -> None:
        super().__init__(
            f"Redis at {address} is full: it has reached its memory limit.\n"
            "Delete ended jobs with `gpuqueue clean --older-than 0s`, or raise its `maxmemory`."
        )


class NewerFormat(GpuqueueError):
    """Redis holds data that only a newer gpuqueue can read."""


class OlderWorkers(GpuqueueError):
    """Redis holds data of an older gpuqueue, whose workers are still up, so it may not be migrated yet."""


class JobFailed(GpuqueueError):
    """A call's job ended without a result, and without an exception that can be raised here."""


class BatchHeld(GpuqueueError):
    """The jobs that are waited for cannot end, since `--fail-fast` has held those that are left."""


class WaitTimeout(GpuqueueError, TimeoutError):
    """The jobs had not ended when the timeout passed."""

    exit_status = 124
