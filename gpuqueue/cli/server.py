"""`server` and `connect`: run the lab's Redis, and join it."""

import os
import sys
from functools import lru_cache
from pathlib import Path

import click

from gpuqueue import config
from gpuqueue.cli.common import Between, given_url, say
from gpuqueue.errors import InputError

pem_file = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)


@click.command()
@click.option("--bind", default="0.0.0.0", metavar="ADDR", help="The address to listen on. Default: all.")
@click.option("--port", default=6379, type=Between(1, 65535), metavar="N", help="Default 6379.")
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    metavar="DIR",
    help="Where the jobs and the password are kept. Default: in the state folder.",
)
@click.option("--tls-cert", type=pem_file, help="Serve rediss:// with this certificate (PEM).")
@click.option("--tls-key", type=pem_file, help="The certificate's key (PEM).")
def server(bind: str, port: int, folder: Path | None, tls_cert: Path | None, tls_key: Path | None) -> None:
    """Run the lab's Redis in the foreground, durable and with a generated password."""
    from gpuqueue.server.lab import LabServer

    lab = LabServer(folder or config.state_dir() / "server", bind, port, tls_cert, tls_key)

    def announce(url: str) -> None:
        saved = config.save({"url": url})
        say(f"Redis listens on {bind} port {port}, and keeps its data in {lab.folder}.")
        say(f"Your commands and workers now use it: its URL is saved in {saved}.")
        # A journal or a log file has more readers than the password should.
        where = f"\n\n    {url}\n" if sys.stderr.isatty() else " the url from that file."
        say(f"On each other machine, run `gpuqueue connect` and paste{where}")
        if "ssl_ca_certs" in url:
            say(f"The certificate signs itself, so they need a copy of {tls_cert}, at the path that the URL names.")
        say("Whoever has the URL can run commands on the workers.")

    @lru_cache(maxsize=100)  # a client that keeps failing the same way is named once
    def warn(warning: str) -> None:
        say(f"Redis: {warning}")

    lab.run(announce, warn)


@click.command()
@click.argument("url", required=False)
def connect(url: str | None) -> None:
    """Check the lab's Redis URL, and save it.

    Without URL it is asked for, which keeps its password out of the shell's history and the process list.
    """
    from gpuqueue.client import Client

    url = (given_url(url) or _ask()).strip()
    if not url:
        raise InputError("no URL was given.\nPaste the one that `gpuqueue server` shows.")
    Client(url).check()
    say(f"Connected. The URL is saved in {config.save({'url': url})}.")
    if os.environ.get("GPUQUEUE_URL", url) not in ("", url):
        say("GPUQUEUE_URL is set to another, and wins over the saved one. Unset it.")


def _ask() -> str:
    if not sys.stdin.isatty():
        return sys.stdin.buffer.readline(4096).decode(errors="replace")
    try:
        return str(click.prompt("Redis URL (not shown)", hide_input=True, err=True))
    except click.Abort:
        raise KeyboardInterrupt from None
