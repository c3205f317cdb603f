"""`gpuqueue dashboard`."""

import ipaddress
import logging
import os
import re
import secrets
import signal
import socket
import sys
from typing import TYPE_CHECKING
from urllib.parse import quote

import click

from gpuqueue import config
from gpuqueue.cli.common import Between, say, with_client
from gpuqueue.errors import InputError, Refused, Unreachable
from gpuqueue.server.listening import listen

if TYPE_CHECKING:
    from gpuqueue.client import Client

TOKEN_VARIABLE = "GPUQUEUE_DASHBOARD_TOKEN"
THREADS = 16  # a request for the log of a node that hangs keeps a thread for some seconds


def _announce(listener: socket.socket, made_token: str | None) -> None:
    bound, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(bound)
    local = f"[{address}]" if address.version == 6 else str(address)
    link = f"http://{socket.gethostname() if address.is_unspecified else local}:{port}/"
    if made_token:
        click.echo(f"Open {link}?token={quote(made_token)}")
    else:
        click.echo(f"Open {link} and give the token from {TOKEN_VARIABLE}.")
    say(f"Whoever has the token can read every job's log, and steer jobs as {config.user_name()}.")
    if address.is_loopback:
        say(f"From another machine, first run `ssh -L {port}:{local}:{port} {socket.gethostname()}`.")
    else:
        say("The token crosses the network unencrypted, unless a proxy with TLS stands in front.")


@click.command()
@click.option("--bind", default="127.0.0.1", metavar="ADDR", help="The address to listen on. Default: loopback.")
@click.option("--port", default=8750, type=Between(0, 65535), metavar="N", help="Default 8750; 0 is any.")
@with_client
def dashboard(client: "Client", bind: str, port: int) -> None:
    """Watch the cluster in a browser, and serve its metrics.

    The link that it prints holds a new token. Set GPUQUEUE_DASHBOARD_TOKEN to keep one across restarts.
    """
    from waitress.server import create_server

    from gpuqueue.dashboard.app import MOST_REQUEST_BYTES, create_app

    given = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not re.fullmatch(r"[!-~]*", given):
        raise InputError(f"{TOKEN_VARIABLE} has a space or is not ASCII.\nMake one with `openssl rand -hex 24`.")
    token = given or secrets.token_urlsafe(24)
    with listen(bind, port) as listener:
        try:
            client.check()
        except Refused:
            raise
        except Unreachable as error:
            say(f"Warning: {str(error).splitlines()[0]} The page fills when it answers.")
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        server = create_server(
            create_app(client, token),
            sockets=[listener],
            threads=THREADS,
            connection_limit=500,  # each open tab keeps several connections
            max_request_body_size=MOST_REQUEST_BYTES,
            clear_untrusted_proxy_headers=False,  # X-Forwarded-Proto is read, and can only make the cookie stricter
            ident="gpuqueue",
        )
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        _announce(listener, None if given else token)
        server.run()
