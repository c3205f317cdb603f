"""`gpuqueue dashboard`."""

import ipaddress
import os
import re
import secrets
import signal
import socket
import sys
from pathlib import Path
from urllib.parse import quote

import click

from gpuqueue import config
from gpuqueue.cli.common import Between, say, tls_options, with_client
from gpuqueue.client import Client
from gpuqueue.errors import InputError, Refused, Unreachable
from gpuqueue.security.lab_url import bracketed
from gpuqueue.server.certificate import Certificate
from gpuqueue.server.listening import listen, own_name

TOKEN_VARIABLE = "GPUQUEUE_DASHBOARD_TOKEN"


def _announce(listener: socket.socket, made_token: str | None, certificate: Certificate | None) -> None:
    bound, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(bound)
    host = own_name() if address.is_unspecified else bracketed(bound)
    link = f"{'https' if certificate else 'http'}://{host}:{port}/"
    if made_token:
        click.echo(f"Open {link}?token={quote(made_token)}")
    else:
        click.echo(f"Open {link} and give the token from {TOKEN_VARIABLE}.")
    say(f"Whoever has the token can read every job's log, and steer jobs as {config.user_name()}.")
    if certificate:
        say(
            f"If the browser warns of the certificate, check that its SHA-256 fingerprint is {certificate.fingerprint}."
        )
    if address.is_loopback:
        say(f"From another machine, first run `ssh -L {port}:{host}:{port} {socket.gethostname()}`.")
    elif not certificate:
        say("The token crosses the network in the clear, unless a proxy with TLS stands in front.")


@click.command()
@click.option("--bind", default="127.0.0.1", metavar="ADDR", help="Where to listen. Default: loopback. Beyond it, TLS.")
@click.option("--port", default=8750, type=Between(0, 65535), metavar="N", help="Default 8750; 0 is any.")
@tls_options("Speak plain HTTP beyond loopback too, for a proxy that has TLS.")
@with_client
def dashboard(client: Client, bind: str, port: int, tls_cert: Path | None, tls_key: Path | None, no_tls: bool) -> None:
    """Watch the cluster in a browser, and serve its metrics.

    The link that it prints holds a new token. Set GPUQUEUE_DASHBOARD_TOKEN to keep one across restarts.
    """
    from gpuqueue.dashboard.app import create_app
    from gpuqueue.dashboard.serving import serve

    certificate = Certificate.given(tls_cert, tls_key, no_tls)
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
        if not (certificate or no_tls or ipaddress.ip_address(listener.getsockname()[0]).is_loopback):
            certificate = Certificate.own(config.state_dir() / "dashboard")
        app = create_app(client, token)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        _announce(listener, None if given else token, certificate)
        serve(app, listener, certificate)
