"""Keeps a job's secrets out of its log, which the whole lab can read."""

import os
import re

HIDDEN = b"[hidden-from-the-log]"
# These give a secret away that the job's variables may lack: in a link such as Jupyter prints, or in the `set -x` of a
# script that sets it itself.
NAMES = (b"?token=", b"&token=", b"access_token=", b"HF_TOKEN=", b"HUB_TOKEN=", b"API_KEY=", b"ACCESS_KEY=")
NAMED = rb"((?:%s)'?)(?:%s)?[\w.~%%+/-]+" % (b"|".join(map(re.escape, NAMES)), re.escape(HIDDEN))
NAME_ENDINGS = {name[-4:] for name in NAMES}  # looking for these first saves time
CONTEXT_BYTES = 64  # more than a name and HIDDEN
MAX_SHOWN_BYTES = 3  # of what may begin a secret; to hold back even these would delay prompts and progress bars


def without_tokens(data: bytes, written: bytes) -> bytes:
    """Hide what follows one of NAMES. That may have begun in what is `written` already."""
    before = written[-CONTEXT_BYTES:]
    text = before + data
    if b"=" not in text or not any(ending in text for ending in NAME_ENDINGS):
        return data
    return re.sub(NAMED, rb"\1" + HIDDEN, text)[len(before) :]


class SecretFilter:
    """Replaces known secrets in a stream, however it is cut up. Each comes with the text that must stand before it."""

    def __init__(self, secrets: list[tuple[str, str]]) -> None:
        pairs = [(os.fsencode(before + secret), os.fsencode(before) + HIDDEN) for before, secret in secrets]
        self._replacements = sorted(pairs, key=lambda pair: -len(pair[0]))
        self._open = b""  # the stream's end, if a secret begins so
        self._shown = b""  # the start of that, if it has been passed on

    def pass_on(self, data: bytes) -> bytes:
        """Return what may be shown by now."""
        text, shown = self._open + data, self._shown
        for secret, replacement in self._replacements:
            text = text.replace(secret, replacement)
        start = min((_start_of_part(secret, text) for secret, _ in self._replacements), default=len(text))
        self._open = text[start:]
        self._shown = self._open[:MAX_SHOWN_BYTES]
        return text[: start + len(self._shown)].removeprefix(shown)

    def rest(self) -> bytes:
        """Return what is held back at the stream's end."""
        rest, self._open, self._shown = self._open[len(self._shown) :], b"", b""
        return rest


def _start_of_part(secret: bytes, text: bytes) -> int:
    """Return from where on the text is a beginning of the secret, or else its length."""
    at = max(0, len(text) - len(secret) + 1)
    while (at := text.find(secret[:1], at)) >= 0:
        if secret.startswith(text[at:]):
            return at
        at += 1
    return len(text)
