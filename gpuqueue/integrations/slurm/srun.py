"""`srun`: starts tasks on a job's nodes. Outside a job, it first queues one and waits for it."""

import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from gpuqueue.errors import GpuqueueError, Unreachable, WaitTimeout
from gpuqueue.integrations.slurm import VERSION
from gpuqueue.integrations.slurm.job_site import JobSite
from gpuqueue.integrations.slurm.notation import name_values
from gpuqueue.integrations.slurm.options import Flags, exported, read_allocation
from gpuqueue.integrations.slurm.outputs import Outputs
from gpuqueue.integrations.slurm.steps import RunningStep, StepPlan
from gpuqueue.integrations.slurm.tasks import StepTasks, step_values
from gpuqueue.integrations.slurm.terminal import SEE_DOCS, UsageError, say
from gpuqueue.model.environment import unwatched
from gpuqueue.model.states import JobState
from gpuqueue.shell.slurm import split_flags

if TYPE_CHECKING:
    from gpuqueue.client import Client
    from gpuqueue.remote.task_client import RemoteTasks

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
TERM_DELAY_S = 0.5  # time for the runner to mark the job as ending, when both have had the same TERM
REPORT_WAIT_AFTER_S = 2  # a job that starts sooner gets no message about waiting
SETTLE_S = 5  # time for the queue to record the job's end, so that a `sacct` after this shows it


def main(words: Sequence[str]) -> int:
    given, command = split_flags(words, srun=True)
    flags = Flags(given)
    if "--help" in given or "--version" in given:
        print(VERSION if "--version" in given else f"Usage: srun [OPTIONS] COMMAND [ARGUMENTS]\n{SEE_DOCS}")
        return 0
    if not command:
        raise UsageError("No command given to execute.")
    site = JobSite.around_this_process()
    return _run_in_job(site, flags, command) if site else _run_as_job(flags, command)


def _run_in_job(site: JobSite, flags: Flags, command: Sequence[str]) -> int:
    if flags.given.get("--jobid") == site.env["SLURM_JOB_ID"]:
        flags.mark_read("--jobid")
    plan = StepPlan(flags, command, site.allocation, os.environ.get("SLURM_GPUS_PER_TASK", ""), is_job=False)
    env = exported(flags)
    flags.check_unread()
    # Only what the script has changed is passed on, since each node has its own GPUs and rank.
    now, before = unwatched(env), unwatched(site.env)
    changes = {name: now.get(name) for name in {*now, *before} if now.get(name) != before.get(name)}
    names, step = [peer["name"] for peer in site.peers], site.next_step()
    requests = plan.requests(step, names, changes)
    outputs = Outputs(plan.request.cwd, plan.request.append)
    streams = plan.open_streams(outputs, site.name_values | step_values(site.name_values["j"], step))
    tasks_by_node: dict[str, StepTasks | RemoteTasks] = {}
    for rank, request in requests.items():
        if rank == site.rank:
            tasks_by_node[names[rank]] = StepTasks(site, request)
        else:
            from gpuqueue.remote import task_client  # its cryptography is slow to load

            tasks_by_node[names[rank]] = task_client.RemoteTasks(site.peers[rank], site.secret, request)

    def forward_signal(number: int, _: object) -> None:
        """Send a signal on to the tasks, unless they have had it. A second TERM or Ctrl-C could interrupt a save."""
        if number == signal.SIGTERM:
            time.sleep(TERM_DELAY_S)
        if site.is_ending:
            return
        for tasks in tasks_by_node.values():
            got_it_from_terminal = number == signal.SIGINT and isinstance(tasks, StepTasks) and _is_in_foreground()
            if not got_it_from_terminal:
                tasks.signal(number)

    for number in STOP_SIGNALS:
        signal.signal(number, forward_signal)
    status = RunningStep(plan, tasks_by_node).run(streams)
    error_fd = streams.output if plan.request.errors_with_output else streams.error
    if status and (tail := outputs.tail(error_fd)):
        site.note_errors(tail)
    return status


def _is_in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _run_as_job(flags: Flags, command: Sequence[str]) -> int:
    from gpuqueue import config
    from gpuqueue.integrations.slurm.connection import connect
    from gpuqueue.integrations.slurm.queueing import submit
    from gpuqueue.remote.coordinator import Coordinator
    from gpuqueue.remote.task_client import RemoteTasks
    from gpuqueue.worker.node.network import address_towards

    allocation, gpu_model = read_allocation(flags, os.path.basename(command[0]), None)
    plan = StepPlan(flags, command, allocation, "", is_job=True)
    client, coordinator = connect(), Coordinator()
    addresses = [address_towards(client.connection.host), os.uname().nodename]
    # Nothing can be told about the memory of a shell from its first seconds.
    own_options = {"probe": "off" if plan.has_terminal else "live", "retries": 0, "resumable": False}
    own_options |= {"snapshot": False} if plan.has_terminal else {}  # people edit files there
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    signal.signal(signal.SIGTTIN, signal.SIG_IGN)  # in the background, it reads no input and is not stopped for it
    ids, order = submit(
        client, flags, allocation, gpu_model, command, own_options, home=addresses, home_port=coordinator.port
    )
    job_id, waiting = ids[0], _WaitReporter(client, ids[0], plan.is_quiet)
    try:
        peers = coordinator.gather(order.secret, allocation.nodes, waiting.check)
        if waiting.has_reported:
            say(f"job {job_id} has been allocated resources")
        names = [peer["name"] for peer in peers]
        values = name_values(job_id, None, None, allocation.name, config.user_name(), names[0]) | step_values(job_id, 0)
        streams = plan.open_streams(Outputs(plan.request.cwd, plan.request.append), values)
        tasks_by_node = {
            names[rank]: RemoteTasks(peers[rank], order.secret, request)
            for rank, request in plan.requests(0, names, {}).items()
        }
        for number in STOP_SIGNALS:
            signal.signal(number, partial(_cancel_gently, client, job_id))
        status = RunningStep(plan, tasks_by_node).run(streams)
    except BaseException:
        _cancel(client, job_id)
        raise
    coordinator.finish(status)
    with suppress(WaitTimeout, Unreachable):
        (job,) = client.wait(job_id, timeout=SETTLE_S)
        if job.state != JobState.SUCCEEDED and job.failure not in ("exit", "oom", "launch"):
            say(f"error: job {job_id}: {job.reason}")
            return status or 1
    return status


def _cancel(client: "Client", job_id: int) -> None:
    with suppress(GpuqueueError):  # it has ended, or will when its runners find this process gone
        client.cancel(job_id)


def _cancel_gently(client: "Client", job_id: int, *_: object) -> None:
    """Cancel the job, and wait for what its tasks say as they end. A second Ctrl-C ends the wait."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    _cancel(client, job_id)


class _WaitReporter:
    """Says why the job waits, and notices if it ends before its runners have reported."""

    def __init__(self, client: "Client", job_id: int, is_quiet: bool) -> None:
        self._client, self._job_id, self._is_quiet = client, job_id, is_quiet
        self._next_check_at, self.has_reported = time.monotonic() + REPORT_WAIT_AFTER_S, False

    def check(self) -> None:
        if time.monotonic() < self._next_check_at:
            return
        self._next_check_at = time.monotonic() + REPORT_WAIT_AFTER_S
        with suppress(Unreachable):
            job = self._client.job(self._job_id)
            if job.finished_at is not None:
                raise GpuqueueError(f"job {job.id} is {job.state}, with no task started: {job.reason}")
            if job.state != JobState.RUNNING and not self.has_reported and not self._is_quiet:
                say(f"job {job.id} queued and waiting for resources: {job.reason}")
                self.has_reported = True
