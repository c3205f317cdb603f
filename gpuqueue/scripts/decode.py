"""A script's bytes as text, however an editor saved them."""

import codecs
import re

from gpuqueue.errors import InputError
from gpuqueue.text import printable

MOST_SCRIPT_BYTES = 64 * 2**20
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Blanks after a backslash are invisible, and would cut a command in two. A new command below them is left alone.
BLANKS_AFTER_BACKSLASH = re.compile(r"(?<=[^\\]\\)[ \t]+(?=\n(?![ \t]*(?:python|torchrun|echo\b|done\b|fi\b|CUDA_)))")


def decode(data: bytes, source: str) -> str:
    """Bytes that are not UTF-8 are kept as they are, as bash keeps them."""
    if len(data) > MOST_SCRIPT_BYTES:
        raise InputError(f"{printable(source)} is larger than {MOST_SCRIPT_BYTES // 2**20} MiB. Submit it in parts.")
    try:
        encoding = _wide_encoding(data)
        text = data.decode(encoding) if encoding else data.decode("utf-8", "surrogateescape")
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{printable(source)} is a binary file, not a script. Give a text file of commands.")
    text = text.removeprefix("\ufeff").replace("\r\r\n", "\n").replace("\r\n", "\n")
    if "\n" not in text.rstrip("\n"):
        text = text.replace("\r", "\n")
    text = BLANKS_AFTER_BACKSLASH.sub("", text) if "\\" in text else text
    return text.replace("\n\ufeff", "\n").removesuffix("\x1a").removesuffix("\r")


def _wide_encoding(data: bytes) -> str | None:
    for mark, encoding in MARKS.items():
        if data.startswith(mark):
            return encoding
    head = data[:200]
    for encoding, low, high in (("utf-16-le", head[::2], head[1::2]), ("utf-16-be", head[1::2], head[::2])):
        if 0 not in low and high.count(0) > 0.7 * len(high):
            return encoding
    return None
