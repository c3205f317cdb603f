"""`gpuqueue clean`."""

import click

from gpuqueue import config
from gpuqueue.cli.common import with_client
from gpuqueue.client import Client, admin
from gpuqueue.model.units import format_duration, parse_age, plural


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
