"""`gpuqueue ls`, `show` and `logs`."""

import re
import sys
from dataclasses import replace
from typing import Any

import click

from gpuqueue.cli.common import Between, filter_options, json_option, print_json, say, with_client
from gpuqueue.cli.csv_output import check_one_form, csv_options, print_csv
from gpuqueue.cli.render.cluster import cluster_lines
from gpuqueue.cli.render.table import terminal_width
from gpuqueue.client import Client, jobs
from gpuqueue.model.descriptions import format_options, undelivered_notes
from gpuqueue.model.states import JobState

# Only colours and the sequences of progress bars pass. Others could retitle a terminal, or type into it.
UNSAFE_ESCAPES = re.compile(rb"\x1b(?!\[[0-9;]*[mKA])|\xc2[\x80-\x9f]|[\x05\x0e\x0f]")


@click.command()
@click.option("-a", "--all", "whole", is_flag=True, help="Do not cut a long list.")
@filter_options
@json_option
@csv_options
@with_client
def ls(client: Client, whole: bool, as_json: bool, csv_form: str | None, **filters: Any) -> None:
    """List nodes, GPUs and jobs."""
    check_one_form(csv_form, as_json)
    cluster = client.cluster(**filters, limit=None) if whole else client.cluster(**filters)
    if as_json:
        print_json(cluster.to_json())
    elif csv_form:
        from gpuqueue.model.spreadsheet import jobs_csv

        print_csv(jobs_csv(cluster.jobs, for_spreadsheet=csv_form == "spreadsheet"), csv_form)
        if cluster.truncated:
            say(f"Note: the list is cut to {len(cluster.jobs)} jobs; --all gives the rest.")
    else:
        click.echo("\n".join(cluster_lines(cluster, terminal_width())))


@click.command()
@click.argument("job_id", metavar="ID")
@json_option
@with_client
def show(client: Client, job_id: str, as_json: bool) -> None:
    """Describe one job: where it runs, its memory, and why it waits or failed."""
    from gpuqueue.cli.render.job import code_changes, job_lines

    job = client.job(job_id)
    batches = jobs.read_batches(client.connection, [job.batch])
    for note in (*code_changes(batches), *(note for batch in batches for note in undelivered_notes(batch))):
        say(f"Note: {note}")
    if as_json:
        print_json(job.to_json())
    else:
        options = jobs.options(client.connection, job.id)
        for batch in batches:
            options = replace(options, fail_fast=batch.fail_fast, notify_on=batch.notify_on)
        click.echo("\n".join(job_lines(job, client.attempts(job), format_options(options))))


@click.command()
@click.argument("job_id", metavar="ID")
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@click.option("--tail", metavar="N", type=Between(0, 10**9), help="Only the last N lines.")
@click.option("--attempt", metavar="N", type=int, help="An earlier attempt, from 1.")
@click.option("--rank", metavar="N", type=int, default=0, help="That node's output, for a job across nodes. Default 0.")
@with_client
def logs(client: Client, job_id: str, follow: bool, tail: int | None, attempt: int | None, rank: int) -> None:
    """Print a job's output, from any machine."""
    from gpuqueue.attempts.redirections import error_files
    from gpuqueue.client.logs import stream

    job, out = client.job(job_id), sys.stdout.buffer
    for file in error_files(job.command, {"GPUQUEUE_JOB_ID": str(job.id)})[-1:]:
        say(f"[the job writes its output to {file.path}]")
    pieces = stream(
        client.connection,
        job,
        attempt=attempt,
        lines=tail,
        rank=rank,
        follow=follow,
        notice=lambda note: say(f"[{note}]"),
    )
    for data in pieces:
        out.write(UNSAFE_ESCAPES.sub(b"?", data) if out.isatty() else data)
        out.flush()
    if follow and attempt is None and (job := client.job(job.id)).state != JobState.SUCCEEDED:
        say(f"[job {job.id} {job.state}: {job.reason}]")
