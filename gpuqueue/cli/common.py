"""What the commands share: options, the client, and safe output."""

import functools
import json
import shutil
import sys
import textwrap
from collections.abc import Callable
from typing import Any, TextIO

import click

from gpuqueue.errors import GpuqueueError
from gpuqueue.text import printable


class Between(click.ParamType):  # type: ignore[type-arg]  # generic only in later versions of click
    """As click.IntRange, whose bounds would clutter `--help`."""

    name = "n"

    def __init__(self, least: int, most: int = 10**9) -> None:
        self._range = click.IntRange(least, most)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        return int(self._range.convert(value, param, ctx))


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
batch_option = click.option("--batch", metavar="B", type=Between(1, 10**14), help="The jobs of this batch.")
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
    lines = (part for text in message.split("\n") for part in folded(printable(text), sys.stderr))
    click.echo("\n".join(lines), err=True)


def folded(text: str, stream: TextIO, indent: int = 2) -> list[str]:
    """Broken between words to fit a terminal. Elsewhere it stays one line, for grep."""
    if not stream.isatty():
        return [text]
    width = shutil.get_terminal_size().columns
    wrapper = textwrap.TextWrapper(
        width, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False
    )
    return wrapper.wrap(text) or [""]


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
