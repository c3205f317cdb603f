"""The page behind a real nginx, with TLS and under a path."""

import shutil
import socket
from contextlib import suppress

import pytest
from playwright.sync_api import expect

from tests.browser import button, row
from tests.integration.test_messages import make_certificate
from tests.lab import until

NGINX = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
TEMP_PATHS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
CONFIG = """
daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off; {temp_paths}
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate {cert};
        ssl_certificate_key {key};
        location /gpus/ {{
            proxy_pass {origin}/;
            proxy_set_header Host $http_host;
        }}
    }}
}}
"""


def start_proxy(lab, origin):
    port, (cert, key) = lab.free_port(), make_certificate(lab.root)
    temp_paths = " ".join(f"{name}_temp_path {lab.root}/{name};" for name in TEMP_PATHS)
    config = lab.root / "nginx.conf"
    config.write_text(
        CONFIG.format(folder=lab.root, port=port, cert=cert, key=key, origin=origin, temp_paths=temp_paths)
    )
    proxy = lab.spawn("proxy", NGINX, "-e", "stderr", "-p", lab.root, "-c", config)

    def listens():
        assert proxy.poll() is None, lab.log("proxy")
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True
        return False

    until(listens)
    return f"https://127.0.0.1:{port}/gpus/"


@pytest.mark.skipif(not NGINX, reason="needs nginx")
def test_signing_in_steering_and_logs_work_through_a_tls_proxy(lab, web, browser):
    address = start_proxy(lab, web.origin)
    job = lab.client.submit(["echo", "hello"], gpus=0).id
    with browser.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        page.goto(f"{address}?token={web.token}")
        expect(page).to_have_url(address)
        for action, state in (("Hold", "held"), ("Release", "queued")):
            button(row(page, job), action).click()
            expect(row(page, job).locator(".state")).to_have_text(state)

        lab.add("a")
        lab.client.wait(job)
        row(page, job).get_by_role("link").click()
        expect(page.locator(".log")).to_have_text("hello")
        with page.expect_download() as download:
            page.get_by_role("link", name="Download").click()
        assert download.value.path().read_text() == "hello\n"

        web.process.terminate()
        expect(page.get_by_role("alert")).to_contain_text("The dashboard does not answer")
