"""When a batch should end."""


def seconds_left(job_s: float | None, waiting: int, running: int, running_for_s: float) -> float | None:
    """Jobs of `job_s` each, as many at once as now. `running_for_s` is the sum over those that run."""
    if not job_s or not running:
        return None
    rest_of_running_s = max(0.0, job_s - running_for_s / running)
    return rest_of_running_s + (max(1, waiting / running) * job_s if waiting else 0)
