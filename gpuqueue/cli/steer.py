"""`gpuqueue cancel`, `retry`, `hold`, `release` and `priority`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from gpuqueue import config
from gpuqueue.cli.common import batch_option, json_option, print_json, say, with_client
from gpuqueue.errors import WaitTimeout
from gpuqueue.units import format_ids, merge_ranges, plural

if TYPE_CHECKING:
    from gpuqueue.client import Client

CANCEL_WAIT_S = 2  # most jobs end on TERM by then, and `ls` shows it


def steering(command: Callable[..., None]) -> Callable[..., None]:
    force = click.option("--force", is_flag=True, help="Also other people's jobs. It is recorded on them.")
    return click.argument("ids", nargs=-1)(batch_option(force(json_option(with_client(command)))))


def _report(verb: str, done: Sequence[int], given: Sequence[str], as_json: bool) -> None:
    if skipped := {int(word) for word in given if word.isdigit()} - set(done):
        say(f"Note: job {format_ids(skipped, 10)} was in no state for that; see `gpuqueue ls`")
    if as_json:
        print_json({"ids": list(done)})
    else:
        click.echo(f"{verb} {plural(len(done), 'job')}{': ' * bool(done)}{format_ids(done, 10)}.")


@click.command()
@steering
def cancel(client: "Client", ids: Sequence[str], as_json: bool, **which: Any) -> None:
    """End jobs: 7, 12-40 or --batch B. A running job's processes get TERM, then KILL."""
    from gpuqueue.client import store_of, waiting

    done = client.cancel(ids, **which)
    try:
        for _ in waiting.watch(store_of(client), merge_ranges(range(n, n + 1) for n in done), CANCEL_WAIT_S):
            pass
    except WaitTimeout:
        say("Note: some have not ended yet. They get KILL shortly, or when their node returns.")
    _report("Cancelled", done, ids, as_json)


@click.command()
@click.option("--failed", is_flag=True, help="Only the failed ones; with no id, all of mine.")
@click.option("--mem", metavar="SIZE", help="Memory per GPU from now on.")
@steering
def retry(client: "Client", ids: Sequence[str], failed: bool, batch: int | None, as_json: bool, **rest: Any) -> None:
    """Queue ended jobs again, under the same ids. A range or a batch leaves out those that succeeded."""
    if not failed:
        _report("Requeued", client.retry(ids, batch=batch, **rest), ids, as_json)
        return
    from gpuqueue.client import selection, store_of
    from gpuqueue.store import jobs

    store = store_of(client)
    spans = selection.resolve(store, ids, batch).spans
    found = (
        selection.existing(store, spans, ["failed"]) if spans else jobs.find(store, "failed", user=config.user_name())
    )
    chosen = list(found)
    _report("Requeued", client.retry(chosen, **rest) if chosen else [], (), as_json)


@click.command()
@steering
def hold(client: "Client", ids: Sequence[str], as_json: bool, **which: Any) -> None:
    """Keep waiting jobs from starting, until `release`."""
    _report("Held", client.hold(ids, **which), ids, as_json)


@click.command()
@steering
def release(client: "Client", ids: Sequence[str], as_json: bool, **which: Any) -> None:
    """Let held jobs start."""
    _report("Released", client.release(ids, **which), ids, as_json)


@click.command(context_settings={"ignore_unknown_options": True})  # so that N can be negative
@click.argument("number", metavar="N", type=int)
@steering
def priority(client: "Client", number: int, ids: Sequence[str], as_json: bool, **which: Any) -> None:
    """Reorder my waiting jobs. Higher goes first; the default is 0."""
    _report(f"Gave priority {number} to", client.set_priority(number, ids, **which), ids, as_json)
