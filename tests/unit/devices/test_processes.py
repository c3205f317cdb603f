"""When a process counts as ended."""

import signal
import subprocess
import sys

import psutil
import pytest

from gpuqueue.devices.processes import end, wait_for_end
from tests.lab import until

OUTLIVES_ITS_MAIN_THREAD = """
import ctypes, signal, threading
signal.signal(signal.SIGTERM, signal.SIG_IGN)
threading.Thread(target=threading.Event().wait).start()
ctypes.CDLL(None).pthread_exit(None)
"""


@pytest.fixture
def zombie_of():
    children = []

    def start(code):
        children.append(child := subprocess.Popen([sys.executable, "-c", code]))
        process = psutil.Process(child.pid)
        until(lambda: process.status() == psutil.STATUS_ZOMBIE, what="the main thread to exit")
        return child, process

    yield start
    for child in children:
        child.kill()
        child.wait()


def test_a_process_that_only_waits_for_its_parent_has_ended(zombie_of):
    _, process = zombie_of("pass")
    assert wait_for_end([process], 0) == []


def test_a_process_that_outlives_its_main_thread_is_killed(zombie_of):
    child, process = zombie_of(OUTLIVES_ITS_MAIN_THREAD)
    assert wait_for_end([process], 0) == [process]
    assert end([process], kill_after_s=0) == []
    assert child.wait() == -signal.SIGKILL
