import subprocess
import sys

from gpuqueue.worker.node.host_memory import tree_mib

# Three data loaders share their parent's 100 MiB, and each has 20 of its own.
LOADERS = """import os, sys
shared = b'x' * (100 << 20)
for _ in range(3):
    if not os.fork():
        own = b'y' * (20 << 20)
        break
os.write(1, b'.')
sys.stdin.read()
"""


def test_the_memory_of_a_process_tree_counts_shared_pages_once():
    under_a_shell = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-S", "-c", LOADERS]
    with subprocess.Popen(under_a_shell, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        assert job.stdout.read(4) == b"...."
        assert 155 < tree_mib(job.pid) < 185
