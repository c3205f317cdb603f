"""The connection to Redis. It runs commands and Lua scripts, and turns failures into gpuqueue's own errors."""

import json
import os
import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import redis
from redis.backoff import NoBackoff
from redis.commands.core import Script
from redis.retry import Retry

from gpuqueue.config import PRIVATE
from gpuqueue.errors import GpuqueueError, InputError, NewerFormat, Refused, Unreachable
from gpuqueue.security.lab_url import NOT_VALID, LabUrl
from gpuqueue.store import tls

FORMAT = 1
NEWER_FORMAT = (
    f"this Redis holds data of a newer gpuqueue (this one reads format {FORMAT}); it was left untouched.\n"
    "Upgrade gpuqueue on this machine."
)
CONNECT_S = 3
REPLY_S = 3.5
BULK_REPLY_S = 120  # time for work on many jobs, which may also wait behind an older version's long scripts
STEP_CALLS = 40_000  # a script leaves what it has not done after this many Redis commands to a later call
BACKLOG_LEASE_S, BACKLOG_POLL_S = 2, 0.05
CHUNK = 1000
LUA = Path(__file__).parent / "lua"
LUA_LIBRARY = ("basics", "ranks", "states", "gates", "rules", "steer", "conclude")  # each uses those before it
# Replies of a Redis that is there but cannot serve for now.
NOT_NOW = ("BUSY", "LOADING", "MISCONF", "READONLY", "read only replica")
CHANNEL_WORDS = ("channel", "publish", "subscribe")  # in a refusal for want of a right

T = TypeVar("T")


class Full(Unreachable):
    """Redis has reached its memory limit, and takes no new jobs."""

    def __init__(self, address: str) -> None:
        super().__init__(
            f"Redis at {address} is full: it has reached its memory limit.\n"
            "Delete ended jobs with `gpuqueue clean --older-than 0s`, or raise its `maxmemory`."
        )


class NoChannels(GpuqueueError):
    """The Redis user may not publish or subscribe."""

    def __init__(self, address: str) -> None:
        super().__init__(
            f"this user of Redis at {address} has no right to gpuqueue's channels, which carry logs and wake workers.\n"
            "Grant it with `ACL SETUSER NAME &gq:* +@pubsub`."
        )


def chunks(items: Sequence[T], size: int = CHUNK) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def pairs(flat: Sequence[str]) -> dict[str, str]:
    return dict(zip(flat[::2], flat[1::2], strict=True))


def to_bytes(reply: str) -> bytes:
    return reply.encode(errors="surrogateescape")


@cache
def _source(name: str) -> str:
    library = "\n".join((LUA / "lib" / f"{part}.lua").read_text() for part in LUA_LIBRARY)
    return f"{library}\nreturn conclude((function()\n{(LUA / f'{name}.lua').read_text()}\nend)())"


class Store:
    """One Redis. It is safe to share between threads. Nothing is sent twice unasked: a lost reply raises `Unreachable`.

    A change that reaches more jobs than one script has time for leaves a backlog in Redis, and the store works that
    off in further calls (docs/storage.md).
    """

    def __init__(self, url: str | None) -> None:
        """Use the Redis at this URL or, with PRIVATE or none, this user's private one, which is started when needed."""
        self.private = url is None or url == PRIVATE
        self.private_by_default = url is None  # its user may have meant a lab's
        if url is None or url == PRIVATE:
            from gpuqueue.server import private_url

            url = private_url()
        self.url = LabUrl.parse(url)
        self.host, self.address = self.url.host, self.url.address
        try:
            self._quick, self._patient = (self._open(self.url, seconds) for seconds in (REPLY_S, BULK_REPLY_S))
            self._quick.connection_pool.connection_class(**self._quick.connection_pool.connection_kwargs)
        except (ValueError, TypeError, redis.RedisError):
            raise InputError(NOT_VALID) from None  # the cause's own text may quote the password
        self._checked = self._has_answered = False
        self._scripts: dict[str, Script] = {}
        self._name = os.urandom(8).hex()
        self._closed = False
        self._catching_up = threading.Lock()  # held while a background thread works off the backlog

    @staticmethod
    def _open(url: LabUrl, reply_s: float) -> redis.Redis:
        pinning: dict[str, Any] = {"connection_class": tls.PinnedConnection, "pin": url.pin} if url.pin else {}
        client: redis.Redis = redis.Redis.from_url(
            url.redis,
            **pinning,
            protocol=2,
            decode_responses=True,
            encoding_errors="surrogateescape",
            socket_connect_timeout=CONNECT_S,
            socket_timeout=reply_s,
            retry=Retry(NoBackoff(), 0),
        )
        client.response_callbacks.clear()
        return client

    def close(self) -> None:
        self._closed = True
        with self._catching_up:
            self._quick.close()
            self._patient.close()

    @contextmanager
    def session(self, bulk: bool = False) -> Iterator[Any]:
        try:
            if not self._checked:
                self._check()
            yield self._patient if bulk else self._quick
        except redis.RedisError as error:
            self._checked = False
            raise self._explain(error) from None

    def _check(self) -> None:
        if self.private:
            from gpuqueue.server import ensure_private

            ensure_private()
        found: Any = self._quick.get("gq:format")
        if found and not (found.isdigit() and int(found) <= FORMAT):
            raise NewerFormat(NEWER_FORMAT)
        self._checked = self._has_answered = True

    def _explain(self, error: redis.RedisError) -> GpuqueueError:
        text = str(error).rstrip(".")
        if isinstance(error, redis.AuthenticationError) or any(word in text for word in ("AUTH", "WRONGPASS")):
            return Refused(
                f"Redis at {self.address} refuses the password.\n"
                "Get the lab's line from `gpuqueue invite` on the server's machine, and give it to `gpuqueue connect`."
            )
        is_tls_error = self.url.scheme == "rediss" and not isinstance(error, redis.ResponseError)
        if is_tls_error and (refusal := tls.explain(self.address, text)):
            return refusal
        if "NEWERFORMAT" in text:
            return NewerFormat(NEWER_FORMAT)
        if isinstance(error, redis.exceptions.OutOfMemoryError) or "'maxmemory'" in text:
            return Full(self.address)
        if isinstance(error, redis.exceptions.NoPermissionError) and any(word in text for word in CHANNEL_WORDS):
            return NoChannels(self.address)
        if isinstance(error, redis.ResponseError) and not any(word in text for word in NOT_NOW):
            return GpuqueueError(f"Redis at {self.address} answered: {text}.\nRun `gpuqueue doctor`.")
        cause = "no answer" if isinstance(error, redis.TimeoutError) else text.rpartition(". ")[2].lower()
        cause = re.sub(r"\[ssl[^]]*\] | ?\(?_ssl\.c:\d+[):] ?", "", cause)
        cure = "Start it there with `gpuqueue server`, or set GPUQUEUE_URL."
        if self.url.scheme == "rediss" and "handshake" in text:
            cure = "If it runs without TLS, write the URL with redis://, not rediss://."
        elif self.url.scheme == "redis" and not self._has_answered and re.search("reset|closed", text):
            cure = "If it speaks TLS, its URL starts with rediss://. Get it from `gpuqueue invite` there."
        return Unreachable(f"cannot reach Redis at {self.address} ({cause}).\n{cure}")

    def command(self, *words: object) -> Any:
        with self.session() as client:
            return client.execute_command(*words)

    def commands(self, lines: Sequence[Sequence[object]]) -> list[Any]:
        replies = []
        with self.session() as client:
            for chunk in chunks(lines):
                pipeline = client.pipeline(transaction=False)
                for words in chunk:
                    pipeline.execute_command(*words)
                replies += pipeline.execute()
        return replies

    def script(self, name: str, /, raw: bytes = b"", bulk: bool = False, **arguments: object) -> Any:
        """Run lua/NAME.lua. It sees the arguments that are not None in `a`, and `raw` as ARGV[2].

        A `bulk` call returns when the backlog that it left has been worked off. Any other leaves that to a thread, so
        that a worker goes on watching its jobs.
        """
        result, behind = self._call(name, raw, bulk, arguments)
        if behind and bulk:
            with suppress(GpuqueueError):  # the change itself has been made, and any worker finishes the rest
                self.catch_up()
        elif behind and self._catching_up.acquire(blocking=False):
            threading.Thread(target=self._catch_up_in_background, daemon=True).start()
        return result

    def _call(self, name: str, raw: bytes, bulk: bool, arguments: dict[str, object]) -> Any:
        given = {key: value for key, value in arguments.items() if value is not None}
        document = json.dumps(given | {"format": FORMAT, "budget": STEP_CALLS}, ensure_ascii=False)
        with self.session(bulk) as client:
            if name not in self._scripts:
                self._scripts[name] = client.register_script(_source(name))
            return self._scripts[name](args=(document, raw), client=client)

    def advance_backlog(self, bulk: bool = False) -> str:
        """Take one step through the backlog. Return "done", "more", or "taken" while another process works on it."""
        outcome: str = self._call("backlog", b"", bulk, {"holder": self._name, "lease_ms": BACKLOG_LEASE_S * 1000})[0]
        return outcome

    def catch_up(self) -> None:
        """Return when the backlog is empty."""
        while (outcome := self.advance_backlog(bulk=True)) != "done":
            if outcome == "taken":
                time.sleep(BACKLOG_POLL_S)

    def _catch_up_in_background(self) -> None:
        try:
            with suppress(GpuqueueError):  # the next heartbeat tries again
                while not self._closed and self.advance_backlog() == "more":
                    pass
        finally:
            self._catching_up.release()
