"""`gpuqueue wait`."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from gpuqueue import config
from gpuqueue.cli.common import batch_option, folded, json_option, print_json, say, with_client
from gpuqueue.units import merge_ranges, parse_duration

if TYPE_CHECKING:
    from gpuqueue.client import Client
    from gpuqueue.client.waiting import Progress
    from gpuqueue.store.connection import Store


def follow(store: "Store", spans: Sequence[range], timeout_s: float | None, to_stderr: bool = False) -> bool:
    """Show progress until the jobs end, then a summary. True if all succeeded."""
    from gpuqueue.cli.render.progress import show_progress
    from gpuqueue.client.waiting import watch

    return conclude(store, spans, show_progress(watch(store, spans, timeout_s)), to_stderr)


def conclude(store: "Store", spans: Sequence[range], last: "Progress", to_stderr: bool) -> bool:
    from gpuqueue.cli.render.progress import summary

    click.echo(
        "\n".join(part for text in summary(store, spans, last.counts) for part in folded(text, sys.stdout, 4)),
        err=to_stderr,
    )
    return last.counts["succeeded"] == last.total


@click.command()
@click.argument("ids", nargs=-1)
@batch_option
@click.option("--timeout", metavar="S", help="Give up after this long, with exit status 124.")
@json_option
@with_client
def wait(client: "Client", ids: Sequence[str], batch: int | None, timeout: str | None, as_json: bool) -> None:
    """Wait until jobs end, and exit with 1 unless all succeeded.

    With no id: all of mine, but for those that an earlier such wait has reported.
    """
    from gpuqueue.client import selection, store_of, waiting
    from gpuqueue.store import batches

    timeout_s, store = None if timeout is None else parse_duration(timeout), store_of(client)
    mine = [] if ids or batch else waiting.mine(store)
    spans = selection.resolve(store, ids, batch).spans or merge_ranges(found.ids for found in mine)
    try:
        succeeded = follow(store, spans, timeout_s, to_stderr=as_json)
    except KeyboardInterrupt:
        say("No longer waiting. The jobs go on; `gpuqueue cancel` ends them.")
        raise
    batches.mark_waited(store, config.user_name(), mine)
    if as_json:
        print_json({"jobs": [job.to_json() for job in client.wait(spans)]})
    sys.exit(0 if succeeded else 1)
