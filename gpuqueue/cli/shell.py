"""`gpuqueue shell`: an interactive turn on a GPU."""

import ctypes
import os
import re
import select
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any, NoReturn

import click
import psutil

from gpuqueue import config
from gpuqueue.cli.common import Between, say, with_client
from gpuqueue.client import Client
from gpuqueue.devices.processes import end
from gpuqueue.errors import GpuqueueError, InputError, Refused, Unreachable
from gpuqueue.local import placeholder
from gpuqueue.model.jobs import Job
from gpuqueue.model.options import SETTINGS
from gpuqueue.model.states import JobState
from gpuqueue.model.units import format_duration

POLL_S = 0.2
EXPLAIN_EVERY_S = 10
ATTACH_TIMEOUT_S = 20  # the ssh line can be quicker than the placeholder, whose Python may load from NFS
PR_SET_PDEATHSIG = 1
Attachment = tuple[socket.socket, dict[str, str]]  # the link to the job's placeholder, and the job's variables


@click.command()
@click.option("--mem", metavar="SIZE", help="Memory per GPU, such as 8G. Default: a whole GPU.")
@click.option("--time-limit", metavar="TIME", help="End the shell after this long, such as 4h.")
@click.option("--gpus", metavar="N", type=Between(1), default=1, help="GPUs, on one node. Default 1.")
@click.option("--node", metavar="A,B", help=SETTINGS["node"].help)
@click.option("--gpu-type", metavar="TEXT", help=SETTINGS["gpu_type"].help)
@click.option("--attach", "ticket", metavar="TICKET", hidden=True)
@with_client
def shell(client: Client, ticket: str | None, **options: Any) -> None:
    """Wait in the queue for a GPU, and start $SHELL on it. Leaving the shell frees the GPU."""
    program = os.environ.get("SHELL") or "/bin/sh"
    if not shutil.which(program):
        raise InputError(f"$SHELL is {program!r}, which cannot be run. Set it to a shell, such as /bin/bash.")
    if ticket is not None:
        _run_shell(program, _attach(ticket))
    ticket = os.urandom(6).hex()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    options |= {"name": "shell", "probe": "live" if options["mem"] else "off", "retries": 0, "restart": "never"}
    options |= {"begin": "now", "notify": "none"}  # whatever [defaults] says: its user is waiting here
    job = client.submit(placeholder.command(ticket), snapshot=False, **options)
    try:
        found = _wait_for_turn(client, job, ticket)
    except KeyboardInterrupt:
        client.cancel([job.id])
        say(f"\nCancelled job {job.id}.")
        raise
    if isinstance(found, tuple):
        _run_shell(program, found)
    within = format_duration(placeholder.ATTACH_WITHIN_S)
    say(f"Job {job.id} holds a GPU on {found.node}. Open the shell within {within}:")
    there = (
        f"cd {shlex.quote(job.cwd)} && {shlex.join([sys.executable, '-Pm', 'gpuqueue', 'shell', '--attach', ticket])}"
    )
    click.echo(shlex.join(["ssh", "-t", str(found.host), there]))


def _wait_for_turn(client: Client, job: Job, ticket: str) -> Attachment | Job:
    """Wait until the job starts. Attach to it if it runs on this machine, and otherwise return it."""
    told, told_at = "", time.monotonic() - EXPLAIN_EVERY_S
    while True:
        time.sleep(POLL_S)
        try:
            job = client.job(job.id)
            reason = job.reason if job.state != JobState.RUNNING else ""
        except Refused:
            raise
        except Unreachable:
            reason = "Redis is away"
        if ticket not in job.command:
            raise GpuqueueError("Redis has lost the shell's job.\nRun `gpuqueue shell` again.")
        if job.finished_at is not None:
            why = f" ({job.reason})" if job.reason else ""
            raise GpuqueueError(
                f"job {job.id} is {job.state}, with no shell opened{why}.\nSee `gpuqueue show {job.id}`."
            )
        if job.state == JobState.RUNNING and job.host != config.host_name():
            if not re.fullmatch(r"\w[\w.-]*", job.host or ""):  # it goes into a line that people paste
                raise GpuqueueError(
                    f"{job.host!r} is no host name.\nRun `gpuqueue cancel {job.id}`, and check the node."
                )
            return job
        if job.state == JobState.RUNNING and (attachment := placeholder.attach(ticket)):
            return attachment
        if reason and reason != told and time.monotonic() - told_at >= EXPLAIN_EVERY_S:
            say(f"Job {job.id} is queued: {reason}")
            told, told_at = reason, time.monotonic()


def _attach(ticket: str) -> Attachment:
    if attachment := placeholder.attach(ticket):
        return attachment
    say(f"Waiting up to {format_duration(ATTACH_TIMEOUT_S)} for the shell's job to start here.")
    deadline = time.monotonic() + ATTACH_TIMEOUT_S
    while time.monotonic() < deadline:
        time.sleep(POLL_S / 2)
        if attachment := placeholder.attach(ticket):
            return attachment
    raise GpuqueueError(
        "no GPU waits for you here under that ticket: it was used, or it ran out.\nRun `gpuqueue shell`."
    )


def _run_shell(program: str, attachment: Attachment) -> NoReturn:
    link, variables = attachment
    job_id, devices = variables.get("GPUQUEUE_JOB_ID"), variables.get("CUDA_VISIBLE_DEVICES")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    for number in (signal.SIGINT, signal.SIGQUIT):  # these are meant for what runs in the shell
        signal.signal(number, lambda *_: None)
    say(f"Job {job_id} holds GPU {devices} for this shell. `exit` frees it.")
    # Should this process be killed, the reservation ends, and so the shell must too.
    prctl = ctypes.CDLL(None).prctl
    child = subprocess.Popen(
        [program], env=os.environ | variables, preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, int(signal.SIGHUP))
    )
    while child.poll() is None:
        if select.select([link], [], [], POLL_S / 2)[0]:
            _end_shell(child)
            raise GpuqueueError(
                f"the shell was ended with job {job_id}, by its time limit or a cancel.\nSee `gpuqueue show {job_id}`."
            )
    sys.exit(child.returncode if child.returncode >= 0 else 128 - child.returncode)


def _end_shell(child: subprocess.Popen[bytes]) -> None:
    with suppress(psutil.NoSuchProcess):
        top = psutil.Process(child.pid)
        family = [top, *top.children(recursive=True)]
        child.send_signal(signal.SIGHUP)  # interactive shells ignore TERM
        end(family, config.timings().kill_after)
