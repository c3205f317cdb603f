"""The command of a `gpuqueue shell` job. Stored jobs name this module, so it stays here."""

import sys

from gpuqueue.local.placeholder import hold

if __name__ == "__main__":
    hold(sys.argv[1])
