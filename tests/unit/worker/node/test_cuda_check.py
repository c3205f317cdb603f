"""The worker's own start of CUDA, with its library path and without."""

import pytest

from gpuqueue.worker.node import cuda_check


@pytest.mark.parametrize(
    ("without_path", "with_path", "answer"),
    [(0, 803, 0), (803, 0, 0), (None, 0, 0), (None, 802, 802), (802, 803, 802), (802, None, 802), (None, None, None)],
)
def test_cuda_starts_if_it_does_with_the_workers_library_path_or_without(monkeypatch, without_path, with_path, answer):
    program = f"import os; print({with_path} if 'LD_LIBRARY_PATH' in os.environ else {without_path})"
    monkeypatch.setattr(cuda_check, "PROGRAM", program)
    monkeypatch.setenv("LD_LIBRARY_PATH", "/usr/local/cuda/compat", prepend=":")
    assert cuda_check.start_cuda(["0"]) == answer
