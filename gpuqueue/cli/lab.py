"""`gpuqueue clean` and `usage`."""

import click

from gpuqueue import config
from gpuqueue.cli.common import json_option, print_json, with_client
from gpuqueue.cli.render.table import Column, table_lines, terminal_width
from gpuqueue.client import Client, admin
from gpuqueue.model.resources import RESOURCES
from gpuqueue.model.units import format_duration, parse_age, parse_duration, plural


@click.command()
@click.option("--older-than", metavar="TIME", help="Batches that ended this long ago, such as 7d. Default: 30d.")
@click.option("--all-users", is_flag=True, help="Everyone's batches, not only mine.")
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@with_client
def clean(client: Client, older_than: str | None, all_users: bool, dry_run: bool) -> None:
    """Delete batches whose jobs have all ended, with logs and snapshots. Files that the jobs wrote stay."""
    age_s = config.timings().keep if older_than is None else parse_age(older_than)
    old = admin.old_batches(client.connection, age_s, all_users)
    if not dry_run:
        admin.clean(client.connection, old)
        admin.delete_old_runs(client.connection, age_s)
    what = f"{plural(sum(len(batch.ids) for batch in old), 'job')} in {plural(len(old), 'batch')}"
    click.echo(f"{'Would delete' if dry_run else 'Deleted'} {what} that ended over {format_duration(age_s)} ago.")


@click.command()
@click.option("--since", metavar="TIME", default="30d", show_default=True, help="In whole days (UTC), today included.")
@json_option
@with_client
def usage(client: Client, since: str, as_json: bool) -> None:
    """Show each user's hours of GPUs, memory and cores. Each job that shares a GPU counts in full."""
    found = admin.usage(client.connection, parse_duration(since))
    if as_json:
        print_json({"users": [{"user": user, **hours} for user, hours in found.items()]})
        return
    headings = ("GPU-HOURS", "GIB-HOURS", *(resource.usage_heading for resource in RESOURCES))
    columns = [Column("USER"), *(Column(heading, align="r") for heading in headings)]
    rows = [[user, *(f"{figure:,.2f}" for figure in hours.values())] for user, hours in found.items()]
    click.echo("\n".join(table_lines(columns, rows, terminal_width())) if rows else "No GPU time in this period.")
