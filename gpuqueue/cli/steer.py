"""`gpuqueue cancel`, `retry`, `update`, `hold`, `release` and `priority`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from gpuqueue import config
from gpuqueue.cli.common import batch_option, json_option, print_json, say, search_option, state_option, with_client
from gpuqueue.errors import InputError, WaitTimeout
from gpuqueue.model.options import SETTINGS
from gpuqueue.model.stored_options import CHANGEABLE
from gpuqueue.model.units import format_ids, plural, spans_of

if TYPE_CHECKING:
    from gpuqueue.client import Client

FILTERS = {"state": "--state", "user": "--user", "text": "--search"}
CANCEL_WAIT_S = 2  # most jobs end on TERM by then, and `ls` shows it


def steering(command: Callable[..., None]) -> Callable[..., None]:
    force = click.option("--force", is_flag=True, help="Also other people's jobs. It is recorded on them.")
    return click.argument("ids", nargs=-1)(batch_option(force(json_option(with_client(command)))))


def by_filter(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that choose jobs as they do for `ls`."""
    user = click.option("--user", metavar="U", help="This user's jobs. The other filters alone choose among mine.")
    return state_option(user(search_option(command)))


def changeable_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of `submit` that a stored job can be given. Each switch has a --no- form."""
    for key in reversed(CHANGEABLE):
        flags, metavar, _, text = SETTINGS[key][:4]
        if not metavar:
            flags = (*flags[:-1], f"{flags[-1]}/--no-{flags[-1][2:]}")
        command = click.option(*flags, key, metavar=metavar or None, default=None, help=text)(command)
    return command


def _apply(client: "Client", action: str, ids: Sequence[str], batch: int | None, **options: Any) -> list[int]:
    """Apply an action to the jobs that were named or, with a filter, to those of them that `ls` would list."""
    act: Callable[..., list[int]] = getattr(client, action)
    filters = {name: options.pop(name) for name in FILTERS}
    if all(value is None for value in filters.values()):
        return act(ids, batch=batch, **options)
    from gpuqueue.client.listing import Filter
    from gpuqueue.client.lookup import Lookup
    from gpuqueue.client.selection import Selection
    from gpuqueue.client.targets import Targets, states_for

    for name, value in filters.items():
        if value is not None and not value.replace(",", " ").strip():  # as from a variable that is not set
            raise InputError(f"{FILTERS[name]} is empty, so nothing was changed.\nGive it a value, or leave it out.")
    spans = Lookup(client).spans(ids, batch)
    user = filters["user"] or (None if spans else config.user_name())
    wanted = Filter.typed(filters["state"], user, text=filters["text"])
    found = [n for n in Targets(client).find(action, wanted) if not spans or any(n in span for span in spans)]
    if not found:
        whose = f" of {wanted.user}" if wanted.user else ""
        say(f"Note: no job{whose} passes the filter in a state that `{action}` changes.")
        return []
    done = act(Selection.as_seen(dict.fromkeys(found, states_for(action, wanted))), **options)
    if changed := set(found) - set(done):
        say(f"Note: job {format_ids(changed, 10)} changed meanwhile or allows no {action}; see `gpuqueue ls`")
    return done


def _report(verb: str, done: Sequence[int], given: Sequence[str], as_json: bool) -> None:
    if skipped := {int(word) for word in given if word.isdigit()} - set(done):
        say(f"Note: job {format_ids(skipped, 10)} was in no state for that; see `gpuqueue ls`")
    if as_json:
        print_json({"ids": list(done)})
    else:
        click.echo(f"{verb} {plural(len(done), 'job')}{': ' * bool(done)}{format_ids(done, 10)}.")


@click.command()
@by_filter
@steering
def cancel(client: "Client", ids: Sequence[str], as_json: bool, **which: Any) -> None:
    """End jobs: 7, 12-40, --batch B or a filter. A running job's processes get TERM, then KILL."""
    from gpuqueue.client.waiting import Watcher

    done = _apply(client, "cancel", ids, **which)
    try:
        for _ in Watcher(client).watch(spans_of(done), CANCEL_WAIT_S):
            pass
    except WaitTimeout:
        say("Note: some have not ended yet. They get KILL shortly, or when their node returns.")
    _report("Cancelled", done, ids, as_json)


@click.command()
@click.option("--failed", is_flag=True, help="Only the failed ones; with no id, all of mine.")
@changeable_options
@by_filter
@steering
def retry(client: "Client", ids: Sequence[str], failed: bool, batch: int | None, as_json: bool, **rest: Any) -> None:
    """Queue ended jobs again, under the same ids. A range or a batch leaves out those that succeeded.

    They keep their options, except those that are given here, as for `update`.
    """
    if failed:
        if rest["state"] is not None:
            raise InputError("--failed is short for --state failed.\nGive one of the two.")
        rest["state"] = "failed"
    _report("Requeued", _apply(client, "retry", ids, batch, **rest), () if failed else ids, as_json)


@click.command()
@changeable_options
@steering
def update(client: "Client", ids: Sequence[str], batch: int | None, force: bool, as_json: bool, **options: Any) -> None:
    """Change the options of waiting jobs. Of a running job, its limits and --resumable can change.

    The value `none` gives an option its default again.
    """
    from gpuqueue.client.updating import Updater

    updated = Updater(client).update(ids, batch, force, options)
    if updated.left_running:
        say(f"Note: job {format_ids(updated.left_running, 10)} was left as it is: it cannot take that while it runs")
    _report("Updated", updated.ids, (), as_json)


@click.command()
@by_filter
@steering
def hold(client: "Client", ids: Sequence[str], as_json: bool, **which: Any) -> None:
    """Keep waiting jobs from starting, until `release`."""
    _report("Held", _apply(client, "hold", ids, **which), ids, as_json)


@click.command()
@by_filter
@steering
def release(client: "Client", ids: Sequence[str], as_json: bool, **which: Any) -> None:
    """Let held jobs start."""
    _report("Released", _apply(client, "release", ids, **which), ids, as_json)


@click.command(context_settings={"ignore_unknown_options": True})  # so that N can be negative
@click.argument("number", metavar="N", type=int)
@steering
def priority(client: "Client", number: int, ids: Sequence[str], as_json: bool, **which: Any) -> None:
    """Reorder my waiting jobs. Higher goes first; the default is 0."""
    _report(f"Gave priority {number} to", client.set_priority(number, ids, **which), ids, as_json)
