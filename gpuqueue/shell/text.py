"""Turns a script's bytes into text, however an editor saved them."""

import re

import webencodings

from gpuqueue.errors import InputError
from gpuqueue.model.environment import from_stored
from gpuqueue.model.text import printable

MAX_SCRIPT_BYTES = 64 * 2**20
# Blanks after a backslash are invisible, and would cut a command in two. A new command below them is left alone.
BLANKS_AFTER_BACKSLASH = re.compile(
    r"(?<=[^\\]\\)[ \t]+(?=\Z|\n(?![ \t]*(?:python|torchrun|CUDA_|(?:echo|done|fi|esac|else|elif)\b|\})))"
)


def decode(data: bytes, source: str) -> str:
    """Return a script's text. Bytes that are not UTF-8 are kept, as bash keeps them."""
    if len(data) > MAX_SCRIPT_BYTES:
        raise InputError(f"{printable(source)} is larger than {MAX_SCRIPT_BYTES // 2**20} MiB. Submit it in parts.")
    unreadable = InputError(
        f"{printable(source)} is a binary file, or text in a wide encoding such as UTF-32 or unmarked UTF-16.\n"
        "Save the script as UTF-8."
    )
    try:
        text = from_stored(webencodings.decode(data, "utf-8", "surrogateescape")[0].replace("\n\ufeff", "\n"))
    except UnicodeError:
        raise unreadable from None
    if "\0" in text:
        raise unreadable
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n")
    if "\n" not in text.rstrip("\n"):
        text = text.replace("\r", "\n")
    text = BLANKS_AFTER_BACKSLASH.sub("", text) if "\\" in text else text
    return text.removesuffix("\x1a").removesuffix("\r")
