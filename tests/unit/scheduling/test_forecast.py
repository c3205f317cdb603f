import pytest

from gpuqueue.scheduling.forecast import seconds_left


@pytest.mark.parametrize(("job_s", "running"), [(None, 2), (0, 2), (60, 0)])
def test_there_is_no_forecast_without_a_duration_and_a_running_job(job_s, running):
    assert seconds_left(job_s, 5, running, 0) is None


def test_the_last_jobs_have_what_is_left_of_their_time():
    assert seconds_left(60, 0, 2, 10 + 30) == 40


def test_waiting_jobs_run_as_many_at_once_as_now():
    assert seconds_left(60, 8, 4, 4 * 20) == 40 + 2 * 60


def test_one_waiting_job_still_takes_a_whole_turn():
    assert seconds_left(60, 1, 4, 0) == 120


def test_jobs_that_overrun_do_not_put_the_finish_in_the_past():
    assert seconds_left(60, 0, 1, 500) == 0
    assert seconds_left(60, 1, 1, 500) == 60
