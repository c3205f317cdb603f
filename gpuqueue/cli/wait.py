"""`gpuqueue wait`."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from gpuqueue.cli.common import batch_option, folded, json_option, print_json, say, with_client
from gpuqueue.model.text import printable
from gpuqueue.model.units import format_ids, merge_ranges, parse_duration

if TYPE_CHECKING:
    from gpuqueue.client import Client
    from gpuqueue.client.waiting import Progress

MOST_REMARKS_SHOWN = 8


def follow(client: "Client", spans: Sequence[range], timeout_s: float | None, to_stderr: bool = False) -> bool:
    """Show progress until the jobs end, then a summary. Return whether all succeeded."""
    from gpuqueue.cli.render.progress import show_progress
    from gpuqueue.client.waiting import Watcher

    return conclude(client, spans, show_progress(Watcher(client).watch(spans, timeout_s)), to_stderr)


def conclude(client: "Client", spans: Sequence[range], last: "Progress", to_stderr: bool) -> bool:
    """Print the summary of jobs that have ended. Return whether all succeeded."""
    from gpuqueue.cli.render.progress import summary

    counts, *details = summary(client, spans, last.counts)
    lines = [counts, *_remarks(client, spans), *details]
    click.echo("\n".join(part for text in lines for part in folded(text, sys.stdout, 4)), err=to_stderr)
    return last.counts["succeeded"] == last.total


def _remarks(client: "Client", spans: Sequence[range]) -> list[str]:
    """Return a line for each reason that jobs have although they succeeded."""
    from gpuqueue.client.summary import Summary

    groups, unread = Summary(client).remarks(spans)
    lines = [
        printable(f"  {len(group.ids):,} succeeded ({format_ids(group.ids, 6)}), but {group.reason}")
        for group in groups[:MOST_REMARKS_SHOWN]
    ]
    if rest := sorted(unread + [job_id for group in groups[MOST_REMARKS_SHOWN:] for job_id in group.ids]):
        lines.append(f"  {len(rest):,} more succeeded with a remark ({format_ids(rest, 6)}); see `gpuqueue show`")
    return lines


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
    from gpuqueue.client.lookup import Lookup
    from gpuqueue.client.waiting import Watcher

    timeout_s = None if timeout is None else parse_duration(timeout)
    mine = [] if ids or batch else Watcher(client).mine()
    spans = Lookup(client).spans(ids, batch) or merge_ranges(found.ids for found in mine)
    try:
        succeeded = follow(client, spans, timeout_s, to_stderr=as_json)
    except KeyboardInterrupt:
        say("No longer waiting. The jobs go on; `gpuqueue cancel` ends them.")
        raise
    Watcher(client).mark_reported(mine)
    if as_json:
        print_json({"jobs": [job.to_json() for job in client.wait(spans)]})
    sys.exit(0 if succeeded else 1)
