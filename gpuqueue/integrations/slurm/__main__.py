"""The entry point of each written command, which gives its own path as the first argument."""

import gc
import os
import sys
from importlib import import_module

from gpuqueue.errors import GpuqueueError
from gpuqueue.integrations.slurm import COMMANDS
from gpuqueue.integrations.slurm.terminal import UsageError, say


def main() -> int:
    del sys.argv[0]
    if (name := os.path.basename(sys.argv[0])) not in COMMANDS:
        say(f"error: this file must have one of the names {', '.join(COMMANDS)}.")
        return 1
    gc.set_threshold(100_000)  # a poll would spend a fifth of its time looking for garbage among its imports
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status: int = import_module(f"{__package__}.{name}").main(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        return 141
    except (GpuqueueError, OSError) as error:
        say(f"error: {error}")
        return 255 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    return status


os._exit(main())  # threads may still be waiting for input
