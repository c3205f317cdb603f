"""Errors that users see. Each message names the cause and the next step."""


class GpuqueueError(Exception):
    """The action could not be done."""

    exit_status = 1


class InputError(GpuqueueError, ValueError):
    """Bad input. Nothing was changed."""

    exit_status = 2


class Unreachable(GpuqueueError):
    """Redis cannot be reached, or refuses the password."""

    exit_status = 3


class WaitTimeout(GpuqueueError, TimeoutError):
    """The jobs had not ended when the timeout passed."""

    exit_status = 124
