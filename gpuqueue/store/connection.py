"""One Redis: commands and scripts in, plain replies or our own errors out."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from gpuqueue.errors import GpuqueueError, InputError, Unreachable

FORMAT = 1
CONNECT_S = 3
REPLY_S = 3.5
BULK_REPLY_S = 120  # for a step that may touch 100,000 jobs
CHUNK = 1000
LUA = Path(__file__).parent / "lua"
URL_FORMS = "Write it as redis://:PASSWORD@HOST:6379/0, rediss://… or unix:///PATH."
# Replies of a Redis that is there but cannot serve for now.
NOT_NOW = ("BUSY", "LOADING", "MISCONF", "READONLY", "OOM ", "maxmemory", "read only replica")

T = TypeVar("T")


class Refused(Unreachable):
    """Redis does not take the password, so waiting will not help."""


class NewerFormat(GpuqueueError):
    def __init__(self) -> None:
        super().__init__(
            f"this Redis holds data of a newer gpuqueue (this one reads format {FORMAT}); it was left untouched.\n"
            "Upgrade gpuqueue on this machine."
        )


def chunks(items: Sequence[T], size: int = CHUNK) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def pairs(flat: Sequence[str]) -> dict[str, str]:
    return dict(zip(flat[::2], flat[1::2], strict=True))


def to_bytes(reply: str) -> bytes:
    return reply.encode(errors="surrogateescape")


@cache
def _script(name: str) -> tuple[str, str]:
    body = (LUA / f"{name}.lua").read_text()
    source = f"{(LUA / 'lib.lua').read_text()}\nreturn conclude((function()\n{body}\nend)())"
    return source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()


class Store:
    """Safe to share between threads. Nothing is sent twice unasked: a lost reply raises `Unreachable`."""

    def __init__(self, url: str | None) -> None:
        """With no URL, this user's private Redis, which is started when needed."""
        self.private = url is None
        if url is None:
            from gpuqueue.server import private_url

            url = private_url()
        try:
            parts = urlsplit(url)
            self.address = parts.path if parts.scheme == "unix" else f"{parts.hostname}:{parts.port or 6379}"
            self._quick, self._patient = (self._open(url, seconds) for seconds in (REPLY_S, BULK_REPLY_S))
            self._quick.connection_pool.connection_class(**self._quick.connection_pool.connection_kwargs)
            if parts.scheme != "unix" and (not parts.hostname or "@" in parts.path + parts.query + parts.fragment):
                raise ValueError
        except (ValueError, TypeError, redis.RedisError):
            # The cause's own text may quote the password.
            raise InputError(f"the Redis URL is not valid.\n{URL_FORMS}") from None
        self._checked = False

    @staticmethod
    def _open(url: str, reply_s: float) -> redis.Redis:
        client: redis.Redis = redis.Redis.from_url(
            url,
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
            raise NewerFormat
        self._checked = True

    def _explain(self, error: redis.RedisError) -> GpuqueueError:
        text = str(error).rstrip(".")
        if isinstance(error, redis.AuthenticationError) or any(word in text for word in ("AUTH", "WRONGPASS")):
            return Refused(
                f"Redis at {self.address} refuses the password.\n"
                "Get the URL from whoever runs `gpuqueue server`, and give it to `gpuqueue connect`."
            )
        if "NEWERFORMAT" in text:
            return NewerFormat()
        if isinstance(error, redis.ResponseError) and not any(word in text for word in NOT_NOW):
            return GpuqueueError(f"Redis at {self.address} answered: {text}.\nRun `gpuqueue doctor`.")
        cause = "no answer" if isinstance(error, redis.TimeoutError) else text.rpartition(". ")[2].lower()
        return Unreachable(
            f"cannot reach Redis at {self.address} ({cause}).\n"
            "Start it there with `gpuqueue server`, or set GPUQUEUE_URL."
        )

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
        """Run lua/NAME.lua. It sees the arguments that are not None in `a`, and `raw` as ARGV[2]."""
        given = {key: value for key, value in arguments.items() if value is not None} | {"format": FORMAT}
        document = json.dumps(given, ensure_ascii=False)
        source, sha = _script(name)
        with self.session(bulk) as client:
            try:
                return client.execute_command("EVALSHA", sha, 0, document, raw)
            except redis.exceptions.NoScriptError:
                return client.execute_command("EVAL", source, 0, document, raw)
