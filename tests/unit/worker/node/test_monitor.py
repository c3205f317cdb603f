import threading
from contextlib import closing

from gpuqueue.model.gpus import Gpu
from gpuqueue.worker.node import monitor
from gpuqueue.worker.node.monitor import Monitor
from tests.lab import until


class Driver:
    """Its GPU 0 hangs while `answers` is clear."""

    def __init__(self):
        self.answers, self.used_mib = threading.Event(), 0
        self.answers.set()

    def read(self, index):
        if index == 0:
            self.answers.wait()
        return Gpu(index, f"GPU-{index}", used_mib=self.used_mib)


def test_a_gpu_that_hangs_is_unavailable_until_it_answers_and_the_others_are_still_read(monkeypatch):
    driver = Driver()
    with closing(Monitor(driver, [0, 1], on_change=lambda: None)) as gpus:

        def readings():
            return [(gpu.problem, gpu.used_mib) for gpu in gpus.readings()]

        until(lambda: readings() == [(None, 0), (None, 0)])
        monkeypatch.setattr(monitor, "HUNG_AFTER_S", 0.05)
        driver.answers.clear()
        gpus.read_every(0.01)
        until(lambda: gpus.readings()[0].problem)
        driver.used_mib = 500
        until(lambda: readings() == [("the driver does not answer", 0), (None, 500)])
        driver.answers.set()
        until(lambda: readings() == [(None, 500), (None, 500)])
