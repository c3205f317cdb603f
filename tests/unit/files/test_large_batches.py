"""The work of checking a job does not grow with its batch."""

import math
from unittest import mock

import pytest

from benchmarks import order_batch
from gpuqueue.files import history


@pytest.mark.parametrize("step", [1, -1], ids=["in order", "in reverse order"])
def test_twice_the_jobs_take_about_twice_the_comparisons(step):
    def comparisons(size):
        with mock.patch.object(history, "_are_peers", wraps=history._are_peers) as compare:
            order_batch.check(range(1, size + 1)[::step], limit_s=math.inf)
        return compare.call_count

    assert 0 < comparisons(120) < 2.5 * comparisons(60)
