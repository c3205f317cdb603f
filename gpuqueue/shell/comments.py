"""Reads options that are written in comments, after `# gpuqueue:` or `#SBATCH`."""

import re
import shlex
from collections.abc import Iterable
from typing import Any

from gpuqueue.errors import InputError
from gpuqueue.model.options import parse_flags

JOB_OPTIONS = re.compile(r"#\s*gpuqueue\s*:(.*)")


def option_words(text: str) -> list[str]:
    """Split options into words. Quotes group words, and `#` starts a remark. An unclosed quote is a ValueError."""
    return shlex.split(text, comments=True)


def parse_job_options(texts: Iterable[str]) -> dict[str, Any]:
    """Return the job options in what follows `# gpuqueue:` in some comments. A bad one is a ValueError."""
    options = parse_flags([word for text in texts for word in option_words(text)])
    if options.get("notify"):
        raise InputError(
            "--notify is not taken from a comment, since others can read a job's text. "
            "Give it to `gpuqueue submit`, or under [defaults] in the config file."
        )
    return options
