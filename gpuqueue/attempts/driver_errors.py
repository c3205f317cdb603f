"""The errors with which CUDA refuses to start at all, whichever card a program asks for."""

import re
from typing import NamedTuple


class DriverError(NamedTuple):
    code: int  # CUDA's own number
    meaning: str
    words: str  # a pattern for its message and its names, in lower case; frameworks pass on one or the other
    of_mps: bool = False  # only a client of the MPS server meets it

    def __str__(self) -> str:
        return f"CUDA error {self.code}: {self.meaning}"


DRIVER_ERRORS = (
    DriverError(
        802,
        "the driver is not ready; see whether nvidia-fabricmanager runs",
        r"system not yet initialized|error_?system_?not_?ready",
    ),
    DriverError(
        803,
        "libcuda does not match the loaded driver; reboot after an upgrade, or drop a compat library",
        r"unsupported display driver|error_?system_?driver_?mismatch"
        r"|driver/library version mismatch|libr?m_?version_?mismatch|does not match dso version",  # NVML, TensorFlow
    ),
    DriverError(
        804,
        "libcuda is newer than the loaded driver; reboot after an upgrade, or drop a compat library",
        r"forward compatibility was attempted|error_?compat_?not_?supported",
    ),
    DriverError(805, "the MPS server does not answer", r"mps client failed to connect|mps_?connection_?failed", True),
    DriverError(806, "the MPS server has failed", r"call between the mps server and|mps_?rpc_?failure", True),
    DriverError(807, "the MPS server is not ready", r"mps server is not ready|mps_?server_?not_?ready", True),
    DriverError(
        999,
        "the driver is in a bad state; reload nvidia_uvm, or reboot",
        r"cuda unknown error|cuinit\b.{0,80}(cuda_error_unknown|unknown error)",
    ),
    DriverError(
        3,
        "the driver did not initialise; see `dmesg`",
        r"cuda driver initialization failed|cuinit\b.{0,80}cuda_error_not_initialized",
    ),
)
BY_CODE = {error.code: error for error in DRIVER_ERRORS}


def named_in(output: str) -> DriverError | None:
    """Return the driver error that a job has printed, even as a warning.

    PyTorch, TensorFlow and JAX often only log it, and then fail in words that do not name it.
    """
    lower = output.lower()
    return next((error for error in DRIVER_ERRORS if re.search(error.words, lower)), None)
