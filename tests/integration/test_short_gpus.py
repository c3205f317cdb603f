from gpuqueue.scheduling.short_gpus import Witnesses
from gpuqueue.store import batches, short_gpus


def test_of_two_workers_that_each_leave_the_others_gpu_for_short_jobs_only_one_goes_ahead(lab):
    store = lab.client.connection
    seen_at = batches.redis_time(store) - 1
    assert short_gpus.take_ordinary(store, ["a:0"], Witnesses({"b:0": seen_at}, 1))
    assert not short_gpus.take_ordinary(store, ["b:0"], Witnesses({"a:0": seen_at}, 1))
    assert short_gpus.take_ordinary(store, ["b:0"], Witnesses({"a:0": seen_at, "c:0": seen_at}, 1))
    assert short_gpus.take_ordinary(store, ["c:0"], Witnesses({"a:0": batches.redis_time(store) + 1}, 1))
