"""The connection to Redis. It runs commands and Lua scripts, and turns failures into gpuqueue's own errors."""

import os
import re
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import StrEnum
from typing import Any, TypeVar

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from gpuqueue.config import PRIVATE
from gpuqueue.errors import Full, GpuqueueError, InputError, NewerFormat, Refused, Unreachable
from gpuqueue.security.lab_url import NOT_VALID, LabUrl
from gpuqueue.store import scripts, tls
from gpuqueue.store.scripts import FORMAT, Result

NEWER_FORMAT = (
    f"this Redis holds data of a newer gpuqueue (this one reads format {FORMAT}); it was left untouched.\n"
    "Upgrade gpuqueue on this machine."
)
CONNECT_S = 3
REPLY_S = 3.5
BULK_REPLY_S = 120  # time for work on many jobs
BACKLOG_LEASE_S, BACKLOG_POLL_S = 2, 0.05
CHUNK = 1000
# With these the kernel ends a connection on which nothing has got through for 20 s, however slow it is otherwise.
STALL_OPTIONS = {socket.TCP_KEEPIDLE: 10, socket.TCP_KEEPINTVL: 5, socket.TCP_USER_TIMEOUT: 20_000}
# Replies of a Redis that is there but cannot serve for now.
NOT_NOW = ("BUSY", "LOADING", "MISCONF", "READONLY", "read only replica")
CHANNEL_WORDS = ("channel", "publish", "subscribe")  # in a refusal for want of a right

T = TypeVar("T")


class NoChannels(GpuqueueError):
    """The Redis user may not publish or subscribe."""

    def __init__(self, address: str) -> None:
        super().__init__(
            f"this user of Redis at {address} has no right to gpuqueue's channels, which carry logs and wake workers.\n"
            "Grant it with `ACL SETUSER NAME &gq:* +@pubsub`."
        )


class Backlog(StrEnum):
    """What is left of the backlog after a step through it."""

    DONE = "done"
    MORE = "more"
    TAKEN = "taken"  # another process is working on it


def chunks(items: Sequence[T], size: int = CHUNK) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def pairs(flat: Sequence[str]) -> dict[str, str]:
    return dict(zip(flat[::2], flat[1::2], strict=True))


def to_bytes(reply: str) -> bytes:
    return reply.encode(errors="surrogateescape")


class Store:
    """One Redis. It is safe to share between threads. Nothing is sent twice unasked: a lost reply raises `Unreachable`.

    A change that reaches more jobs than one script has time for leaves a backlog in Redis, and the store works that
    off in further calls (docs/internals/storage.md).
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
        self.replaces_older_workers = False  # whether it migrates older data although workers still use that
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

    def streaming_connection(self) -> Any:
        """Return a connection of redis-py's for the caller alone. It gives bytes, and has no timeout."""
        pool = self._quick.connection_pool
        options = pool.connection_kwargs | {"decode_responses": False, "socket_timeout": None}
        if self.url.scheme != "unix":
            options |= {"socket_keepalive": True, "socket_keepalive_options": STALL_OPTIONS}
        return pool.connection_class(**options)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn redis-py's errors into gpuqueue's own."""
        try:
            yield
        except redis.RedisError as error:
            raise self._explain(error) from None

    def _check(self) -> None:
        if self.private:
            from gpuqueue.server import ensure_private

            ensure_private()
        stored: Any = self._quick.mget("gq:format", "gq:migration")
        stored_format, migration = stored
        if stored_format and not (stored_format.isdigit() and int(stored_format) <= FORMAT):
            raise NewerFormat(NEWER_FORMAT)
        if stored_format != str(FORMAT) or migration:
            from gpuqueue.store import migrate

            migrate.upgrade(self._patient, self.replaces_older_workers)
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

    def ping(self) -> None:
        """Raise unless Redis answers. It looks at no data, so it works in a lab that is yet to be upgraded."""
        with self.explaining():
            self._quick.ping()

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

    def read_hash(self, key: str) -> dict[str, str]:
        return pairs(self.command("HGETALL", key))

    def script(self, name: str, reply_type: type[T], /, raw: bytes = b"", bulk: bool = False, **arguments: object) -> T:
        """Run lua/NAME.lua, as `scripts.run` describes, and return its reply.

        A `bulk` call returns when the backlog that it left has been worked off. Any other leaves that to a thread, so
        that a worker goes on watching its jobs.
        """
        reply, has_backlog = self._run_script(name, reply_type, arguments, raw, bulk)
        if has_backlog and bulk:
            with suppress(GpuqueueError):  # the change itself has been made, and any worker finishes the rest
                self.catch_up()
        elif has_backlog and self._catching_up.acquire(blocking=False):
            threading.Thread(target=self._catch_up_in_background, daemon=True).start()
        return reply

    def _run_script(
        self, name: str, reply_type: type[T], arguments: dict[str, object], raw: bytes, bulk: bool
    ) -> Result[T]:
        with self.session(bulk) as client:
            try:
                return scripts.run(client, name, reply_type, arguments, raw)
            except redis.ResponseError as error:
                if "OLDERFORMAT" not in str(error):
                    raise
            self._check()  # an old backup has been restored since we last looked, and the script has done nothing
            return scripts.run(client, name, reply_type, arguments, raw)

    def advance_backlog(self, bulk: bool = False) -> Backlog:
        """Take one step through the backlog."""
        arguments = {"holder": self._name, "lease_ms": BACKLOG_LEASE_S * 1000}
        return self._run_script("backlog", Backlog, arguments, b"", bulk).reply

    def catch_up(self) -> None:
        """Return when the backlog is empty."""
        while (left := self.advance_backlog(bulk=True)) is not Backlog.DONE:
            if left is Backlog.TAKEN:
                time.sleep(BACKLOG_POLL_S)

    def _catch_up_in_background(self) -> None:
        try:
            with suppress(GpuqueueError):  # the next heartbeat tries again
                while not self._closed and self.advance_backlog() is Backlog.MORE:
                    pass
        finally:
            self._catching_up.release()
