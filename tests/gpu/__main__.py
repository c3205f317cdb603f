"""`python -m tests.gpu [INDEX]` checks gpuqueue's assumptions on a real GPU, and prints a report to paste into a bug.

It fills the GPU for a moment, so it takes only an idle one, and holds it against the queue meanwhile.
"""

import platform
import sys
from importlib.metadata import version

import click

from gpuqueue import __version__
from gpuqueue.devices.machine import by_index
from gpuqueue.devices.ranking import is_idle, rank
from gpuqueue.errors import GpuqueueError
from gpuqueue.local.pick import Picker
from tests.gpu.assumptions import CHECKS, SLACK_MIB
from tests.gpu.bench import Bench, NotCheckable


def describe(machine):
    readings = machine.survey()
    sensors = readings[0].sensors if readings else None
    yield f"gpuqueue {__version__}, nvidia-ml-py {version('nvidia-ml-py')}, Python {platform.python_version()}"
    yield f"{platform.platform()}, driver {sensors and sensors.driver_version}, CUDA {sensors and sensors.cuda_version}"
    for gpu, _ in readings:
        yield (
            f"GPU {gpu.index}: {gpu.name}, {gpu.free_mib} of {gpu.total_mib} MiB free, util {gpu.util}, "
            f"parent {gpu.parent}, distances {gpu.distances}, {gpu.problem or 'ok'}"
        )
        for process in gpu.processes:  # without names or commands, which are not for a public report
            yield f"  {'desktop or service' if process.graphics else 'computation'}, {process.mem_mib} MiB"


def outcome(check, machine, gpu):
    try:
        with Bench(machine, gpu.index) as bench:
            bench.seconds_until(lambda now: now.free_mib > gpu.free_mib - SLACK_MIB, "the last check's memory")
            return "ok", check(bench)
    except NotCheckable as why:
        return "skipped", why
    except Exception as error:  # the other checks still belong in the report
        return "FAILED", f"{type(error).__name__}: {error}"


def run(index):
    """Print the report, and return the number of checks that failed."""

    def choose(gpus):
        if idle := rank(filter(is_idle, gpus if index is None else by_index(gpus, [index]))):
            return idle[:1]
        raise GpuqueueError(f"{'no GPU is' if index is None else f'GPU {index} is not'} idle. Try again when one is.")

    with Picker() as picker:
        print(*describe(picker), sep="\n")
        (gpu,) = picker.take(choose).gpus
        print(f"\nChecked on GPU {gpu.index}:")
        failed = 0
        for check in CHECKS:
            word, detail = outcome(check, picker, gpu)
            failed += word == "FAILED"
            print(f"{word:8}{check.__name__.replace('_', ' ')}" + (f": {detail}" if detail else ""), flush=True)
    print(f"\n{failed} of {len(CHECKS)} failed.")
    return failed


@click.command(help=__doc__)
@click.argument("index", type=int, required=False)
def main(index):
    try:
        sys.exit(bool(run(index)))
    except GpuqueueError as error:
        raise click.ClickException(str(error)) from None


main()
