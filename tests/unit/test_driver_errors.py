"""What becomes of a job on a node whose driver does not let CUDA start."""

from dataclasses import replace

import pytest

from gpuqueue.attempts.failures import diagnose
from gpuqueue.attempts.outcomes import MAX_LOSSES, Cause, Ending, RunConditions, judge
from gpuqueue.model.jobs import Request, Spec, Tally

TRACE = 'Traceback (most recent call last):\n  File "fit.py", line 9, in <module>\n    main()\n'
TORCH = (
    "Unexpected error from cudaGetDeviceCount(). Did you run some cuda functions before calling NumCudaDevices() that "
    "might have already set an error? Error "
)
NOT_READY = f"{TRACE}RuntimeError: {TORCH}802: system not yet initialized\n"
VLLM = "(EngineCore_DP0 pid=68) ERROR 02-06 16:34:06 [core.py:936] "
OUTPUTS = {
    "pytorch": (802, NOT_READY),
    "pytorch's warning": (
        804,
        f"cuda/__init__.py:52: UserWarning: CUDA initialization: {TORCH}804: forward compatibility was attempted on "
        f"non supported HW\n{TRACE}AssertionError\n",
    ),
    "jax": (
        802,
        "E cuda_driver.cc:282] failed call to cuInit: CUDA_ERROR_SYSTEM_NOT_READY\n"
        f"{TRACE}jaxlib.xla_extension.XlaRuntimeError: FAILED_PRECONDITION: No visible GPU devices.\n",
    ),
    "tensorflow": (
        804,
        f"E failed call to cuInit: CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE\n{TRACE}IndexError: 0\n",
    ),
    "vllm": (
        803,
        f"{VLLM}RuntimeError: {TORCH}803: system has unsupported display driver / cuda driver combination\n"
        f"{TRACE}RuntimeError: Engine core initialization failed. See root cause above.\n",
    ),
    "cupy": (803, f"{TRACE}cupy.cuda.runtime.CUDARuntimeError: cudaErrorSystemDriverMismatch\n"),
    "docker": (803, "nvidia-container-cli: initialization error: nvml error: driver/library version mismatch\n"),
    "mps": (805, f"{TRACE}RuntimeError: {TORCH}805: MPS client failed to connect to the MPS control daemon\n"),
    "after a suspend": (999, f"{TRACE}RuntimeError: CUDA unknown error - this may be due to a bad environment\n"),
}
SPEC, ONLY_NODE = Spec("train", "/"), RunConditions("a")


def verdict(tail=NOT_READY, where=ONLY_NODE, spec=SPEC, seconds=5, tally=Tally(), gpus=1):  # noqa: B008
    return judge(7, spec, Request("u", gpus=gpus), tally, Ending(Cause.EXIT, seconds, 1, tail=tail.encode()), where)


@pytest.mark.parametrize("program", OUTPUTS)
def test_the_job_is_queued_again_and_its_reason_names_the_error(program):
    code, tail = OUTPUTS[program]
    found = verdict(tail)
    assert (found.state, found.driver_error.code, found.request.avoid) == ("queued", code, ())
    assert f"CUDA error {code}" in found.reason


def test_a_job_that_has_held_gpu_memory_or_was_killed_did_not_fail_of_the_driver():
    assert verdict(where=replace(ONLY_NODE, peak_mib=500)).driver_error is None
    assert diagnose(NOT_READY, 137).driver_error is None


def test_a_job_without_gpus_says_nothing_of_the_driver():
    assert (verdict(gpus=0).state, verdict(gpus=0).driver_error) == ("failed", None)


@pytest.mark.parametrize(("restart", "seconds"), [("never", 5), ("auto", 600)])
def test_a_job_that_may_not_restart_fails_but_its_node_hears_why(restart, seconds):
    found = verdict(spec=replace(SPEC, restart=restart), seconds=seconds)
    assert (found.state, found.driver_error.code) == ("failed", 802) and "gpuqueue retry 7" in found.reason


def test_retries_are_spent_only_where_no_restart_is_allowed():
    assert verdict(spec=replace(SPEC, retries=1)).tally.failures == 0
    assert verdict(spec=replace(SPEC, retries=1, restart="never")).tally.failures == 1


def test_a_job_does_not_loop():
    assert verdict(tally=Tally(losses=MAX_LOSSES)).state == "failed"


def test_on_a_node_that_is_well_it_is_a_failed_launch():
    well = replace(ONLY_NODE, driver_is_cleared=True)
    assert (verdict(where=well).state, verdict(where=well).failure) == ("failed", "launch")
    assert verdict(where=replace(well, other_node=True)).request.avoid == ("a",)
