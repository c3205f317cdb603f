"""Tells whether the code in a git checkout has changed between a job's submit and its start."""

import hashlib
import os
import subprocess
import time
from pathlib import Path

TIMEOUT_S = 2
# Plumbing only: `git diff` and `git status` refresh the index, and a commit made meanwhile would find it locked.
QUESTIONS = (
    ("rev-parse", "--verify", "HEAD"),
    ("diff-index", "--patch", "--full-index", "--ignore-submodules", "HEAD", "--"),
)


def code_version(cwd: str) -> str | None:
    """Return a digest of HEAD and of the uncommitted changes to tracked files, or None if git cannot say."""
    folder = Path(os.path.realpath(cwd))
    if not any(os.path.exists(parent / ".git") for parent in (folder, *folder.parents)):
        return None
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    deadline = time.monotonic() + TIMEOUT_S
    digest = hashlib.sha256()
    try:
        for question in QUESTIONS:
            done = subprocess.run(
                ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *question],
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=deadline - time.monotonic(),
                check=True,
            )
            digest.update(done.stdout)
    except (OSError, subprocess.SubprocessError):
        return None
    return digest.hexdigest()[:12]
