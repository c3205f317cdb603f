"""Asks git about a checkout."""

import hashlib
import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from gpuqueue.errors import GpuqueueError
from gpuqueue.local.file_types import CODE_SUFFIXES, CONFIG_SUFFIXES, INSTALL_FOLDERS, OUTPUT_FOLDERS

TIMEOUT_S = 60
HASH_CHARS = 7
MAX_HASHED_BYTES = 16 * 1024**2  # a larger file that has changed counts by its size
CONFIG_FOLDER = re.compile(r"(?:conf|cfg)[^/]*/")


class GitError(GpuqueueError):
    """Git is missing, gave no answer, or refused."""


def _own_env() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}


@dataclass(frozen=True)
class Git:
    """Runs git in one folder. It changes nothing there, and takes no lock that could make someone's commit fail."""

    folder: str
    env: Mapping[str, str] = field(default_factory=_own_env)
    as_user: Mapping[str, Any] = field(default_factory=dict)  # from `config.as_user`
    timeout_s: float = TIMEOUT_S
    is_foreign: bool = False  # someone else owns the checkout, so no program that its settings name may run

    @classmethod
    def at_root(cls, root: str) -> Self:
        """Return git for the checkout with this root. Unlike plain git, it also reads someone else's."""
        env = _own_env() | {"GIT_DIR": os.path.join(root, ".git"), "GIT_WORK_TREE": root, "GIT_ALLOW_PROTOCOL": ""}
        owners = {os.lstat(path).st_uid for path in (root, env["GIT_DIR"]) if os.path.lexists(path)}
        return cls(root, env, is_foreign=owners != {os.getuid()})

    def ask(self, *words: str, given: str = "") -> str:
        try:
            done = subprocess.run(
                ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-C", self.folder, *words],
                env=self.env,
                input=os.fsencode(given),
                capture_output=True,
                timeout=self.timeout_s,
                start_new_session=True,
                **self.as_user,
            )
        except subprocess.TimeoutExpired:
            raise GitError(f"git gave no answer in {self.timeout_s} s") from None
        except (OSError, ValueError) as error:
            raise GitError(f"cannot run git: {error}") from None
        if done.returncode:
            raise GitError(done.stderr.decode(errors="replace").partition("\n")[0].removeprefix("fatal: "))
        return os.fsdecode(done.stdout)

    def tracked(self) -> list[str]:
        """Return the tracked paths. A submodule is one path."""
        return self.ask("ls-files", "-z").split("\0")[:-1]

    def submodules(self) -> set[str]:
        rows = self.ask("ls-files", "-z", "--stage").split("\0")
        return {row.partition("\t")[2] for row in rows if row.startswith("160000 ")}

    def in_lfs(self) -> list[str]:
        """Return the paths that git LFS looks after, tracked or not."""
        return self.ask("ls-files", "-z", "--cached", "--others", "--exclude-standard", ":(attr:filter=lfs)").split(
            "\0"
        )

    def untracked(self) -> list[str]:
        """Return the paths that are neither tracked, ignored nor in a hidden folder. A checkout in it is one path."""
        skipped = [f"--exclude={name}/" for name in (*OUTPUT_FOLDERS, *INSTALL_FOLDERS, ".*")]
        return self.ask("ls-files", "-z", "--others", "--exclude-standard", *skipped).split("\0")[:-1]

    def code(self) -> str | None:
        """Return the commit, then `+` and a hash of the edits if there are any. Without a commit, return None."""
        try:
            root, commit = self.ask("rev-parse", "--show-toplevel", "HEAD").removesuffix("\n").rsplit("\n", 1)
        except GitError:
            return None
        try:
            edits = replace(self, folder=root)._edits()
        except GitError:
            return f"{commit[:HASH_CHARS]}+unknown"
        suffix = f"+{hashlib.sha256(os.fsencode(edits)).hexdigest()[:HASH_CHARS]}" if edits else ""
        return commit[:HASH_CHARS] + suffix

    def _edits(self) -> str:
        if self.is_foreign:
            raise GitError("to compare its files, git would run the checkout's own filters")
        # Without --patch, git compares only what `stat` says, and reads no file.
        changed = self.ask("diff-index", "--name-only", "-z", "--ignore-submodules=untracked", "HEAD", "--").split("\0")
        added = [path for path in self.untracked() if _is_new_code(path)]
        large = {path: size for path in (*changed[:-1], *added) if (size := self._size(path)) > MAX_HASHED_BYTES}
        patch = ""
        if changed[:-1]:
            how = ("--patch", "--unified=0", "--full-index", "--submodule=diff", "--ignore-submodules=untracked")
            patch = self.ask("diff-index", *how, "HEAD", "--", *(f":(exclude,literal){path}" for path in large))
        new = "".join(f"{path}\n" for path in added if path not in large)
        hashes = new and self.ask("hash-object", "--no-filters", "--stdin-paths", given=new)
        return patch + new + hashes + "".join(f"{path} {size}\n" for path, size in large.items())

    def _size(self, path: str) -> int:
        try:
            return os.lstat(os.path.join(self.folder, path)).st_size
        except OSError:
            return 0


def _is_new_code(path: str) -> bool:
    """Return whether an untracked file counts as code.

    Jobs write untracked files too, and those must not make one sweep's jobs seem to have run different code.
    """
    is_config = path.endswith(CONFIG_SUFFIXES) and CONFIG_FOLDER.search(path)
    return bool(is_config or path.endswith(CODE_SUFFIXES)) and not os.path.basename(path).startswith(".")
