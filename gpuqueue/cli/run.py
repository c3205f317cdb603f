"""`gpuqueue run`: a private Redis, a worker and a wait, in one command."""

import errno
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import click

from gpuqueue import config, run_folders, server
from gpuqueue.cli import submit as submitting
from gpuqueue.cli.common import say
from gpuqueue.cli.render.cluster import job_lines, node_lines
from gpuqueue.cli.render.progress import show_progress
from gpuqueue.cli.render.table import terminal_width
from gpuqueue.cli.wait import conclude
from gpuqueue.cli.worker import log_to_terminal, open_source, simulate_option, simulated_sizes
from gpuqueue.client import selection, steering, waiting
from gpuqueue.client.views import Filter, View
from gpuqueue.errors import GpuqueueError, InputError, WaitTimeout
from gpuqueue.hardware import JOBS_PER_GPU
from gpuqueue.model import Batch
from gpuqueue.scheduling.reasons import Reasons
from gpuqueue.store import jobs, nodes, queues
from gpuqueue.store.connection import Store
from gpuqueue.units import format_size
from gpuqueue.worker.agent import Agent
from gpuqueue.worker.state import State
from gpuqueue.worker.station import Settings

MOST_LISTED = 20  # jobs, when the run has ended

T = TypeVar("T")


def _hang_up(*_: object) -> None:
    """The terminal has gone, as when SSH drops. The jobs go on, and so must we, to start the rest."""
    for fd in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), fd)


@contextmanager
def _serving(agent: Agent) -> Iterator[None]:
    failure: list[BaseException] = []

    def serve() -> None:
        try:
            agent.serve()
        except BaseException as error:
            failure.append(error)
            signal.raise_signal(signal.SIGINT)

    agent.join()
    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield
    finally:
        agent.stop()
        thread.join()
        with suppress(GpuqueueError):
            nodes.forget(agent.store, agent.state.id)
        if failure:
            raise failure[0]


def _steer(store: Store, action: str, batch: Batch) -> None:
    if records := steering.chosen(store, action, selection.Selection([batch.ids], frozenset())):
        with suppress(GpuqueueError):
            steering.steer(store, action, records, force=False)


def _stop(store: Store, batch: Batch, simulate: str | None) -> None:
    say("\nStopping the jobs…")
    _steer(store, "cancel", batch)
    with suppress(WaitTimeout):
        for _ in waiting.watch(store, [batch.ids], 2 * config.timings().kill_after + 5):
            pass
    done = jobs.count(store, [batch.ids])["succeeded"]
    again = f"gpuqueue run --resume {batch.id}" + (f" --simulate {simulate}" if simulate else "")
    say(f"Stopped, with {done} of {len(batch.ids)} jobs done. To run the rest: {again}")


def _watch(store: Store, batch: Batch) -> Iterator[waiting.Progress]:
    """No other node will ever come, so a job that no GPU here could hold is given up."""
    for progress in waiting.watch(store, [batch.ids], None):
        if progress.note:
            snapshot = replace(queues.snapshot(store), nodes=nodes.read(store).nodes)
            for stuck in snapshot.waiting:
                if stuck.queue.batch == batch.id and (why := Reasons(snapshot).never(stuck)):
                    queues.give_up(store, stuck, why)
        yield progress


def _with_or_without_terminal(action: Callable[[], T]) -> T:
    """A terminal or pipe can go without any signal."""
    while True:
        try:
            return action()
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):
                raise
            _hang_up()


def _conclude(store: Store, batch: Batch, last: waiting.Progress, as_json: bool) -> bool:
    if len(batch.ids) <= MOST_LISTED:
        cluster = View(store).cluster(Filter(batch=batch.id), None)
        quiet = [replace(job, reason="") for job in cluster.jobs]  # the summary gives each cause once
        click.echo("\n".join([*job_lines(quiet, cluster.now, terminal_width()), ""]), err=as_json)
    return conclude(store, [batch.ids], last, to_stderr=as_json)


def _picture(store: Store, batch: Batch, width: int, height: int) -> list[str]:
    with suppress(GpuqueueError):
        cluster = View(store).cluster(Filter(("running",), batch=batch.id), max(1, height))
        gpus = node_lines(cluster.nodes, width)
        return [*[*gpus, "", *job_lines(cluster.jobs, cluster.now, width)][: max(0, height)], ""]
    return []


@click.command(context_settings=submitting.WORDS_AFTER_OPTIONS)
@submitting.job_options
@simulate_option
@click.option("--resume", metavar="B", type=int, help="Run what an earlier run's batch left undone.")
def run(simulate: str | None, resume: int | None, wait: bool, as_json: bool, **arguments: Any) -> None:
    """Run a script's jobs on this machine, with no set-up.

    Ctrl-C stops the jobs. A dropped connection does not.
    """
    sizes_mib, pool = simulated_sizes(simulate), f"run-{os.urandom(4).hex()}"
    if arguments["dry_run"]:
        submitting.show_dry_run(submitting.prepare(before_evaluating=lambda: None, **arguments), as_json)
        return
    signal.signal(signal.SIGHUP, _hang_up)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    log_to_terminal(logging.WARNING)
    store = Store(None)
    with ExitStack() as stack:
        stack.callback(server.stop_private_if_unused)
        stack.callback(store.close)
        if resume is not None:
            batch = _earlier_run(store, resume, arguments["file"] or arguments["words"])
            pool = batch.pool
        agents: list[Agent] = []

        def make_agent() -> None:
            agents.append(_agent(store, pool, sizes_mib, arguments["jobs_per_gpu"]))

        if resume is None:
            submission = submitting.prepare(before_evaluating=make_agent, pool=pool, **arguments)
        else:
            make_agent()
        stack.enter_context(_serving(agents[0]))
        if resume is None:
            receipt = submission.publish(store)
            _with_or_without_terminal(partial(submitting.announce, receipt, to_stderr=True))
            batch = selection.one_batch(store, receipt.batch)
        else:
            _steer(store, "retry", batch)
        try:
            last = _with_or_without_terminal(
                lambda: show_progress(_watch(store, batch), partial(_picture, store, batch))
            )
        except KeyboardInterrupt:
            _stop(store, batch, simulate)
            raise
        succeeded = _with_or_without_terminal(partial(_conclude, store, batch, last, as_json))
        if as_json:
            submitting.print_batch_json(store, batch.id, batch.ids)
    sys.exit(0 if succeeded else 1)


def _earlier_run(store: Store, number: int, more: object) -> Batch:
    if more:
        raise InputError("--resume runs a batch as it was queued.\nLeave out the script or command.")
    if not (batch := selection.one_batch(store, number)).pool:
        raise InputError(f"batch {number} came from `submit`, not from `run`.\nUse `gpuqueue retry --batch {number}`.")
    return batch


def _agent(store: Store, pool: str, sizes_mib: Sequence[int], jobs_per_gpu: str | None) -> Agent:
    run_folders.delete_old(config.timings().keep)
    folder = run_folders.of(pool)
    source = open_source(folder, sizes_mib)
    if sizes_mib:
        say(f"Simulating GPUs of {', '.join(map(format_size, sizes_mib))}; the processes are real.")
    settings = Settings(config.host_name(), jobs_per_gpu=int(jobs_per_gpu or JOBS_PER_GPU), pool=pool)
    return Agent(settings, store, State(folder), source)
