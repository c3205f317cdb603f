"""`gpuqueue server`."""

import sys
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import click

from gpuqueue import config
from gpuqueue.cli.common import Between, say, say_notes, tls_options
from gpuqueue.client import joining
from gpuqueue.security.lab_url import LabUrl
from gpuqueue.security.seal import Key
from gpuqueue.server.certificate import Certificate
from gpuqueue.server.lab import LabServer, Started


@click.command()
@click.option("--bind", default="0.0.0.0", metavar="ADDR", help="The address to listen on. Default: all.")
@click.option("--port", default=6379, type=Between(1, 65535), metavar="N", help="Default 6379.")
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    metavar="DIR",
    help="Where the jobs, the passwords and the certificate are kept. Default: in the state folder.",
)
@tls_options("Let the password and all traffic cross the network in the clear.")
def server(
    bind: str, port: int, folder: Path | None, tls_cert: Path | None, tls_key: Path | None, no_tls: bool
) -> None:
    """Run the lab's Redis in the foreground: durable, with TLS and passwords of its own."""
    certificate = Certificate.given(tls_cert, tls_key, no_tls)
    lab = LabServer(folder or config.state_dir() / "server", bind, port, not no_tls, certificate)

    @lru_cache(maxsize=100)  # a client that keeps failing the same way is named once
    def warn(warning: str) -> None:
        say(f"Redis: {warning}")

    lab.run(lambda started: _announce(lab, started), warn)


def _announce(lab: LabServer, started: Started) -> None:
    how = "with TLS" if lab.tls else "without TLS"
    say(f"Redis listens on {lab.bind} port {lab.port}, {how}, and keeps its data in {lab.folder}.")
    if started.has_new_passwords:
        say_notes(["the lab has new passwords, since its old URL could wipe Redis. Connect every machine again."])
    joined = joining.join(started.url, started.local_url)
    say(f"Your commands and workers now use it: its URL is saved in {joined.saved_in}.")
    say_notes(joined.notes)
    # A journal or a log file has more readers than the password and the key should.
    if sys.stderr.isatty():
        _show_lines(started.url, joined.key)
    else:
        say("On each other machine, run `gpuqueue connect`, and paste the line that one of these prints here:")
        say("`gpuqueue invite --me` for your own machines, and `gpuqueue invite` for a colleague's.")


def _show_lines(url: LabUrl, key: Key | None) -> None:
    if key:
        say("\nOn your other machines, run `gpuqueue connect` and paste this. It holds your key, so keep it secret:")
        click.echo(replace(url, key=key.export()), err=True)
    say("\nColleagues paste this one. With it they can see and steer all jobs, but not run any as you:")
    click.echo(url, err=True)
    say("\n`gpuqueue invite --me` and `gpuqueue invite` print them again.")
