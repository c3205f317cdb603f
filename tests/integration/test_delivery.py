"""Messages reach a real mail server and real webhooks on loopback, from a process with only their user's rights."""

import email
import email.policy
import json
import logging
import os
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from gpuqueue.messages import Delivery, Message, process, send
from gpuqueue.worker.node.access import Account

MESSAGE = Message("Batch 3 has ended.", ["Job 1 (train_a.py): oom"], "failure", {"batch": 3})
NOBODY = 65534


@pytest.fixture
def hook():
    """A webhook that keeps its `requests`, and answers with its `status`, or hangs up if that is None."""

    class Handler(BaseHTTPRequestHandler):
        def setup(self):
            if server.tls:
                self.request = server.tls.wrap_socket(self.request, server_side=True)
            super().setup()

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
            if server.status:
                self.send_response(server.status)
                self.send_header("Location", "/sign-in")
                self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status, server.host = [], 200, f"127.0.0.1:{server.server_port}"
        server.tls = None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def unused():
    """A socket on loopback that refuses connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


@pytest.fixture
def tls(tmp_path):
    """A server's TLS context, whose certificate is in `server.pem`."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    words = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=lab -addext subjectAltName=IP:127.0.0.1 -keyout -"
    (tmp_path / "server.pem").write_bytes(subprocess.run(words.split(), capture_output=True, check=True).stdout)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "server.pem")
    return context


class MailServer(Controller):
    """A mail server on a port that the kernel picks. It keeps its `mails`, and answers each with its `reply`."""

    def __init__(self, **options):
        self.mails, self.reply = [], "250 OK"
        super().__init__(self, hostname="127.0.0.1", port=0, ready_timeout=60, server_hostname="mail", **options)

    def _trigger_server(self):
        self.port = self.server.sockets[0].getsockname()[1]
        super()._trigger_server()

    async def handle_DATA(self, _, __, envelope):
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.mails.append((envelope.rcpt_tos, mail))
        return self.reply

    def address(self, start="mailto://"):
        return f"{start}127.0.0.1:{self.port}?from=queue@lab.example&to=me@lab.example"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


def test_a_webhook_gets_the_text_and_the_fields(hook):
    message = Message("Batch <!channel> & @here", ["Job 1 (train_a.py): oom"], "info", {"name": "<!channel>"})
    assert send(f"http://{hook.host}/a%2Fb/ü?key=1", message) == Delivery()
    (request,) = hook.requests
    assert request.body == {
        "text": "Batch &lt;!channel&gt; &amp; \uff20\u200bhere\nJob 1 (train_a.py): oom",
        "name": "<!channel>",
    }
    assert request.path == "/a%2Fb/%C3%BC?key=1" and "python" not in request.headers["User-Agent"].lower()
    assert "Authorization" not in request.headers


def test_a_password_in_the_address_is_sent_as_a_login(hook):
    assert send(f"http://me:p@ss%2Fword@{hook.host}/", MESSAGE) == Delivery()
    assert hook.requests[0].headers["Authorization"] == "Basic " + b64encode(b"me:p@ss/word").decode()


def test_a_discord_webhook_gets_content_that_fits_and_may_mention_nobody(hook):
    message = Message("Batch <@1>", ["x" * 3000], "info", {"batch": 3})
    for end in ("?thread_id=2", "/slack"):
        assert send(f"http://{hook.host}/api/webhooks/1/to-ken_{end}", message) == Delivery()
    plain, slack = (request.body for request in hook.requests)
    assert len(plain["content"]) == 2000 and "@" not in plain["content"] and plain["allowed_mentions"] == {"parse": []}
    assert set(slack) == {"text", "batch"} and len(slack["text"]) == 2000


@pytest.mark.parametrize("address", ["http://{}/s3cr3t", "json://{}/s3cr3t?retry=2&optional=yes"])
@pytest.mark.parametrize(
    "status, said, may_repeat",
    [(302, "redirected", False), (403, "HTTP 403", False), (503, "HTTP 503", True), (None, "no proper answer", False)],
)
def test_one_try_is_made_and_its_failure_is_named(hook, address, status, said, may_repeat, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    hook.status = status
    delivery = send(address.format(hook.host), MESSAGE)
    assert said in delivery.error and delivery.may_repeat == may_repeat and len(hook.requests) == 1
    shown = f"{delivery.error} {caplog.text} {capfd.readouterr()}"
    assert "s3cr3t" not in shown and "127.0.0.1" not in shown


@pytest.mark.parametrize("address", ["http://{}/", "json://{}/", "mailto://{}?from=a@lab.example&to=b@lab.example"])
def test_a_server_that_is_down_may_be_tried_again(unused, address):
    delivery = send(address.format(f"127.0.0.1:{unused.getsockname()[1]}"), MESSAGE)
    assert delivery == Delivery("the worker cannot reach the server (connection refused)", may_repeat=True)


def test_a_server_that_never_answers_is_given_up(unused, monkeypatch):
    unused.listen()
    monkeypatch.setattr(process, "TIME_LIMIT_S", 0.5)
    delivery = send(f"http://127.0.0.1:{unused.getsockname()[1]}/", MESSAGE)
    assert delivery == Delivery("there was no proper answer within 0.5 s", may_repeat=False)


def test_a_mail_is_plain_text_and_a_name_adds_no_header():
    with MailServer() as server:
        message = Message("Batch größe\r\nBcc: other@lab.example", ["Job 1 (train_a.py): oom", "<img src=x>"])
        assert send(server.address(), message) == Delivery()
    ((recipients, mail),) = server.mails
    assert recipients == ["me@lab.example"] and mail["Bcc"] is None and mail["Subject"].startswith("Batch größe Bcc")
    assert mail.get_content_type() == "text/plain" and mail.get_content().startswith("Job 1 (train_a.py): oom")


@pytest.mark.parametrize("code, may_repeat", [(451, True), (550, False)])
def test_a_refused_mail_is_repeated_only_if_the_server_says_later(code, may_repeat):
    with MailServer() as server:
        server.reply = f"{code} not for me@lab.example"
        delivery = send(server.address(), MESSAGE)
    assert delivery == Delivery(f"the mail server refused it (SMTP {code}); check the address", may_repeat)


def test_mail_goes_over_tls_with_a_password(tls, tmp_path, monkeypatch):
    def check_login(_, __, ___, ____, login):
        return AuthResult(success=login.password == b"p/ss", handled=False)

    with MailServer(tls_context=tls, require_starttls=True, authenticator=check_login) as server:
        assert "certificate verify failed" in send(server.address("mailtos://me:p%2Fss@"), MESSAGE).error
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "server.pem"))
        wrong = send(server.address("mailtos://me:wrong@"), MESSAGE)
        assert "refused the user or the password" in wrong.error and not wrong.may_repeat
        assert send(server.address("mailtos://me:p%2Fss@"), Message("Only a title")) == Delivery()
    assert [mail["Subject"] for _, mail in server.mails] == ["Only a title"]


@pytest.fixture
def home():
    """The home folder of the user `nobody`. That user cannot enter pytest's own folders."""
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, NOBODY, NOBODY)
        yield Path(folder)


def send_with_template(hook, home, template):
    """Send as `nobody`, to an address that has Apprise post the content of a file."""
    address = f"workflow://{hook.host}/workflow/signature?verify=no&template={template}"
    return send(address, MESSAGE, Account("nobody", NOBODY, NOBODY, [NOBODY], str(home)))


@pytest.mark.root
def test_an_address_reads_only_the_files_that_its_user_may_read(hook, home, tls):
    hook.tls = tls
    template = home / "card.json"
    card = {"type": "message", "attachments": [{"contentType": "card", "content": {"text": "private"}}]}
    template.write_text(json.dumps(card))
    template.chmod(0o660)
    assert send_with_template(hook, home, template).error and not hook.requests
    os.chown(template, NOBODY, NOBODY)
    assert send_with_template(hook, home, template) == Delivery()
    assert hook.requests[0].body == card


def test_the_process_gets_none_of_the_workers_secrets_and_starts_outside_the_users_home(monkeypatch):
    started = {}

    def run(words, **options):
        started.update(options, words=words)
        raise BlockingIOError(11, "no more processes")

    monkeypatch.setattr(subprocess, "run", run)
    monkeypatch.setenv("GPUQUEUE_URL", "redis://:s3cr3t@head")
    monkeypatch.setenv("https_proxy", "http://proxy.example")
    assert send("ntfy://s3cr3t", MESSAGE, Account("al", NOBODY, NOBODY, [], "/home/al")).may_repeat
    assert "s3cr3t" not in f"{started['words']} {started['env']}" and "https_proxy" in started["env"]
    assert started["env"].get("HOME") != "/home/al"
