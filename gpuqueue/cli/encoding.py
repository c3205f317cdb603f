"""Prints in a terminal that lacks some characters, such as a Latin-1 one."""

import codecs
import io
import sys

STAND_INS = {"…": "..."}


def _stand_in(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(STAND_INS.get(char, "?") for char in error.object[error.start : error.end]), error.end


def tolerate_missing_characters() -> None:
    """Have standard output and error print a stand-in for each character that their encoding lacks."""
    codecs.register_error("gpuqueue", _stand_in)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and (stream.errors == "strict" or stream.encoding != "utf-8"):
            stream.reconfigure(errors="gpuqueue")
