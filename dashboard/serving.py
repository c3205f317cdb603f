"""Runs the web server."""

import socket

import uvicorn
from a2wsgi import WSGIMiddleware
from flask import Flask

from gpuqueue.server.certificate import Certificate

THREADS = 16  # a request for the log of a node that hangs keeps a thread for some seconds
FINISH_REQUESTS_S = 2


def serve(app: Flask, listener: socket.socket, certificate: Certificate | None) -> None:
    """Answer requests on the socket until TERM or INT, with TLS if there is a certificate."""
    settings = uvicorn.Config(
        WSGIMiddleware(app, workers=THREADS),  # type: ignore[arg-type]
        ssl_certfile=certificate.path if certificate else None,
        ssl_keyfile=certificate.key_path if certificate else None,
        lifespan="off",
        ws="none",
        log_level="critical",  # Flask reports the app's errors, and a request that is cut off at the exit is none
        access_log=False,  # an address may hold the token
        server_header=False,
        timeout_graceful_shutdown=FINISH_REQUESTS_S,
    )
    uvicorn.Server(settings).run([listener])
