"""Runs the lab's Redis: on the network, behind a password, in the foreground."""

import ctypes
import os
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import quote

from gpuqueue import config
from gpuqueue.errors import GpuqueueError, InputError
from gpuqueue.server import POLL_S, configuration, folder_lock, last_words
from gpuqueue.server.listening import listen
from gpuqueue.server.program import data_problem, find_redis

EVERY_ADDRESS = ("0.0.0.0", "::")
LOCK_TIMEOUT_S = 1  # a server that was just told to stop may still be writing
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
PR_SET_PDEATHSIG = 1
READY = "Ready to accept connections"
WARNING = " # "


@dataclass(frozen=True)
class LabServer:
    folder: Path
    bind: str
    port: int
    tls_cert: Path | None = None
    tls_key: Path | None = None

    def run(self, on_ready: Callable[[str], None], on_warning: Callable[[str], None]) -> None:
        """Serve until TERM, INT or HUP. `on_ready` gets the URL, with its password."""
        listening = self._listening()
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        program = find_redis(self.folder)
        deadline = time.monotonic() + LOCK_TIMEOUT_S
        while time.monotonic() < deadline:
            with folder_lock(self.folder) as lock:
                if lock is not None:
                    with listen(self.bind, self.port) as trial:
                        address = trial.getsockname()[0]
                    password = self._password()
                    url = self._url(password)
                    text = configuration(self.folder, {"bind": address, "requirepass": password, **listening})
                    _serve(program, self.folder, text, lock, partial(on_ready, url), on_warning)
                    return
            time.sleep(POLL_S)
        raise GpuqueueError(f"a server already runs on {self.folder}.\nUse that one, stop it, or give another --dir.")

    def _listening(self) -> dict[str, object]:
        if not self.tls_cert and not self.tls_key:
            return {"port": self.port}
        if not self.tls_cert or not self.tls_key:
            raise InputError("TLS needs a certificate and its key.\nGive both --tls-cert and --tls-key.")
        import ssl

        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.tls_cert, self.tls_key, password="")
        except OSError:
            raise InputError(
                f"{self.tls_cert} and {self.tls_key} are not a certificate and its key.\n"
                "Give two PEM files; the key must have no passphrase."
            ) from None
        files = {"tls-cert-file": self.tls_cert, "tls-key-file": self.tls_key}
        return {"port": 0, "tls-port": self.port, "tls-auth-clients": "no", **files}

    def _password(self) -> str:
        path = self.folder / "password"
        if not path.exists():
            config.write_private(path, f"{secrets.token_hex(24)}\n".encode())
        if path.stat().st_mode & 0o077:
            raise InputError(f"{path} is open to other users.\nRun `chmod 600 {path}`.")
        if not (password := path.read_text(errors="replace").strip()):
            raise InputError(f"{path} is empty.\nRemove it, and a new password is made.")
        return password

    def _url(self, password: str) -> str:
        """Return the URL, with a host name that also works on other machines, which may share this user's home."""
        host = _own_name() if self.bind in EVERY_ADDRESS else self.bind
        scheme, query = "redis", ""
        if self.tls_cert:
            names, self_signed = _read_certificate(self.tls_cert)
            scheme, host = "rediss", host if host in names or not names else names[0]
            query = f"?ssl_ca_certs={quote(os.fsencode(self.tls_cert))}" if self_signed else ""
        return f"{scheme}://:{quote(password, safe='')}@{f'[{host}]' if ':' in host else host}:{self.port}/0{query}"


def _own_name() -> str:
    try:
        socket.getaddrinfo(socket.gethostname(), None)
    except OSError:
        return "localhost"
    return socket.gethostname()


def _read_certificate(path: Path) -> tuple[list[str], bool]:
    """Return the hosts that the certificate is good for, and whether it signs itself."""
    from cryptography import x509

    certificate = x509.load_pem_x509_certificates(path.read_bytes())[0]
    names = [
        str(name.value)
        for extension in certificate.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value
        if isinstance(name, x509.DNSName | x509.IPAddress)
    ]
    return [name for name in names if "*" not in name], certificate.issuer == certificate.subject


def _serve(
    program: str, folder: Path, text: bytes, lock: int, on_ready: Callable[[], None], on_warning: Callable[[str], None]
) -> None:
    prctl = ctypes.CDLL(None).prctl
    with subprocess.Popen(
        [program, "-"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=[lock],
        umask=0o077,
        start_new_session=True,  # or Ctrl-C would reach it twice, which it takes as an order not to finish writing
        preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGTERM),  # it ends even if this process is killed
    ) as redis:
        assert redis.stdin and redis.stdout
        ready = stopped = False
        last_warning = line = ""

        def stop(*_: object) -> None:
            nonlocal stopped
            stopped = True
            redis.terminate()

        handlers = {
            number: signal.signal(number, stop)
            for number in STOP_SIGNALS
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN  # as under nohup
        }
        try:
            redis.stdin.write(text)
            redis.stdin.close()
            for raw in redis.stdout:
                line = raw.decode(errors="replace")
                if not ready and READY in line:
                    ready, last_warning = True, ""
                    on_ready()
                elif WARNING in line:
                    last_warning = line
                    if ready and not stopped:
                        on_warning(last_words(line))
            redis.wait()
        finally:
            redis.terminate()
            for number, handler in handlers.items():
                signal.signal(number, handler)
    if redis.returncode and not stopped:
        if not ready and (problem := data_problem(folder)):
            raise GpuqueueError(f"Redis did not start: {problem}")
        why = f"signal {-redis.returncode}" if redis.returncode < 0 else last_words(last_warning or line)
        raise GpuqueueError(f"Redis {'ended' if ready else 'did not start'}: {why}.\nIts data is kept; start it again.")
