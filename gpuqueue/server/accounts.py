"""The two accounts of the lab's Redis: the administrator's, which may do anything, and the one in the lab's URL."""

import secrets
from pathlib import Path
from typing import NamedTuple

from gpuqueue import config
from gpuqueue.errors import InputError
from gpuqueue.security.lab_url import MEMBER_ACCOUNT

# Redis's "dangerous" commands include FLUSHALL, CONFIG, REPLICAOF, SYNC, MONITOR and SHUTDOWN. CONFIG GET would give
# the administrator's password away. BGREWRITEAOF lets a member clear their unsealed jobs out of Redis's files.
MEMBER_RIGHTS = """
    ~* &* +@read +@write +@pubsub +@connection +@transaction +eval +evalsha +script|load
    -@admin -@dangerous +info +time +bgrewriteaof
""".split()  # noqa: SIM905
HAS_TWO_ACCOUNTS = "two-accounts"  # a file of its own, since people remove a password to have a new one made


class Passwords(NamedTuple):
    admin: str
    member: str

    @classmethod
    def of(cls, folder: Path, new_admin: bool) -> "Passwords":
        """Return the passwords in a data folder, and make those that it lacks, or with `new_admin` that one too."""
        admin, member = folder / "password", folder / "member-password"
        if new_admin or not admin.exists():
            _make(admin)
        if not member.exists():
            _make(member)
        (folder / HAS_TWO_ACCOUNTS).touch(0o600)
        return cls(_read(admin), _read(member))

    def settings(self) -> dict[str, object]:
        """Return the settings that give Redis both accounts."""
        return {"requirepass": self.admin, "user": (MEMBER_ACCOUNT, "on", f">{self.member}", *MEMBER_RIGHTS)}


def is_admin_password_shared(folder: Path) -> bool:
    """Return whether the folder is from a server with one account, whose password every member has in their URL."""
    has_served = (folder / "password").exists() and any(folder.glob("appendonly*"))
    return has_served and not (folder / HAS_TWO_ACCOUNTS).exists()


def _make(path: Path) -> None:
    config.write_private(path, f"{secrets.token_hex(24)}\n".encode())


def _read(path: Path) -> str:
    if path.stat().st_mode & 0o077:
        raise InputError(f"{path} is open to other users.\nRun `chmod 600 {path}`.")
    if not (password := path.read_text(errors="replace").strip()):
        raise InputError(f"{path} is empty.\nRemove it, and a new password is made.")
    return password
