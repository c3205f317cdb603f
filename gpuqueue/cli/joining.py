"""`gpuqueue invite`, `connect` and `key`: how people and machines come into a lab."""

import os
import sys
from pathlib import Path

import click

from gpuqueue import config
from gpuqueue.cli.common import confirm, given_url, json_option, print_json, say, say_notes, with_client, yes_option
from gpuqueue.client import Client, joining, keys
from gpuqueue.errors import InputError
from gpuqueue.model.jobs import Batch
from gpuqueue.model.units import format_ids
from gpuqueue.security import keyring

MAX_LINE_BYTES = 4096
MAX_RANGES_SHOWN = 50


@click.command()
@click.option("--me", is_flag=True, help="With my key, for my own other machines.")
@json_option
@with_client
def invite(client: Client, me: bool, as_json: bool) -> None:
    """Print the line that a colleague pastes into `gpuqueue connect`."""
    line = client.invite(me=me)
    if as_json:
        print_json({"url": line})
        return
    click.echo(line)
    if me:
        say("Paste it into `gpuqueue connect` on your other machines. It holds your key, so give it to nobody else.")
    else:
        say("A colleague pastes it into `gpuqueue connect`. For your own machines, use `gpuqueue invite --me`.")


@click.command()
@click.argument("url", required=False)
def connect(url: str | None) -> None:
    """Join a lab: check the line from `gpuqueue invite`, or any Redis URL, and save it.

    Without URL it is asked for, which keeps its secrets out of the shell's history and the process list.
    """
    line = (given_url(url) or ask_for_line()).strip()
    if line == config.PRIVATE:
        say(f"Your commands now use your private queue, as {config.save({'url': line})} says.")
        return
    joined = joining.join(joining.reach(line))
    say(f"Connected. The URL is saved in {joined.saved_in}.")
    say_notes(joined.notes)
    if os.environ.get("GPUQUEUE_URL", line) not in ("", line):
        say("GPUQUEUE_URL is set to another, and wins over the saved one. Unset it.")


def ask_for_line() -> str:
    """Return the lab's line from the terminal, which does not show it, or else from standard input."""
    if sys.stdin.isatty():
        try:
            return str(click.prompt("Paste the lab's line (not shown)", hide_input=True, err=True))
        except click.Abort:
            raise KeyboardInterrupt from None
    given = b""
    # Not up to the end of the input: a program that has written the line may keep its pipe open.
    while b"://" not in given and (more := sys.stdin.buffer.readline(MAX_LINE_BYTES - len(given))):
        given += more
    if not (line := given.decode(errors="replace").strip()):
        raise InputError("no URL was given.\nPaste the line that `gpuqueue invite` prints on a machine of the lab.")
    return line


@click.command()
@click.option("--new", is_flag=True, help="Replace my key, and seal my stored jobs with the new one.")
@click.option("--reseal", is_flag=True, help="Seal my stored jobs that have no seal, or that of a key I have replaced.")
@yes_option
@json_option
@with_client
def key(client: Client, new: bool, reseal: bool, yes: bool, as_json: bool) -> None:
    """Show the fingerprint of the key that seals my jobs, or replace that key."""
    if new and reseal:
        raise InputError("--new and --reseal are two steps.\nGive one at a time.")
    path, connection = keyring.key_path(Path.home()), client.connection
    had_one = os.path.lexists(path)
    if reseal:
        in_use = keys.reseal(connection, _confirmed(keys.stranded_batches(connection), yes))
    elif new:
        in_use = keys.renew(connection)
    else:
        in_use = keys.current(connection)
    say_notes(in_use.notes)
    if as_json:
        print_json({"fingerprint": in_use.key.fingerprint, "path": str(path)})
        return
    is_new = new or not had_one
    click.echo(f"{'Made' if is_new else 'You have'} key {in_use.key.fingerprint} in {path}.")
    if is_new:
        click.echo("Bring it to each machine that does not share this home, with the line of `gpuqueue invite --me`.")


def _confirmed(stranded: list[Batch], yes: bool) -> list[Batch]:
    if stranded:
        ids = format_ids((job_id for batch in stranded for job_id in batch.ids), most=MAX_RANGES_SHOWN)
        say(f"Job {ids} would then run as you. Any member could have written a job without your present seal.")
        confirm("Are all of them yours?", yes)
    return stranded
