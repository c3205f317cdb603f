"""`gpuqueue wait`."""

import sys
from collections.abc import Sequence

import click

from gpuqueue.cli.common import batch_option, folded, json_option, print_json, say, with_client
from gpuqueue.cli.render.progress import show_progress
from gpuqueue.cli.render.summary import held_lines, summary_lines
from gpuqueue.client import Client, select
from gpuqueue.client.wait import Progress, mark_reported, read_waited, unreported_batches, watch
from gpuqueue.model.states import JobState
from gpuqueue.model.units import merge_ranges, parse_duration


def follow(client: Client, spans: Sequence[range], timeout_s: float | None, to_stderr: bool = False) -> bool:
    """Show progress until the jobs end, then a summary. Return whether all succeeded."""
    return print_summary(client, spans, show_progress(watch(client.connection, spans, timeout_s)), to_stderr)


def print_summary(client: Client, spans: Sequence[range], last: Progress, to_stderr: bool) -> bool:
    """Print the summary of jobs that have ended, or are held. Return whether all succeeded."""
    lines = summary_lines(client, spans, last.counts) + held_lines(client, last.held)
    click.echo("\n".join(part for text in lines for part in folded(text, sys.stdout, 4)), err=to_stderr)
    return last.counts[JobState.SUCCEEDED] == last.total


@click.command()
@click.argument("ids", nargs=-1)
@batch_option
@click.option("--timeout", metavar="S", help="Give up after this long, with exit status 124.")
@json_option
@with_client
def wait(client: Client, ids: Sequence[str], batch: int | None, timeout: str | None, as_json: bool) -> None:
    """Wait until jobs end, or --fail-fast holds the rest. Exit with 1 unless all succeeded.

    With no id: all of mine, but for those that an earlier such wait has reported.
    """
    timeout_s = None if timeout is None else parse_duration(timeout)
    mine = [] if ids or batch else unreported_batches(client.connection)
    spans = select.resolve(client.connection, ids, batch).spans or merge_ranges(found.ids for found in mine)
    try:
        last = show_progress(watch(client.connection, spans, timeout_s))
    except KeyboardInterrupt:
        say("No longer waiting. The jobs go on; `gpuqueue cancel` ends them.")
        raise
    succeeded = print_summary(client, spans, last, to_stderr=as_json)
    mark_reported(client.connection, mine)
    if as_json:
        print_json({"jobs": [job.to_json() for job in read_waited(client.connection, spans, last.total)]})
    sys.exit(0 if succeeded else 1)
