"""Runs the lab's Redis: on the network, with TLS and passwords, in the foreground."""

import ctypes
import re
import signal
import socket
import ssl
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

from gpuqueue.errors import GpuqueueError
from gpuqueue.security.lab_url import MEMBER_ACCOUNT, LabUrl, bracketed
from gpuqueue.server import POLL_S, configuration, folder_lock, last_words
from gpuqueue.server.accounts import Passwords, is_admin_password_shared
from gpuqueue.server.certificate import Certificate
from gpuqueue.server.listening import listen, own_addresses, own_name
from gpuqueue.server.program import data_problem, find_redis

LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}  # for each way to say "every address"
MAX_ADDRESSES_IN_URL = 3
HANDSHAKE_TIMEOUT_S = 5
LOCK_TIMEOUT_S = 1  # a server that was just told to stop may still be writing
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
PR_SET_PDEATHSIG = 1
READY = "Ready to accept connections"
WARNING = " # "
LACKS_TLS = r">>> 'tls-port|Failed finding (TLS support|connection listener)"  # before Redis 7.2, and since


@dataclass(frozen=True)
class Started:
    """A server that has begun to accept connections."""

    url: LabUrl  # the line for the lab's members
    local_url: LabUrl  # the same account, by a way that needs no name server
    has_new_passwords: bool  # the URL that the lab had so far no longer works


@dataclass(frozen=True)
class LabServer:
    folder: Path
    bind: str
    port: int
    tls: bool = True
    given_certificate: Certificate | None = None

    def run(self, on_ready: Callable[[Started], None], on_warning: Callable[[str], None]) -> None:
        """Serve until TERM, INT or HUP."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        program = find_redis(self.folder)
        deadline = time.monotonic() + LOCK_TIMEOUT_S
        while time.monotonic() < deadline:
            with folder_lock(self.folder) as lock:
                if lock is not None:
                    self._run_locked(program, lock, on_ready, on_warning)
                    return
            time.sleep(POLL_S)
        raise GpuqueueError(f"a server already runs on {self.folder}.\nUse that one, stop it, or give another --dir.")

    def _run_locked(
        self, program: str, lock: int, on_ready: Callable[[Started], None], on_warning: Callable[[str], None]
    ) -> None:
        with listen(self.bind, self.port) as trial:
            address = trial.getsockname()[0]
        certificate = (self.given_certificate or Certificate.own(self.folder)) if self.tls else None
        if was_shared := is_admin_password_shared(self.folder):
            (self.folder / "upgraded").touch(0o600)
        passwords = Passwords.of(self.folder, new_admin=was_shared)

        def announce() -> None:
            account = f"{MEMBER_ACCOUNT}:{quote(passwords.member, safe='')}"
            here = bracketed(LOOPBACK_OF.get(address, address))
            plain = f"{'rediss' if certificate else 'redis'}://{account}@{here}:{self.port}/0"
            pin = certificate.fingerprint if certificate else ""
            local = LabUrl(plain, pin, upgraded=(self.folder / "upgraded").exists())
            on_ready(Started(self._for_members(local), local, was_shared))

        settings = {"bind": address, **self._ports(certificate), **passwords.settings()}
        _serve(program, self.folder, configuration(self.folder, settings), lock, announce, on_warning)

    def _ports(self, certificate: Certificate | None) -> dict[str, object]:
        if not certificate:
            return {"port": self.port}
        files = {"tls-cert-file": certificate.path, "tls-key-file": certificate.key_path}
        return {"port": 0, "tls-port": self.port, "tls-auth-clients": "no", **files}

    def _for_members(self, local: LabUrl) -> LabUrl:
        """Return the URL with a host that also works on other machines, which may share this user's home."""
        is_everywhere = self.bind in LOOPBACK_OF
        host = own_name() if is_everywhere else self.bind
        if self.given_certificate:
            # A certificate from an authority is renewed every few months, and each time a pin would lock the lab out.
            for name in (host, *self.given_certificate.hosts[:1]):
                if _is_trusted(local.host or "", self.port, name):
                    return replace(local, pin="").at(name)
        # Without a pin, trying an address would give the password to whoever has it.
        others = [address for address in own_addresses() if address != host] if is_everywhere and local.pin else []
        return replace(local, hosts=tuple(others[:MAX_ADDRESSES_IN_URL])).at(host)


def _is_trusted(address: str, port: int, name: str) -> bool:
    """Return whether this machine's certificate authorities vouch for the server at that address, under that name."""
    try:
        with socket.create_connection((address, port), HANDSHAKE_TIMEOUT_S) as line:
            ssl.create_default_context().wrap_socket(line, server_hostname=name).close()
    except OSError:
        return False
    return True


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
        ready = stopped = lacks_tls = False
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
                lacks_tls |= bool(re.search(LACKS_TLS, line))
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
        if lacks_tls:
            raise GpuqueueError(
                f"{program} was built without TLS.\n"
                "Install the system's redis-server, or take this one off PATH so that gpuqueue fetches its own."
            )
        if not ready and (problem := data_problem(folder)):
            raise GpuqueueError(f"Redis did not start: {problem}")
        why = f"signal {-redis.returncode}" if redis.returncode < 0 else last_words(last_warning or line)
        raise GpuqueueError(f"Redis {'ended' if ready else 'did not start'}: {why}.\nIts data is kept; start it again.")
