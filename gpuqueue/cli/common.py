"""What the commands share: options, the client, and safe output."""

import functools
import json
import sys
from collections.abc import Callable
from typing import Any

import click

from gpuqueue.errors import GpuqueueError
from gpuqueue.text import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
batch_option = click.option("--batch", metavar="B", type=click.IntRange(1, 10**14), help="The jobs of this batch.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask.")
url_option = click.option("--url", metavar="URL", help="The lab's Redis. Default: GPUQUEUE_URL, then the config file.")


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    state = click.option("--state", metavar="S", help="Only jobs in this state; several with commas.")
    user = click.option("--user", metavar="U", help="Only this user's jobs.")
    node = click.option("--node", metavar="N", help="Only jobs that run or ran on this node.")
    return state(user(batch_option(node(command))))


def given_url(url: str | None) -> str | None:
    """`--url` may stand before or after the subcommand."""
    return url or click.get_current_context().find_root().params.get("url")


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--url`, and pass a `Client` as the first argument. The client connects when it is first used."""

    @url_option
    @functools.wraps(command)
    def run(url: str | None, **arguments: Any) -> None:
        from gpuqueue.client import Client

        command(Client(given_url(url)), **arguments)

    return run


def say(message: str) -> None:
    """A message for the person, on standard error."""
    click.echo("\n".join(map(printable, message.split("\n"))), err=True)


def print_json(document: object) -> None:
    click.echo(json.dumps(document))


def confirm(question: str, yes: bool) -> None:
    """Ask before something that cannot be undone."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise GpuqueueError("nothing was changed: there is no terminal to ask on.\nPass --yes to go ahead.")
    if not click.confirm(question, err=True):
        raise GpuqueueError("nothing was changed.")
