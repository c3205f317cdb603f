"""Tells whether the code in a git checkout has changed between a job's submit and its start."""

import hashlib
import os
from pathlib import Path

from gpuqueue.local.git import Git, GitError

TIMEOUT_S = 2


def code_version(cwd: str) -> str | None:
    """Return a digest of HEAD and of the uncommitted changes to tracked files, or None if git cannot say."""
    folder = Path(os.path.realpath(cwd))
    if not any(os.path.exists(parent / ".git") for parent in (folder, *folder.parents)):
        return None
    git = Git(str(folder), timeout_s=TIMEOUT_S)
    try:
        # Plumbing only: `git diff` and `git status` refresh the index, and a commit made meanwhile would fail.
        commit = git.ask("rev-parse", "--verify", "HEAD")
        edits = git.ask("diff-index", "--patch", "--full-index", "--ignore-submodules", "HEAD", "--")
    except GitError:
        return None
    return hashlib.sha256(os.fsencode(commit + edits)).hexdigest()[:12]
