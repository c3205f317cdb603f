"""Small programs that take their steps in a chosen order, so that no test of files depends on timing."""

from tests.lab import until

# A program has `n`, its argument, and `first`, which is true in its first attempt. Signals lie outside the project,
# where no use of a file counts.
HEAD = """import os, sys, time
from pathlib import Path
n, first = sys.argv[-1], os.environ.get('GPUQUEUE_ATTEMPT') == '1'
def say(name):
    (signals / name).touch()
def hear(*names):
    while first and not all((signals / name).exists() for name in names):
        time.sleep(0.02)
def get(name):
    return Path(name).read_text() if os.path.exists(name) else ''
def out_of_memory():
    if first:
        sys.exit('torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.00 GiB')
"""


class Project:
    def __init__(self, lab):
        self.lab, self.signals = lab, lab.root / "signals"
        self.signals.mkdir()

    def program(self, text, name="fit.py"):
        (self.lab.work / name).write_text(f"{HEAD}signals = Path({str(self.signals)!r})\n{text}")

    def rounds(self, text, count, *flags):
        """Submit a loop that runs this program with n from 1, and return its jobs' ids."""
        self.program(text)
        return self.lab.submit(f"for n in $(seq {count}); do python fit.py --n $n; done", "--mem=1G", *flags)

    def say(self, name):
        (self.signals / name).touch()

    def hear(self, name):
        until((self.signals / name).exists, what=f"the signal {name}")

    def texts(self, *names):
        return [path.read_text() if (path := self.lab.work / name).exists() else None for name in names]

    def attempts(self, ids):
        return [self.lab.client.job(job).attempts for job in ids]
