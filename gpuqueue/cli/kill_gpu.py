"""`gpuqueue kill-gpu`: end what runs on a GPU."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import click
import psutil

from gpuqueue import config
from gpuqueue.cli.common import confirm, given_url, say, url_option, yes_option
from gpuqueue.cli.render.gpu_tables import process_table
from gpuqueue.devices.machine import Machine, by_index
from gpuqueue.devices.processes import KILLED_WITHIN_S, end, wait_for_end
from gpuqueue.devices.usage import ClaimTracker
from gpuqueue.errors import GpuqueueError, InputError
from gpuqueue.model.gpus import Claim, Gpu, Process
from gpuqueue.model.parsers import parse_devices
from gpuqueue.model.text import printable
from gpuqueue.model.units import format_ids, plural

EVERY_GPU = ("all", "-1")


@click.command(context_settings={"ignore_unknown_options": True})  # so that -1 is read as an argument
@click.argument("which", metavar="N|all")
@click.option("--all-users", is_flag=True, help="Everyone's processes and jobs. For root.")
@yes_option
@url_option
def kill_gpu(which: str, all_users: bool, yes: bool, url: str | None) -> None:
    """End my processes, and cancel my jobs, on GPU N of this machine. It lists them and asks first."""
    indexes = _indexes(which)
    if all_users and os.geteuid() != 0:
        raise InputError("only root may pass --all-users. Leave it out to end your own processes.")
    with Machine() as machine:
        gpus = [gpu for gpu, _ in machine.survey()]
    job_claims = {claim.key: claim for gpu in gpus for claim in gpu.claims if claim.job is not None}
    # A job may have strayed onto a GPU that it was not given. Killing its process there would only restart it.
    gpus = [
        replace(gpu, processes=ClaimTracker().attach(gpu, list(job_claims.values())).processes)
        for gpu in (gpus if indexes is None else by_index(gpus, indexes))
    ]
    me, where = config.user_name(), f"GPU {format_ids(gpu.index for gpu in gpus)}"
    here = {claim.key for gpu in gpus for claim in gpu.claims} | {p.claim for gpu in gpus for p in gpu.processes}
    jobs = {key: claim for key, claim in job_claims.items() if key in here and (all_users or claim.user == me)}

    def is_target(process: Process) -> bool:
        if process.claim in job_claims:
            return process.claim in jobs
        return not process.graphics and process.user is not None and (all_users or process.user == me)

    everything = {process.pid: process for gpu in gpus for process in gpu.processes}
    # Found before the question: by the time of the answer, a pid may belong to another process.
    by_hand = _find([pid for pid, process in everything.items() if is_target(process) and process.claim not in jobs])
    if spared := [pid for pid, process in everything.items() if process.user and not is_target(process)]:
        say(f"Sparing {plural(len(spared), 'process')} of other people or of the desktop.")
    failures = _unseen_process_errors(gpus, jobs)

    if by_hand or jobs:
        if table := process_table([replace(gpu, processes=tuple(filter(is_target, gpu.processes))) for gpu in gpus]):
            click.echo(table)
        for claim in jobs.values():
            click.echo(f"Job {claim.job}, of {printable(claim.user)}, will be cancelled.")
        confirm(f"End these on {where}?", yes)
        failures += _end(by_hand, list(jobs.values()), given_url(url))
    elif not failures:
        click.echo(f"Nothing {'' if all_users else 'of yours '}runs on {where}.")
    if failures:
        raise GpuqueueError("\n".join(failures))


def _indexes(which: str) -> Sequence[int] | None:
    if which.lower() in EVERY_GPU:
        return None
    try:
        return parse_devices(which)
    except InputError:
        raise InputError(f"there is no GPU {which!r}. Give an index such as 0, a list such as 0,1, or all.") from None


def _find(pids: Sequence[int]) -> list[psutil.Process]:
    found = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            found.append(psutil.Process(pid))
    return found


def _unseen_process_errors(gpus: Sequence[Gpu], jobs: dict[str, Claim]) -> list[str]:
    """Return a message for each GPU that may have processes which cannot be seen from here."""
    failures = []
    for gpu in gpus:
        unnamed = [process for process in gpu.processes if process.user is None and not process.graphics]
        if gpu.sliced:  # its processes are listed under its slices
            continue
        if gpu.problem and gpu.free_mib is None:
            failures.append(f"cannot tell what runs on GPU {gpu.index}: {gpu.problem}. See `nvidia-smi`.")
        elif len(unnamed) > sum(claim.key in jobs for claim in gpu.claims) or (gpu.outsiders and not gpu.processes):
            failures.append(f"something on GPU {gpu.index} cannot be seen from here. In a container, ask the host.")
    return failures


def _end(processes: Sequence[psutil.Process], jobs: Sequence[Claim], url: str | None) -> list[str]:
    """End the processes and cancel the jobs. Return a message for each that goes on running."""
    kill_after_s = config.timings().kill_after
    refusals = {claim: _cancel(claim, url) for claim in jobs}
    alive = end(processes, kill_after_s)
    if processes:
        click.echo(f"Ended {plural(len(processes) - len(alive), 'process')}.")
    # A job's supervisor leaves once the job's processes are gone, and then the GPU is free.
    if wait_for_end(_find([claim.pid for claim in jobs if not refusals[claim]]), kill_after_s + KILLED_WITHIN_S):
        say("Note: a cancelled job has not ended yet. It will when this machine's worker hears of the cancel.")
    survivors = [f"process {process.pid} survives KILL; the driver may be stuck." for process in alive]
    return [*filter(None, refusals.values()), *survivors]


def _cancel(claim: Claim, url: str | None) -> str | None:
    """Cancel the job that holds this claim. Return None, or a message that says why it runs on.

    Each Redis numbers its jobs from 1, so a job is cancelled only where its attempt has the claim's key as well.
    """
    from gpuqueue.client import Client, jobs
    from gpuqueue.server import private_url

    assert claim.job is not None
    cause = "it is in another queue"
    # The jobs of `gpuqueue run` are in the private Redis. Naming that by its URL does not start it.
    for place in filter(None, (private_url(), config.redis_url(url))):
        client = Client(place)
        try:
            if jobs.has_attempt(client.connection, claim.job, claim.key):
                client.cancel([claim.job])
                click.echo(f"Stopping job {claim.job}, to be cancelled.")
                return None
        except GpuqueueError as error:
            if place != private_url():
                cause = str(error).splitlines()[0].rstrip(".")
    return f"job {claim.job} runs on: {cause}. Give its Redis with --url, or ask {claim.user} to cancel it."
