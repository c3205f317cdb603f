"""`gpuqueue ls`, `show` and `logs`."""

import re
import sys
from typing import TYPE_CHECKING, Any

import click

from gpuqueue.cli.common import Between, filter_options, json_option, print_json, say, with_client

if TYPE_CHECKING:
    from gpuqueue.client import Client

# Colours and what progress bars use pass. Other sequences could retitle a terminal, or type into it.
STEERING = re.compile(rb"\x1b(?!\[[0-9;]*[mKA])|\xc2[\x80-\x9f]|[\x05\x0e\x0f]")


@click.command()
@click.option("-a", "--all", "whole", is_flag=True, help="Do not cut a long list.")
@filter_options
@json_option
@with_client
def ls(client: "Client", whole: bool, as_json: bool, **filters: Any) -> None:
    """List nodes, GPUs and jobs."""
    cluster = client.cluster(**filters, limit=None) if whole else client.cluster(**filters)
    if as_json:
        print_json(cluster.to_json())
    else:
        from gpuqueue.cli.render.cluster import cluster_lines
        from gpuqueue.cli.render.table import terminal_width

        click.echo("\n".join(cluster_lines(cluster, terminal_width())))


@click.command()
@click.argument("job_id", metavar="ID")
@json_option
@with_client
def show(client: "Client", job_id: str, as_json: bool) -> None:
    """Describe one job: where it runs, its memory, and why it waits or failed."""
    from gpuqueue.cli.render.job import code_changes, job_lines
    from gpuqueue.client import store_of

    job = client.job(job_id)
    for note in code_changes(store_of(client), [job.batch]):
        say(f"Note: {note}")
    if as_json:
        print_json(job.to_json())
    else:
        click.echo("\n".join(job_lines(job, client.attempts(job))))


@click.command()
@click.argument("job_id", metavar="ID")
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@click.option("--tail", metavar="N", type=Between(0, 10**9), help="Only the last N lines.")
@click.option("--attempt", metavar="N", type=int, help="An earlier attempt, from 1.")
@with_client
def logs(client: "Client", job_id: str, follow: bool, tail: int | None, attempt: int | None) -> None:
    """Print a job's output, from any machine."""
    from gpuqueue.client import selection, store_of
    from gpuqueue.client.logs import stream
    from gpuqueue.redirections import error_files

    store, out = store_of(client), sys.stdout.buffer
    record = selection.one_job(store, job_id)
    for file in error_files(record.spec.command, {"GPUQUEUE_JOB_ID": str(record.id)})[-1:]:
        say(f"[the job writes its output to {file.path}]")
    for data in stream(store, record, attempt, tail, follow, lambda note: say(f"[{note}]")):
        out.write(STEERING.sub(b"?", data) if out.isatty() else data)
        out.flush()
    if follow and attempt is None and (job := client.job(record.id)).state != "succeeded":
        say(f"[job {job.id} {job.state}: {job.reason}]")
