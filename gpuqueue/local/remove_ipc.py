"""Finds out whether systemd deletes a user's shared memory at logout, which kills their jobs' data loaders."""

import os
import re
from contextlib import suppress
from pathlib import Path

from gpuqueue.config import user_name

FOLDERS = ("usr/lib/systemd", "usr/local/lib/systemd", "run/systemd", "etc/systemd")  # a later one wins
SETTING = re.compile(r"^[ \t]*(#?)RemoveIPC[ \t]*=[ \t]*(\w+)", re.MULTILINE)
OFF = ("no", "n", "false", "f", "off", "0")


def warning(root: Path = Path("/")) -> str | None:
    """Return what can go wrong on this machine and the cure, or None if this user's jobs are safe."""
    # Root's worker runs other people's jobs, so root's own lingering does not help.
    lingers = os.geteuid() != 0 and os.path.exists(root / "var/lib/systemd/linger" / user_name())
    if lingers or not _removes_ipc(root):
        return None
    return (
        "systemd deletes a user's shared memory at their last logout, which kills their jobs' data loaders. "
        "Set RemoveIPC=no in /etc/systemd/logind.conf, or have each user run `loginctl enable-linger`."
    )


def _removes_ipc(root: Path) -> bool:
    main = [path for folder in FOLDERS if os.path.exists(path := root / folder / "logind.conf")][-1:]
    drop_ins = {path.name: path for folder in FOLDERS for path in (root / folder).glob("logind.conf.d/*.conf")}
    # Distributions differ in the default, and each shows its own in a comment.
    default, chosen = "yes", None
    for path in [*main, *(drop_ins[name] for name in sorted(drop_ins))]:
        with suppress(OSError):
            for comment, value in SETTING.findall(path.read_text(errors="replace")):
                if not comment:
                    chosen = value
                elif path in main:
                    default = value
    if chosen is None and not os.path.isdir(root / "run/systemd/system"):
        return False  # systemd does not run here
    return (chosen or default).lower() not in OFF
