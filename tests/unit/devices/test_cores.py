import subprocess
import sys

from gpuqueue.devices import cores
from gpuqueue.devices.cores import CoreCounter

WORK = "import time\nwhile time.process_time() < 0.2: pass\nprint(flush=True)\ninput()"


def test_the_cores_of_a_job_include_those_of_its_children(monkeypatch):
    clock, counter = iter([0, 0.5, 2]), CoreCounter()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", 'read go; "$0" -c "$1"; :', sys.executable, WORK], bufsize=0, **pipes) as job:
        monkeypatch.setattr(cores, "monotonic", lambda: next(clock))
        assert counter.cores(job.pid) is None
        job.stdin.write(b"\n")
        job.stdout.readline()
        assert counter.cores(job.pid) is None
        assert 0.08 <= counter.cores(job.pid) <= 0.3
        job.stdin.write(b"\n")
