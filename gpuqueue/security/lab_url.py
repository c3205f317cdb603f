"""Reads and writes a lab's URL: a Redis URL, with what gpuqueue adds to it after a `#`.

    rediss://gq-lab:PASSWORD@head:6379/0#check=1a2b3c4d,hosts=10.0.0.1,pin=FINGERPRINT,key=KEY

Other Redis clients ignore that part. The checksum comes first in it, so that a line which is cut off keeps it.
"""

import hashlib
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from gpuqueue.errors import InputError

MEMBER_ACCOUNT = "gq-lab"  # the Redis user that `gpuqueue server` makes for the lab's members
NOT_VALID = (
    "the Redis URL is not valid: it may be cut off or mistyped.\n"
    "Paste the whole line from `gpuqueue invite`, or write redis://:PASSWORD@HOST:6379/0, rediss://… or unix:///PATH."
)
DAMAGED = "the lab's line is cut off or mistyped.\nCopy all of it again from `gpuqueue invite`."


def bracketed(host: str) -> str:
    """Return a host as it stands in a URL."""
    return f"[{host}]" if ":" in host else host


@dataclass(frozen=True, repr=False)
class LabUrl:
    redis: str  # the URL as any Redis client takes it
    pin: str = ""  # the SHA-256 fingerprint of the one certificate to accept, in hex
    hosts: tuple[str, ...] = ()  # the server's addresses, for a machine that cannot reach it by name
    key: str = ""  # one person's key, in the line for their own machines
    upgraded: bool = False  # the lab's server has data from a release that stored jobs unsealed

    @classmethod
    def parse(cls, text: str) -> "LabUrl":
        """Return the URL in the text. No error quotes the text, since it holds a password."""
        redis, has_fields, fragment = text.partition("#")
        fields = dict(field.partition("=")[::2] for field in fragment.split(","))
        hosts = tuple(filter(None, fields.get("hosts", "").split("+")))
        url = cls(redis, fields.get("pin", ""), hosts, fields.get("key", ""), "upgraded" in fields)
        try:
            parts = urlsplit(redis)
            has_host = parts.hostname and parts.port != 0 and "@" not in parts.path + parts.query
        except ValueError:
            raise InputError(NOT_VALID) from None
        if not (parts.scheme == "unix" or has_host) or "@" in fragment:
            raise InputError(NOT_VALID)
        if has_fields and fragment != url._fragment():
            raise InputError(DAMAGED)
        return url

    def __str__(self) -> str:
        return f"{self.redis}#{self._fragment()}" if self._is_own_server or self.pin or self.key else self.redis

    def _fragment(self) -> str:
        named = {"hosts": "+".join(self.hosts), "pin": self.pin, "upgraded": "1" * self.upgraded, "key": self.key}
        fields = [f"{name}={value}" for name, value in named.items() if value]
        parts = urlsplit(self.redis)
        # The host and the port are left out, so that people can change them for a tunnel.
        checked = (parts.scheme, parts.netloc.rpartition("@")[0], parts.path, parts.query, *fields)
        check = hashlib.sha256(ascii(checked).encode()).hexdigest()[:8]
        return ",".join([f"check={check}", *fields])

    @property
    def _is_own_server(self) -> bool:
        return urlsplit(self.redis).username == MEMBER_ACCOUNT

    @property
    def may_have_unsealed_jobs(self) -> bool:
        """Return whether honest unsealed jobs may be stored there. Unlike Redis, a saved URL is closed to members."""
        return self.upgraded or not self._is_own_server

    @property
    def scheme(self) -> str:
        return urlsplit(self.redis).scheme

    @property
    def host(self) -> str | None:
        return urlsplit(self.redis).hostname

    @property
    def address(self) -> str:
        """Return where Redis is, without its password."""
        parts = urlsplit(self.redis)
        return parts.path if parts.scheme == "unix" else f"{parts.hostname}:{parts.port or 6379}"

    def without_key(self) -> "LabUrl":
        return replace(self, key="")

    def at(self, host: str) -> "LabUrl":
        """Return the same URL with another host."""
        parts = urlsplit(self.redis)
        account = "".join(parts.netloc.rpartition("@")[:2])
        return replace(self, redis=parts._replace(netloc=f"{account}{bracketed(host)}:{parts.port or 6379}").geturl())
