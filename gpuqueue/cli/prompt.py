"""Tells a command that a person has typed from one that a script runs."""

import os
import sys
import time

import psutil

PRESENT_S = 30  # for this long after their last key, a person is taken to be at the terminal


def is_typed_at_a_prompt() -> bool:
    """Return whether an interactive shell has just been given this command, so that it may ask a question.

    A terminal alone does not show that: a script has its terminal too, and nobody may be watching it. Nor may anybody
    be watching the end of `sleep 3h; gpuqueue cancel 5`, or of a long loop.
    """
    try:
        keyboard = sys.stdin.fileno()
        # Only an interactive shell gives each command a process group. Its subshells have its command line too.
        is_in_front = os.tcgetpgrp(keyboard) == os.getpgrp() != os.getpgid(os.getppid())
        if not (is_in_front and sys.stdout.isatty() and sys.stderr.isatty()):
            return False
        if time.time() - os.fstat(keyboard).st_atime > PRESENT_S:
            return False
        shell, *arguments = psutil.Process(os.getppid()).cmdline()
    except (OSError, ValueError, AttributeError, psutil.Error):  # there is no terminal, or the parent has gone
        return False
    return shell.endswith("sh") and all(word.startswith("-") and not word.startswith("-c") for word in arguments)
