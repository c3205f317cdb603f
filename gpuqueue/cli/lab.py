"""`gpuqueue clean`, `key`, `limit` and `usage`."""

from dataclasses import asdict
from pathlib import Path

import click

from gpuqueue import config, run_folders, seal
from gpuqueue.cli.common import json_option, print_json, with_client
from gpuqueue.cli.render.table import Column, table_lines, terminal_width
from gpuqueue.client import Client, operations, store_of
from gpuqueue.options import parse_limit, whole_number
from gpuqueue.store import accounts
from gpuqueue.units import format_duration, parse_duration, plural


@click.command()
@click.option("--older-than", metavar="TIME", help="Batches that ended this long ago, such as 7d. Default: 30d.")
@click.option("--all-users", is_flag=True, help="Everyone's batches, not only mine.")
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@with_client
def clean(client: Client, older_than: str | None, all_users: bool, dry_run: bool) -> None:
    """Delete batches whose jobs have all ended, with their logs. Files that the jobs wrote stay."""
    age_s = config.timings().keep if older_than is None else parse_duration(older_than)
    old = operations.cleanable(store_of(client), age_s, all_users)
    if not dry_run:
        operations.clean(store_of(client), old)
        run_folders.delete_old(age_s)
    what = f"{plural(sum(len(batch.ids) for batch in old), 'job')} in {plural(len(old), 'batch')}"
    click.echo(f"{'Would delete' if dry_run else 'Deleted'} {what} that ended over {format_duration(age_s)} ago.")


@click.command()
def key() -> None:
    """Make the key that seals my jobs, or show the one that I have."""
    made, own = seal.make_key(), seal.own_key()
    assert own
    click.echo(f"{'Made' if made else 'You have'} key {own.fingerprint} in {seal.key_path(Path.home())}.")
    if made:
        click.echo(
            "Your jobs are sealed from now on, and your workers take no others, not even those already queued.\n"
            "Copy the file, with mode 600, to each machine that does not share this home."
        )


@click.command()
@click.option("--gpus", metavar="N|none", help="The most GPUs that one user's jobs may be on at once.")
@click.option("--time-limit", metavar="TIME|none", help="For jobs that start from now on and have none of their own.")
@json_option
@with_client
def limit(client: Client, gpus: str | None, time_limit: str | None, as_json: bool) -> None:
    """Show or set the lab's limits. They apply at once, and end no running job."""
    store = store_of(client)
    given = {"max_gpus": (gpus, whole_number(1, 10**6)), "time_limit": (time_limit, parse_limit)}
    changes = {
        name: None if text == "none" else parse(text) for name, (text, parse) in given.items() if text is not None
    }
    if changes:
        accounts.set_limits(store, **changes)
    limits = accounts.limits(store)
    if as_json:
        print_json(asdict(limits))
    else:
        click.echo(f"GPUs per user:       {limits.max_gpus or 'no limit'}")
        click.echo(f"Default time limit:  {format_duration(limits.time_limit_s) if limits.time_limit_s else 'none'}")


@click.command()
@click.option("--since", metavar="TIME", default="30d", show_default=True, help="In whole days (UTC), today included.")
@json_option
@with_client
def usage(client: Client, since: str, as_json: bool) -> None:
    """Show GPU-hours and memory-hours per user. Each job that shares a GPU counts in full."""
    found = operations.usage(store_of(client), parse_duration(since))
    if as_json:
        print_json({"users": [asdict(entry) for entry in found]})
        return
    columns = [Column("USER"), Column("GPU-HOURS", right=True), Column("GIB-HOURS", right=True)]
    rows = [[entry.user, f"{entry.gpu_hours:,.2f}", f"{entry.gib_hours:,.2f}"] for entry in found]
    click.echo("\n".join(table_lines(columns, rows, terminal_width())) if rows else "No GPU time in this period.")
