"""Each person's key, and the seal that it puts on their jobs (AES-256-GCM)."""

import hashlib
import os
import re
from functools import cached_property
from typing import TYPE_CHECKING

from gpuqueue.errors import GpuqueueError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

KEY_BYTES = 32
NONCE_BYTES = 12


class SealError(GpuqueueError):
    """A key cannot be used, or a seal does not match it."""


class Key:
    def __init__(self, text: bytes) -> None:
        """Make the key from the text of its file."""
        if not re.fullmatch(rb"[0-9a-f]{%d}" % (2 * KEY_BYTES), text.strip()):
            raise SealError("this is not a gpuqueue key.\nMake one with `gpuqueue key`.")
        self._secret = bytes.fromhex(text.decode())
        self.digest = hashlib.sha256(b"gpuqueue key fingerprint" + self._secret).hexdigest()[:24]  # it is no secret
        self.fingerprint = self.digest[:12]

    @classmethod
    def new(cls) -> "Key":
        return cls(os.urandom(KEY_BYTES).hex().encode())

    def derive(self, data: bytes) -> "Key":
        """Return a key for just these bytes. The same bytes give the same key, but only to someone who has this one."""
        return Key(hashlib.blake2b(data, digest_size=KEY_BYTES, key=self._secret).hexdigest().encode())

    def export(self) -> str:
        """Return the secret itself, as its file holds it."""
        return self._secret.hex()

    @cached_property
    def _cipher(self) -> "AESGCM":
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # slow to import, and most commands seal nothing

        return AESGCM(self._secret)

    def seal(self, secret: bytes, public: bytes) -> bytes:
        """Hide `secret`, and tie it to `public`, which travels beside it in the clear."""
        nonce = os.urandom(NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, secret, public)

    def open(self, sealed: bytes, public: bytes) -> bytes:
        from cryptography.exceptions import InvalidTag

        try:
            return self._cipher.decrypt(sealed[:NONCE_BYTES], sealed[NONCE_BYTES:], public)
        except (InvalidTag, ValueError):
            raise SealError(
                f"the job's seal does not match key {self.fingerprint}: it was changed, or sealed with another key.\n"
                "Bring your key to the node with `gpuqueue invite --me` or, if you have replaced it, run "
                "`gpuqueue key --reseal` where you had the old one. Then retry the job."
            ) from None
