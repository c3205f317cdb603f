"""`gpuqueue drain`, `resume` and `forget`."""

import click

from gpuqueue.cli.common import admin_force_option, confirm, say, with_client, yes_option
from gpuqueue.client import Client, admin
from gpuqueue.model.states import JobState
from gpuqueue.model.text import printable
from gpuqueue.model.units import format_ids


@click.command()
@click.argument("target", metavar="NODE[:GPU]")
@click.option("--reason", metavar="TEXT", default="", help="Shown in `ls`, and to the jobs that wait.")
@click.option("--at", metavar="TIME", help="2h, 18:00 or a date. Until then, jobs whose time limit ends before start.")
@admin_force_option
@with_client
def drain(client: Client, target: str, reason: str, at: str | None, force: bool) -> None:
    """Start no more jobs on a node, or on one of its GPUs. Those that run there go on."""
    order = admin.drain(client.connection, target, reason, at, force)
    name, _, index = target.partition(":")
    gpus = [gpu for node in client.cluster(limit=0).nodes if node.name == name for gpu in node.gpus]
    devices = {gpu.index for gpu in gpus if index in (str(gpu.index), str(gpu.parent))}
    running = [
        job.id
        for job in client.jobs(state=JobState.RUNNING, node=name)
        if not index or any(place["node"] == name and devices & set(place["devices"]) for place in job.places)
    ]
    if order.at:
        click.echo(printable(f"{target} {order.describe('is drained')}."))
    which = "only jobs whose time limit ends before then," if order.at else "no more jobs"
    click.echo(
        f"{target} starts {which} until `gpuqueue resume {target}`. Running there: {format_ids(running, 10) or 'none'}."
    )


@click.command()
@click.argument("target", metavar="NODE[:GPU]")
@admin_force_option
@with_client
def resume(client: Client, target: str, force: bool) -> None:
    """Start jobs again on a drained node or GPU, and try again all that was paused or closed there."""
    admin.resume(client.connection, target, force)
    node, drains = target.partition(":")[0], admin.drain_orders(client.connection)
    condition = f" once {node} does" if node in drains and not drains[node].left_s else ""
    click.echo(f"{target} takes jobs again{condition}.")
    for name, order in drains.items():
        if name.partition(":")[0] == node and node in (target, name):
            say(f"Note: {name} {order.describe('is still drained')}. `gpuqueue resume {name}` lifts that.")


@click.command()
@click.argument("node")
@yes_option
@admin_force_option
@with_client
def forget(client: Client, node: str, yes: bool, force: bool) -> None:
    """Give up on a dead node. Its jobs run again or fail, by their --restart rule."""
    admin.check_admin(client.connection, "forget nodes", force)
    if stranded := admin.stranded_jobs(client.connection, node):
        say(f"If {node} is only cut off, job {format_ids(stranded, 10)} will run twice until it returns.")
        confirm(f"Is {node} really dead?", yes)
    for job in map(client.job, admin.forget_node(client.connection, node)):
        outcome = f"{job.state}: {job.reason}" if job.finished_at else "runs again"
        say(f"Job {job.id} {outcome}")
    click.echo(f"Forgot {node}.")
