"""Packs a job for storage: a public line of JSON, then a private line that the submitter's key seals.

The seal ties the private line to the public one, the user, the batch and the job's id, so no part can be swapped.
"""

import base64
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeVar

from gpuqueue.model import codec
from gpuqueue.model.jobs import Spec
from gpuqueue.security.seal import Key, SealError

SEALED = "sealed"
T = TypeVar("T")


@dataclass(frozen=True)
class Context:
    """What a batch's jobs share. It is stored once."""

    env: Mapping[str, str]
    umask: int = 0o022
    notify: str = ""
    sealed_late: bool = False  # it was stored unsealed, and sealed when its user got a key


@dataclass(frozen=True)
class Private:
    """The private part that one job adds to its batch's context."""

    prelude: str = ""
    env: Mapping[str, str | None] = field(default_factory=dict)
    snapshot_keys: tuple[str, ...] = ()  # one for each of its spec's snapshots


def _compressed(value: Context | Private) -> bytes:
    return zlib.compress(codec.dumps(value).encode(), 1)


@lru_cache(maxsize=1)  # the jobs of a sweep mostly have the same private part
def _compressed_private(prelude: str, env: tuple[tuple[str, str | None], ...], keys: tuple[str, ...]) -> bytes:
    return _compressed(Private(prelude, dict(env), keys)) if prelude or env or keys else b""


@dataclass(frozen=True)
class Envelopes:
    """Packs and opens the envelopes of one batch."""

    user: str
    token: str
    key: Key

    def pack_context(self, context: Context) -> str:
        return self._seal("context", _compressed(context))

    def pack_job(self, job_id: int, spec: Spec, private: Private) -> str:
        public = codec.dumps(spec)
        data = _compressed_private(private.prelude, tuple(private.env.items()), private.snapshot_keys)
        return public + "\n" + self._seal(f"{job_id} {public}", data)

    def open_context(self, text: str) -> Context:
        return self._open(Context, "context", text)

    def open_job(self, job_id: int, text: str) -> tuple[Spec, Private]:
        public, _, rest = text.partition("\n")
        private = self._open(Private, f"{job_id} {public}", rest)
        return codec.loads(Spec, public), private

    def _associated_data(self, label: str) -> bytes:
        """Return what the seal covers without hiding it."""
        return f"{self.user}\0{self.token}\0{label}".encode(errors="surrogateescape")

    def _seal(self, label: str, data: bytes) -> str:
        return f"{SEALED} {base64.b64encode(self.key.seal(data, self._associated_data(label))).decode()}"

    def _open(self, cls: type[T], label: str, text: str) -> T:
        form, _, encoded = text.partition(" ")
        try:
            data = self._unseal(form, base64.b64decode(encoded), label)
            return codec.loads(cls, zlib.decompress(data) if data else "{}")
        except (*codec.ERRORS, zlib.error):
            raise SealError("the job's record is damaged.\nSubmit it again.") from None

    def _unseal(self, form: str, data: bytes, label: str) -> bytes:
        if form != SEALED:
            raise SealError(
                f"the job is not sealed, so nothing shows that {self.user} submitted it.\n"
                "If an older gpuqueue of yours did, run `gpuqueue key --reseal`, and retry the job."
            )
        return self.key.open(data, self._associated_data(label))
