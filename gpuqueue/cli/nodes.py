"""`gpuqueue drain`, `resume` and `forget`."""

import click

from gpuqueue.cli.common import confirm, say, with_client, yes_option
from gpuqueue.client import Client, operations, store_of
from gpuqueue.units import format_ids


@click.command()
@click.argument("node")
@with_client
def drain(client: Client, node: str) -> None:
    """Start no more jobs on a node. Those that run there go on."""
    operations.set_drained(store_of(client), node, True)
    running = format_ids((job.id for job in client.jobs(state="running", node=node)), 10)
    click.echo(f"{node} starts no more jobs until `gpuqueue resume {node}`. Running there: {running or 'none'}.")


@click.command()
@click.argument("node")
@with_client
def resume(client: Client, node: str) -> None:
    """Start jobs on a drained node again."""
    operations.set_drained(store_of(client), node, False)
    click.echo(f"{node} takes jobs again.")


@click.command()
@click.argument("node")
@yes_option
@with_client
def forget(client: Client, node: str, yes: bool) -> None:
    """Give up on a dead node. Its jobs run again or fail, by their --restart rule."""
    store = store_of(client)
    if records := operations.stranded(store, node)[1]:
        say(
            f"If {node} is only cut off, job {format_ids((r.id for r in records), 10)} will run twice until it returns."
        )
        confirm(f"Is {node} really dead?", yes)
    for job in map(client.job, operations.forget(store, node)):
        outcome = f"{job.state}: {job.reason}" if job.finished_at else "runs again"
        say(f"Job {job.id} {outcome}")
    click.echo(f"Forgot {node}.")
