"""`gpuqueue run`: a private Redis, a worker and a wait, in one command."""

import errno
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import click

from gpuqueue import config, server
from gpuqueue.cli import process_title
from gpuqueue.cli import submit as submitting
from gpuqueue.cli.common import say, say_notes
from gpuqueue.cli.render.cluster import job_lines, node_lines
from gpuqueue.cli.render.progress import show_progress
from gpuqueue.cli.render.table import terminal_width
from gpuqueue.cli.wait import print_summary
from gpuqueue.cli.worker import log_to_terminal, open_source, shell_devices, simulate_option, simulated_sizes
from gpuqueue.client import Client, admin, batch_options, select
from gpuqueue.client.submit import publish
from gpuqueue.client.wait import Progress, until_ended, watch_local_run
from gpuqueue.errors import GpuqueueError, InputError, WaitTimeout
from gpuqueue.local import run_folders
from gpuqueue.model.jobs import Batch
from gpuqueue.model.options import BATCH_KEYS, SETTINGS, parse_changes
from gpuqueue.model.states import JobState
from gpuqueue.model.units import format_size
from gpuqueue.worker.folder import WorkerFolder
from gpuqueue.worker.loop import Worker, WorkerSettings

MAX_JOBS_LISTED = 20  # at the end of a run
RESUME_KEYS = (*BATCH_KEYS, "devices", "jobs_per_gpu")  # the options that `--resume` takes; those two are the worker's

T = TypeVar("T")


def _discard_output(*_: object) -> None:
    """Discard all further output. The terminal has gone, as when SSH drops, but the remaining jobs must still start."""
    for fd in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), fd)


@contextmanager
def _worker_running(client: Client, worker: Worker) -> Iterator[None]:
    """Run the worker in a thread. If it fails, interrupt the main thread, and raise its error there."""
    failure: list[BaseException] = []

    def serve() -> None:
        try:
            worker.serve()
        except BaseException as error:
            failure.append(error)
            signal.raise_signal(signal.SIGINT)

    worker.join()
    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield
    finally:
        worker.stop()
        thread.join()
        with suppress(GpuqueueError):  # Redis may be gone
            admin.forget_worker(client.connection, worker.folder.id)
        if failure:
            raise failure[0]


def _retry(client: Client, batch: Batch, same_code: bool) -> None:
    """Queue those of the batch's jobs again that have not succeeded, which may be none."""
    from gpuqueue.client import retrying

    retrying.resume(client.connection, batch, same_code, lambda text: say_notes([text]))


def _stop(client: Client, batch: Batch, simulate: str | None) -> None:
    say("\nStopping the jobs…")
    with suppress(GpuqueueError):  # all may have ended
        client.cancel(batch=batch.id)
    with suppress(WaitTimeout):
        until_ended(client.connection, [batch.ids], 2 * config.timings().kill_after + 5)
    done = select.one_batch(client.connection, batch.id).counts[JobState.SUCCEEDED]
    again = f"gpuqueue run --resume {batch.id}" + (f" --simulate {simulate}" if simulate else "")
    say(f"Stopped, with {done} of {len(batch.ids)} jobs done. To run the rest: {again}")


def _despite_hangup(action: Callable[[], T]) -> T:
    """Call the action, and call it again without output if the terminal or pipe has gone without a signal."""
    while True:
        try:
            return action()
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):
                raise
            _discard_output()


def _print_results(client: Client, batch: Batch, last: Progress, as_json: bool) -> bool:
    if len(batch.ids) <= MAX_JOBS_LISTED:
        cluster = client.cluster(batch=batch.id, limit=None)
        quiet = [replace(job, reason="") for job in cluster.jobs]  # the summary gives each cause once
        click.echo("\n".join([*job_lines(quiet, cluster.now, terminal_width()), ""]), err=as_json)
    return print_summary(client, [batch.ids], last, to_stderr=as_json)


def _live_view(client: Client, batch: Batch, width: int, height: int) -> list[str]:
    with suppress(GpuqueueError):
        cluster = client.cluster(state=JobState.RUNNING, batch=batch.id, limit=max(1, height))
        lines = [*node_lines(cluster.nodes, width), "", *job_lines(cluster.jobs, cluster.now, width)]
        return [*lines[: max(0, height)], ""]
    return []


@click.command(context_settings=submitting.WORDS_AFTER_OPTIONS)
@submitting.job_options
@simulate_option
@click.option("--resume", metavar="B", type=int, help="Run what an earlier run's batch left undone.")
def run(simulate: str | None, resume: int | None, wait: bool, as_json: bool, **arguments: Any) -> None:
    """Run a script's jobs on this machine, with no set-up.

    Ctrl-C stops the jobs. A dropped connection does not.
    """
    process_title.hide(arguments["notify"])
    sizes_mib, pool = simulated_sizes(simulate), f"run-{os.urandom(4).hex()}"
    client = Client(config.PRIVATE)
    if arguments["dry_run"]:
        submitting.show_dry_run(submitting.prepare(client, before_evaluating=lambda: None, **arguments), as_json)
        return
    signal.signal(signal.SIGHUP, _discard_output)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    log_to_terminal(logging.WARNING)
    with ExitStack() as stack:
        stack.callback(server.stop_private_if_unused)
        stack.callback(client.connection.close)  # first, so that the private Redis is seen to be unused
        if resume is not None:
            batch = _earlier_run(client, resume, arguments)
            pool, changes = batch.pool, parse_changes({key: arguments[key] for key in BATCH_KEYS})
            batch_options.check(client.connection, [batch.id], changes)
            batch_options.apply(client.connection, [batch.id], changes)
        workers: list[Worker] = []

        def create_worker() -> None:
            workers.append(_worker(client, pool, sizes_mib, arguments))

        if resume is None:
            submission = submitting.prepare(client, before_evaluating=create_worker, pool=pool, **arguments)
        else:
            create_worker()
        stack.enter_context(_worker_running(client, workers[0]))
        if resume is None:
            receipt = publish(client.connection, submission)
            _despite_hangup(partial(submitting.announce, receipt, to_stderr=True))
            batch = select.one_batch(client.connection, receipt.batch)
        else:
            _retry(client, batch, arguments["same_code"])
        try:
            last = _despite_hangup(
                lambda: show_progress(watch_local_run(client.connection, batch), partial(_live_view, client, batch))
            )
        except KeyboardInterrupt:
            _stop(client, batch, simulate)
            raise
        succeeded = _despite_hangup(partial(_print_results, client, batch, last, as_json))
        if as_json:
            submitting.print_batch_json(client, batch.id, batch.ids)
    sys.exit(0 if succeeded else 1)


def _earlier_run(client: Client, number: int, arguments: Mapping[str, Any]) -> Batch:
    if arguments["file"] or arguments["words"] or arguments["like"]:
        raise InputError("--resume runs a batch as it was queued.\nLeave out the script or command.")
    for key, setting in SETTINGS.items():
        if arguments[key] is not None and key not in RESUME_KEYS:
            raise InputError(f"--resume runs the jobs with the options that they have.\nLeave out {setting.flags[-1]}.")
    if not (batch := select.one_batch(client.connection, number)).pool:
        raise InputError(f"batch {number} came from `submit`, not from `run`.\nUse `gpuqueue retry --batch {number}`.")
    return batch


def _worker(client: Client, pool: str, sizes_mib: Sequence[int], options: Mapping[str, Any]) -> Worker:
    folder = run_folders.of(pool)
    source = open_source(folder, sizes_mib)
    if sizes_mib:
        say(f"Simulating GPUs of {', '.join(map(format_size, sizes_mib))}; the processes are real.")
    visible = None if options["devices"] else shell_devices(sizes_mib)
    jobs_per_gpu = int(options["jobs_per_gpu"]) if options["jobs_per_gpu"] else None
    admin.delete_old_runs(client.connection, config.timings().keep)
    settings = WorkerSettings(config.host_name(), jobs_per_gpu=jobs_per_gpu, pool=pool, visible=visible)
    return Worker(settings, client.connection, WorkerFolder(folder), source)
