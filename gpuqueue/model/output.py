"""`--output`: the pattern, and the file that it names for one attempt."""

import os
import re
import string

from gpuqueue.errors import InputError

FIELDS = ("id", "name", "attempt")
MAX_WIDTH = 255  # the longest name that a file can have
MAX_PATTERN_CHARS = 4096  # the longest path that Linux allows


def parse_pattern(text: str) -> str:
    """Return the checked pattern, with `~` filled in."""
    if len(text) > MAX_PATTERN_CHARS:
        raise InputError(f"the pattern is longer than a path can be. Keep it to {MAX_PATTERN_CHARS} characters.")
    wrong = InputError(f"{text!r} is not a pattern. Use only {{id}}, {{name}} and {{attempt}}; {{{{ is a brace.")
    try:
        fields = [(field, form or "") for _, field, form, _ in string.Formatter().parse(text) if field is not None]
    except ValueError:
        raise wrong from None
    if "\0" in text or any(field not in FIELDS or "{" in form for field, form in fields):
        raise wrong
    if any(int(width) > MAX_WIDTH for _, form in fields for width in re.findall(r"\d+", form)):
        raise InputError(f"{text!r} is wider than a file's name can be. Give a width of at most {MAX_WIDTH}.")
    try:
        output_path(text, 1, "", 1)
    except ValueError:
        raise wrong from None
    return os.path.expanduser(text)


def output_path(pattern: str, job_id: int, name: str, attempt: int) -> str:
    """Return the file's path. A job's name cannot lead into another folder, so two names may give one path."""
    return pattern.format(id=job_id, name=re.sub(r"[^\w.=,+@-]+|^\.", "_", name), attempt=attempt)
