import pytest

from examples.train import shared_speed


@pytest.mark.parametrize(
    ("pair", "summed_speed"),
    [((13, 12), 2.02), ((41, 41), 1.94), ((96, 13), 1.85), ((96, 41), 1.71), ((100, 65), 1.50), ((96, 96), 1.35)],
)
def test_simulated_pairs_slow_down_as_measured_pairs_do(pair, summed_speed):
    assert 2 * shared_speed(pair) == pytest.approx(summed_speed, abs=0.025)


def test_a_job_beside_none_that_computes_runs_at_full_speed():
    assert shared_speed([100]) == shared_speed([100, 0]) == shared_speed([]) == 1


def test_more_jobs_get_no_more_work_out_of_a_full_gpu():
    assert 3 * shared_speed([100] * 3) == pytest.approx(2 * shared_speed([100] * 2))
