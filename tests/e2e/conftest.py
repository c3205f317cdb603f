import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.slurm import Slurm


@pytest.fixture
def slurm(lab):
    """Slurm's commands, in a lab that has one node with two cards."""
    lab.add("a", "24G,24G", "--cpus=8")
    return Slurm(lab)


@pytest.fixture
def webhook():
    """A server whose `received` lists the messages that it has taken. It first answers with its `refusals`."""

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = server.refusals.pop() if server.refusals else 200
            server.received += [body] * (status == 200)
            self.send_response(status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        server.received, server.refusals, server.address = [], [], f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
