"""Installs the server, a worker or the dashboard as a systemd service: the system's for root, else the user's own."""

import grp
import os
import pwd
import re
import secrets
import shutil
import subprocess
import sys
import sysconfig
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpuqueue import config
from gpuqueue.client import joining
from gpuqueue.errors import GpuqueueError, InputError, Unreachable
from gpuqueue.security.lab_url import LabUrl

SHIPPED = Path(__file__).parent
ACCOUNT = "gpuqueue"  # it runs the system's server and dashboard, and its group may read the lab's URL
SERVER_CONFIG = Path("/var/lib/gpuqueue-server/.config/gpuqueue/config.toml")  # where the system's server saves it
HIDDEN_FROM_SERVICES = ("/home", "/root", "/tmp", "/var/tmp")  # by the units' ProtectHome and PrivateTmp
SETTLE_S = 2  # a service that cannot start has ended by then
SERVER_TIMEOUT_S = 360  # it may have to fetch Valkey, and to load its data
POLL_S = 0.2


class Installer:
    """Writes one machine's files, and starts its services. Doing it again is safe, and is how they are upgraded."""

    def __init__(self) -> None:
        self.is_system = os.geteuid() == 0
        self.written: list[Path] = []
        self.notes: list[str] = []
        self.url_file = config.SYSTEM_CONFIG if self.is_system else config.config_file()
        self.token_file = self.url_file.with_name("dashboard.env")
        self._units = Path("/etc/systemd/system") if self.is_system else Path.home() / ".config/systemd/user"
        self._scope = () if self.is_system else ("--user",)

    def check_place(self) -> None:
        """Raise unless the system's services and users can run this installation."""
        prefix = Path(sys.prefix).resolve()
        if self.is_system and any(prefix.is_relative_to(folder) for folder in HIDDEN_FROM_SERVICES):
            raise GpuqueueError(
                f"this gpuqueue is in {prefix}, where the system's services may not look.\n"
                "Install it in /opt/gpuqueue, as docs/deploy.md says, and run that one."
            )

    def check_systemd(self) -> None:
        try:
            self._systemctl("daemon-reload")
        except GpuqueueError as error:
            raise GpuqueueError(
                f"{str(error).splitlines()[0]}\nWithout systemd, run the command itself under tmux or nohup."
            ) from None

    def answering_url(self) -> LabUrl | None:
        """Return the URL that this machine has saved, if its Redis answers."""
        return _answering_url(self.url_file)

    def prepare(self) -> None:
        """Put the command where the units and the users look for it, and make the system's account."""
        link = Path("/usr/local/bin/gpuqueue") if self.is_system else Path.home() / ".local/bin/gpuqueue"
        program = Path(sysconfig.get_path("scripts"), "gpuqueue")
        if program.exists() and link.resolve() != program.resolve():
            if link.exists() and not link.is_symlink():
                raise GpuqueueError(f"{link} is another installation of gpuqueue.\nRemove it, or run that one.")
            _make_folder(link.parent)
            link.unlink(missing_ok=True)
            link.symlink_to(program)
            self.written.append(link)
        if self.is_system:
            try:
                pwd.getpwnam(ACCOUNT)
            except KeyError:
                _run("useradd", "--system", "--user-group", "--shell", "/usr/sbin/nologin", ACCOUNT)

    def save_url(self, url: LabUrl) -> None:
        """Save the lab's URL. The system's file is for all members, so it never gets anyone's key."""
        if self.is_system:
            _make_folder(self.url_file.parent)
            config.save({"url": str(url.without_key())}, self.url_file)
            os.chown(self.url_file, 0, grp.getgrnam(ACCOUNT).gr_gid)
            self.url_file.chmod(0o640)
        else:
            self.notes += joining.join(url).notes
        self.written.append(self.url_file)

    def start(self, role: str, options: Sequence[str]) -> None:
        """Install the role's unit, and start or restart it. Without `options`, it keeps those that it had."""
        unit = f"gpuqueue-{role}.service"
        text = (SHIPPED / ("system" if self.is_system else "user") / unit).read_text()
        self._write(self._units / unit, text)
        if options:
            command = next(line for line in text.splitlines() if line.startswith("ExecStart="))
            words = " ".join(map(_quoted, options))
            self._write(self._units / f"{unit}.d/options.conf", f"[Service]\nExecStart=\n{command} {words}\n")
        if not self.is_system:
            # In a shared home, an enabled unit would start on every machine where its user logs in.
            host = os.uname().nodename
            self._write(self._units / f"{unit}.d/host-{host}.conf", f"[Unit]\nConditionHost=|{host}\n")
            self._try("the service ends when you log out", "loginctl", "enable-linger")
        if role == "worker" and self.is_system:
            self._prepare_gpu_server()
        if role == "dashboard" and not self.token_file.exists():
            config.write_private(self.token_file, f"GPUQUEUE_DASHBOARD_TOKEN={secrets.token_hex(24)}\n".encode())
            self.written.append(self.token_file)
        for words_of_step in (("daemon-reload",), ("enable", unit), ("restart", unit)):
            self._systemctl(*words_of_step)
        time.sleep(SETTLE_S)
        self._check_running(unit)

    def await_server(self) -> None:
        """Wait until the server that has just been started answers, and give its URL to this machine."""
        deadline = time.monotonic() + SERVER_TIMEOUT_S
        while not (url := _answering_url(SERVER_CONFIG if self.is_system else self.url_file)):
            self._check_running("gpuqueue-server.service")
            if time.monotonic() > deadline:
                raise GpuqueueError(f"the server does not answer.\nSee `{self._journal('gpuqueue-server')}`.")
            time.sleep(POLL_S)
        if self.is_system:
            self.save_url(url)

    def _prepare_gpu_server(self) -> None:
        self._write(Path("/etc/tmpfiles.d/gpuqueue.conf"), (SHIPPED / "tmpfiles.conf").read_text())
        _run("systemd-tmpfiles", "--create", "gpuqueue.conf")
        self._write(Path("/etc/systemd/logind.conf.d/gpuqueue.conf"), (SHIPPED / "logind.conf").read_text())
        # HUP makes it read its settings again. A restart would end a desktop's session.
        reload = ("systemctl", "kill", "--signal=HUP", "systemd-logind")
        self._try("a logout may delete jobs' shared memory until the next boot", *reload)

    def _check_running(self, unit: str) -> None:
        try:
            self._systemctl("is-active", "--quiet", unit)
        except GpuqueueError:
            raise GpuqueueError(f"{unit} is installed, but does not run.\nSee `{self._journal(unit)}`.") from None

    def _journal(self, unit: str) -> str:
        return " ".join(["journalctl", *self._scope, "-eu", unit])

    def _systemctl(self, *words: str) -> None:
        _run("systemctl", *self._scope, *words)

    def _try(self, otherwise: str, *words: str) -> None:
        try:
            _run(*words)
        except GpuqueueError as error:
            self.notes.append(f"{otherwise}, since {str(error).splitlines()[0]}")

    def _write(self, path: Path, text: str) -> None:
        _make_folder(path.parent)
        path.write_text(text)
        path.chmod(0o644)
        self.written.append(path)


def _answering_url(path: Path) -> LabUrl | None:
    with suppress(InputError, Unreachable):
        return joining.reach(str(config.read_toml(path).get("url", "")))
    return None


def _make_folder(path: Path) -> None:
    """Make a folder that all may enter, whatever the umask is."""
    if not path.exists():
        _make_folder(path.parent)
        path.mkdir()
        path.chmod(0o755)


def _quoted(word: str) -> str:
    """Return a word as a unit's command line takes it, with no specifier or variable in it."""
    if re.fullmatch(r"[\w./:,=-]+", word, re.ASCII):
        return word
    escaped = "".join(
        f"\\x{byte:02x}" if byte in b'"\\' or not 32 <= byte < 127 else chr(byte) for byte in os.fsencode(word)
    )
    return '"' + escaped.replace("%", "%%").replace("$", "$$") + '"'


def _run(program: str, *words: str) -> None:
    command = " ".join([program, *words])
    if not (path := shutil.which(program) or shutil.which(program, path="/usr/sbin:/sbin")):
        raise GpuqueueError(f"`{command}` failed: there is no {program}.\nInstall it, and try again.")
    done = subprocess.run([path, *words], stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        cause = " ".join(done.stderr.split()).rstrip(".") or f"status {done.returncode}"
        raise GpuqueueError(f"`{command}` failed: {cause}.\nFix that, and try again.")
