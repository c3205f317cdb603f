"""`gpuqueue worker`."""

import logging
import os
import re
import signal
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from gpuqueue import config
from gpuqueue.cli.common import Between, given_url, url_option
from gpuqueue.client import Client, admin
from gpuqueue.devices.source import Source
from gpuqueue.errors import GpuqueueError, InputError
from gpuqueue.model.nodes import JOBS_PER_GPU, LIGHT_JOBS_PER_GPU
from gpuqueue.model.options import DEFAULTS, parse_settings
from gpuqueue.model.parsers import MAX_GPUS, parse_devices
from gpuqueue.model.resources import RESOURCES
from gpuqueue.model.text import printable
from gpuqueue.model.units import format_ids, format_size, parse_size, plural
from gpuqueue.worker.folder import WorkerFolder, worker_dir
from gpuqueue.worker.loop import Worker, WorkerSettings
from gpuqueue.worker.node.network import resolved

NODE_NAME = r"[A-Za-z0-9][\w.-]{0,62}"

simulate_option = click.option("--simulate", metavar="24G,12G", help="Pretend GPUs of these sizes, to try things out.")


def simulated_sizes(text: str | None) -> list[int]:
    sizes = [] if text is None else [parse_size(size) for size in text.split(",")]
    if len(sizes) > MAX_GPUS:
        raise InputError(f"--simulate: that is too many GPUs.\nGive at most {MAX_GPUS}.")
    return sizes


def open_source(folder: Path, sizes_mib: Sequence[int]) -> Source:
    if sizes_mib:
        from gpuqueue.devices.simulated import Simulated

        return Simulated(folder / "gpus", sizes_mib)
    from gpuqueue.devices.nvml import Nvml

    return Nvml()


def shell_devices(simulated_mib: Sequence[int]) -> str | None:
    """Return the shell's CUDA_VISIBLE_DEVICES, which says nothing about simulated GPUs."""
    return None if simulated_mib else os.environ.get("CUDA_VISIBLE_DEVICES")


class OneLineFormatter(logging.Formatter):
    """Formats each log record as one safe line, since jobs' names and errors are other people's text."""

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def log_to_terminal(level: int) -> logging.Logger:
    handler = logging.StreamHandler()
    handler.setFormatter(OneLineFormatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log = logging.getLogger("gpuqueue.worker")
    log.addHandler(handler)
    log.setLevel(level)
    return log


def offer_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add an option for each resource, such as `--cpus`, that says how much of it the worker offers."""
    for resource in reversed(RESOURCES):
        metavar, example = ("SIZE", ", such as 200G") if resource.is_size else ("N", "")
        text = f"The {resource.label} that it offers{example}. Default: all."
        command = click.option(f"--{resource.option}", metavar=metavar, help=text)(command)
    return command


@click.command()
@click.option("--name", help="The node's name. Default: the host name.")
@click.option(
    "-d", "--devices", metavar="0,1", help="The GPUs that it may use. Default: those in CUDA_VISIBLE_DEVICES, or all."
)
@click.option(
    "-n",
    "--jobs-per-gpu",
    type=Between(1),
    help=f"Most jobs on a GPU. Default {JOBS_PER_GPU}, or {LIGHT_JOBS_PER_GPU} that are measured to be light.",
)
@offer_options
@click.option("--address", metavar="ADDR", help="How other nodes reach it. Default: its address on the way to Redis.")
@click.option("--avoid-outsiders", is_flag=True, help="Keep off GPUs that someone uses by hand.")
@click.option("--multi-user", is_flag=True, help="As root: run each job as the person who submitted it.")
@simulate_option
@url_option
def worker(
    name: str | None,
    devices: str | None,
    jobs_per_gpu: int | None,
    address: str | None,
    avoid_outsiders: bool,
    multi_user: bool,
    simulate: str | None,
    url: str | None,
    **offers: str | None,
) -> None:
    """Offer this machine's GPUs to the queue.

    Jobs go on when the worker stops, and it picks them up again when it is started under the same name.
    """
    name = config.host_name() if name is None else name
    if not re.fullmatch(NODE_NAME, name, re.ASCII):
        raise InputError(f"{name!r} cannot name a node.\nGive a --name of up to 63 letters, digits, '.', '_' and '-'.")
    if multi_user and os.geteuid() != 0:
        raise GpuqueueError("--multi-user runs jobs as other people, which only root can do.\nRun it as root.")
    indexes, sizes_mib = () if devices is None else parse_devices(devices), simulated_sizes(simulate)
    offered = DEFAULTS.with_values(parse_settings(offers)).resources
    address = "" if address is None else resolved(address)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # whatever started us may have left TERM blocked
    connection, folder = Client(given_url(url)).connection, WorkerFolder(worker_dir(name))
    source = open_source(folder.path, sizes_mib)
    log = log_to_terminal(logging.INFO)
    visible = shell_devices(sizes_mib)
    settings = WorkerSettings(
        name,
        indexes,
        jobs_per_gpu,
        avoid_outsiders,
        multi_user,
        visible=visible,
        offered=offered,
        address=address,
    )
    loop = Worker(settings, connection, folder, source)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as nohup leaves it
            signal.signal(number, lambda *_: loop.stop())
    loop.join()
    gpus = loop.inventory.gpus.values()
    offer = plural(len(gpus), "simulated GPU" if sizes_mib else "GPU")
    sizes = ", ".join(format_size(gpu.total_mib) if gpu.total_mib else "?" for gpu in gpus)
    log.info("%s offers %s (%s) to %s", name, offer, sizes, admin.redis_name(connection))
    if connection.private_by_default:
        log.warning("%s", config.no_lab_note())
    loop.serve()
    if running := [attempt.job_id for attempt in loop.live.under_way()]:
        log.info("stopped; still running: job %s. Start the worker again to have them reported", format_ids(running))
    else:
        log.info("stopped; no job is running here")
