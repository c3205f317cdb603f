"""`gpuqueue fetch`."""

import os
import sys
from collections.abc import Sequence

import click
from rich.filesize import decimal

from gpuqueue.cli.common import (
    batch_option,
    json_option,
    print_json,
    say,
    say_notes,
    search_option,
    state_option,
    with_client,
)
from gpuqueue.cli.render.transfer_bar import transfer_bar
from gpuqueue.client import Client, fetching, jobs, select
from gpuqueue.client.fetching.report import Fetched, Progress
from gpuqueue.model.text import printable
from gpuqueue.model.units import plural, spans_of

MAX_KEPT_SHOWN = 20


@click.command()
@click.argument("ids", nargs=-1)
@batch_option
@state_option
@search_option
@click.option("--to", metavar="DIR", help="Put them in this folder. Default: their project, or else the current one.")
@json_option
@with_client
def fetch(
    client: Client,
    ids: Sequence[str],
    batch: int | None,
    state: str | None,
    text: str | None,
    to: str | None,
    as_json: bool,
) -> None:
    """Bring my jobs' outputs from their nodes to this machine.

    A file that was changed here since the submit is left as it is, and the exit status is then 1.
    """
    selection = _selection(client, ids, batch, state, text)
    try:
        with transfer_bar() as show:
            result = fetching.fetch(
                client.connection, selection, to, lambda now: show(_title(now), now.done_bytes, now.total_bytes)
            )
    except KeyboardInterrupt:
        say("Stopped. The same command goes on from here.")
        raise
    say_notes(result.notes)
    if as_json:
        print_json(result.to_json())
    elif result.ok or result.files or result.present:
        click.echo(printable(_summary(result)))
    for problem in result.problems:
        say(f"Error: {problem}")
    if result.kept:
        say(_kept_text(result.kept))
    sys.exit(0 if result.ok else 1)


def _selection(
    client: Client, ids: Sequence[str], batch: int | None, state: str | None, text: str | None
) -> select.Selection:
    """Return the jobs that were named or, with a filter, those of mine among them that `ls` would list."""
    if state is None and text is None:
        return select.required(client.connection, ids, batch)
    wanted = select.for_a_change(select.Filter(state, text=text), mine=True)
    listed, _ = jobs.View(client.connection).find(wanted, None)
    found = select.resolve(client.connection, ids, batch).narrow(listed)
    if not found:
        say_notes(["no job of yours passes the filter."])
    return select.Selection(spans_of(found))


def _title(now: Progress) -> str:
    return f"job {now.job}" + (f" ({min(now.jobs_done + 1, now.jobs)} of {now.jobs})" if now.jobs > 1 else "")


def _shown(path: str) -> str:
    """Return a path from the current folder, if it is inside that."""
    try:
        relative = os.path.relpath(path)
    except OSError:
        return path
    return path if relative.partition("/")[0] == ".." else relative


def _summary(result: Fetched) -> str:
    where = ", ".join(result.folders)
    if result.files:
        already = f"; {result.present:,} already there" if result.present else ""
        return f"Fetched {plural(result.files, 'file')} ({decimal(result.bytes)}) to {where}{already}."
    if result.present:
        return f"Nothing new: {plural(result.present, 'file')} already in {where}."
    return f"Nothing new for {where}." if where else "There are no outputs to fetch."


def _kept_text(kept: Sequence[str]) -> str:
    names = [f"  {printable(_shown(path))}" for path in kept[:MAX_KEPT_SHOWN]]
    more = [f"  and {len(kept) - MAX_KEPT_SHOWN:,} more, which --json lists"] if kept[MAX_KEPT_SHOWN:] else []
    head = f"Error: {plural(len(kept), 'file')} not fetched, since that would overwrite your own version:"
    return "\n".join([head, *names, *more, "Move yours away and fetch again, or fetch with --to DIR."])
