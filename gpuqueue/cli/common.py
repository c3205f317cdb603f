"""Holds what the commands share: options, the client, and safe output."""

import functools
import json
import shutil
import sys
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

from gpuqueue.errors import GpuqueueError
from gpuqueue.model.text import printable

if TYPE_CHECKING:
    from gpuqueue.model.options import Option


class Between(click.ParamType):  # type: ignore[type-arg]  # generic only in later versions of click
    """An integer option with bounds. Unlike click.IntRange, it does not print them in `--help`."""

    name = "n"

    def __init__(self, minimum: int, maximum: int = 10**9) -> None:
        self._range = click.IntRange(minimum, maximum)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        return int(self._range.convert(value, param, ctx))


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
batch_option = click.option("--batch", metavar="B", type=Between(1, 10**14), help="The jobs of this batch.")
state_option = click.option("--state", metavar="S", help="Only jobs in this state; several with commas.")
search_option = click.option(
    "--search", "text", metavar="WORDS", help="Only jobs with these words in name, command, user or reason; or '#12'."
)
admin_force_option = click.option("--force", is_flag=True, help="Although I am not one of the lab's admins.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask.")
url_option = click.option("--url", metavar="URL", help="The lab's Redis. Default: GPUQUEUE_URL, then the config file.")


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options by which `ls` and `top` choose jobs."""
    user = click.option("--user", metavar="U", help="Only this user's jobs.")
    node = click.option("--node", metavar="N", help="Only jobs that run or ran on this node.")
    since = click.option("--since", metavar="TIME", help="Leave out what ended before 12h ago, 18:00 or a date.")
    return state_option(user(batch_option(node(since(search_option(command))))))


def tls_options(no_tls_help: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return a decorator that adds the TLS options of a command that listens on the network."""
    pem_file = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)
    cert = click.option("--tls-cert", type=pem_file, help="Use this certificate (PEM). Default: one of its own.")
    key = click.option("--tls-key", type=pem_file, help="The certificate's key (PEM).")
    no_tls = click.option("--no-tls", is_flag=True, help=no_tls_help)
    return lambda command: cert(key(no_tls(command)))


def given_url(url: str | None) -> str | None:
    """Return the value of `--url`, which may stand before or after the subcommand."""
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
    """Print a message on standard error, with control characters spelled out and long lines folded."""
    lines = (part for text in message.split("\n") for part in folded(printable(text), sys.stderr))
    click.echo("\n".join(lines), err=True)


def say_notes(notes: Sequence[str]) -> None:
    for note in notes:
        say(f"Note: {note}")


def folded(text: str, stream: TextIO, indent: int = 2) -> list[str]:
    """Break a text between words to fit the terminal. For a pipe or a file it stays one line, so that grep works."""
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


def job_option(key: str, option: "Option", negatable: bool = True) -> Callable[[Any], Any]:
    """Return the click option for an option of jobs. A switch that is `negatable` also has a --no- form."""
    *others, flag = option.flags
    if not option.metavar and negatable:
        flag = f"{flag}/--no-{flag[2:]}"
    form: dict[str, Any] = {"metavar": option.metavar} if option.metavar else {"is_flag": True}
    return click.option(*others, flag, key, default=None, help=option.help, **form)
