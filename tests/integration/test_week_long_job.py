"""A real worker, Redis and job, with the worker's clock running through a week."""

import gc
import sys
import time
import tracemalloc

import pytest

from gpuqueue.attempts.sampling import MAX_SAMPLES
from gpuqueue.devices.simulated import Simulated
from gpuqueue.model.stops import StopReason, StopRequest
from gpuqueue.store import jobs
from gpuqueue.worker import loop
from gpuqueue.worker.folder import WorkerFolder
from gpuqueue.worker.loop import Worker, WorkerSettings
from gpuqueue.worker.reporting import reporter
from gpuqueue.worker.running import attempts

TURN_S, TURNS_PER_DAY = 900, 96


class FastClock:
    ahead_s = 0

    def time(self):
        return time.time() + self.ahead_s

    def monotonic(self):
        return time.monotonic() + self.ahead_s


@pytest.mark.slow
def test_a_week_long_job_grows_neither_the_workers_memory_nor_its_record_nor_its_samples(lab, monkeypatch):
    clock, store, folder = FastClock(), lab.client.connection, WorkerFolder(lab.state("a"))
    for module in (attempts, loop, reporter):
        monkeypatch.setattr(module, "time", clock)
    worker = Worker(WorkerSettings("a"), store, folder, Simulated(folder.path / "gpus", [24576]))
    job = lab.client.submit(["python", "train.py", "--mib", "3000", "--seconds", "150"], mem="4G")
    days = []

    def sizes():
        gc.collect()
        sys._clear_type_cache()  # the interpreter's own, which is slow to reach its bound
        (record,) = folder.attempts.glob("*/run.json")
        in_redis = sum(len(lab.redis.dump(key)) for key in lab.redis.scan_iter())
        # The thread that waits for messages holds a buffer, which is traced only from its next wait.
        traces = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(False, "*/redis/_parsers/*")]).traces
        return sum(trace.size for trace in traces), record.stat().st_size, in_redis

    def sleep(_):
        if not any(attempt.used_mib for attempt in worker.live.under_way()):
            return time.sleep(0.05)
        clock.ahead_s += TURN_S
        if clock.ahead_s % (TURN_S * TURNS_PER_DAY) == 0:
            tracemalloc.start()
            days.append(sizes())
        return len(days) == 7 and worker.stop()

    monkeypatch.setattr(folder, "sleep", sleep)
    worker.join()
    try:
        worker.serve()
    finally:
        tracemalloc.stop()
        lab.client.cancel(job)
        for attempt in worker.live.under_way():
            worker.live.apply(attempt.key, StopRequest(StopReason.CANCEL))
    (memory, record, in_redis), week, samples = days[2], days[6], jobs.samples_by_attempt(store, job.id)[1]
    # A leak of one small object at each turn would pass the first bound. The others allow for longer numbers.
    assert week[0] - memory < 4 * TURNS_PER_DAY * 64 and week[1] < record * 1.1 and week[2] < in_redis * 1.1
    assert len(samples) <= MAX_SAMPLES and samples[-1][0] > 6.8 * 86400 and samples[-1][1] >= 3000
