"""`gpuqueue requeue`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from gpuqueue.cli.common import print_json, say
from gpuqueue.cli.steer import steering
from gpuqueue.model.units import format_ids, plural

if TYPE_CHECKING:
    from gpuqueue.client import Client


@click.command()
@click.option("--node", metavar="NODE", help="The resumable jobs on this drained node.")
@steering
def requeue(client: "Client", ids: Sequence[str], node: str | None, as_json: bool, **which: Any) -> None:
    """Stop running jobs, with their --signal and --grace, and queue them again. It uses up no retry."""
    done = client.requeue(ids, node=node, **which)
    if skipped := {int(word) for word in ids if word.isdigit()} - set(done):
        say(f"Note: job {format_ids(skipped, 10)} is not running, or is being cancelled; see `gpuqueue ls`")
    if node and (staying := {job.id for job in client.jobs(state="running,unknown", node=node)} - set(done)):
        say(f"Note: job {format_ids(staying, 10)} is not resumable, and stays. To start it afresh, requeue it by id.")
    if as_json:
        print_json({"ids": done})
    elif done:
        click.echo(f"Stopping {plural(len(done), 'job')}, to be queued again: {format_ids(done, 10)}.")
    else:
        click.echo(f"No resumable job runs on {node}.")
