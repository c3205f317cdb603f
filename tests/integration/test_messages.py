"""Messages about a set-up that is wrong name the cause."""

import shutil
import socket
import subprocess
import threading
from contextlib import suppress
from ssl import PROTOCOL_TLS_SERVER, SSLContext

import pytest

from gpuqueue import Client, Unreachable


def test_a_terminal_that_lacks_a_character_gets_a_stand_in(lab):
    latin_1 = {"env": {"PYTHONIOENCODING": "latin-1"}, "encoding": "latin-1"}
    assert "..." in lab.run("submit", "--help", **latin_1).stdout
    job = lab.client.submit(["echo", "größe 大"])
    assert "echo 'gr" in lab.run("show", job.id, **latin_1).stdout


@pytest.mark.parametrize(
    "text, said",
    [
        ('[default]\ntime-limit = "3d"\n', "Did you mean [defaults]?"),
        ('[Worker]\nkeep = "3d"\n', "Did you mean [worker]?"),
        ('time-limit = "3d"\n', "go under [defaults]"),
    ],
)
def test_doctor_names_a_setting_that_nothing_reads(lab, text, said):
    lab.config.write_text(text)
    (finding,) = [check for check in lab.json("doctor", code=1)["checks"] if check["name"] == "config"]
    assert finding["level"] == "problem" and said in finding["text"]


def make_certificate(folder, name="localhost"):
    """Return the paths of a certificate that signs itself, and of its key."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl on PATH")
    cert, key = folder / "cert.pem", folder / "key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    names = ["-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}"]
    subprocess.run([*request.split(), *names, "-keyout", key, "-out", cert], check=True, capture_output=True)
    return cert, key


@pytest.mark.parametrize(
    "url, said",
    [
        ("rediss://127.0.0.1:{port}?ssl_ca_certs={cert}", "certificate for another name"),
        ("rediss://127.0.0.1:{port}", "does not trust"),
        ("rediss://127.0.0.1:{port}?ssl_ca_certs={cert}.gone", "is not there"),
        ("rediss://127.0.0.1:{port}?ssl_ca_certs={key}", "holds no certificate"),
        ("redis://127.0.0.1:{port}", "its URL starts with rediss://"),
    ],
)
def test_a_fault_of_tls_is_named_with_its_own_cure(tmp_path, url, said):
    cert, key = make_certificate(tmp_path)
    context = SSLContext(PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)

    def shake_hands():
        with suppress(OSError):
            context.wrap_socket(listener.accept()[0], server_side=True).close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=shake_hands, daemon=True).start()
        with pytest.raises(Unreachable) as caught:
            Client(url.format(port=listener.getsockname()[1], cert=cert, key=key)).check()
    assert said in str(caught.value) and "_ssl.c" not in str(caught.value) and "Start it" not in str(caught.value)
