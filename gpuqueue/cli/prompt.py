"""Tells a command that a person has typed from one that a script runs."""

import os
import sys

import psutil


def is_typed_at_a_prompt() -> bool:
    """Return whether an interactive shell has started this command in the foreground, so that it may ask a question.

    A terminal alone does not show that: a script has its terminal too, and nobody may be watching it.
    """
    try:
        if not sys.stderr.isatty() or os.tcgetpgrp(sys.stdin.fileno()) != os.getpgrp():
            return False
        shell, *arguments = psutil.Process(os.getppid()).cmdline()
    except (OSError, ValueError, AttributeError, psutil.Error):  # there is no terminal, or the parent has gone
        return False
    return shell.endswith("sh") and all(word.startswith("-") and not word.startswith("-c") for word in arguments)
