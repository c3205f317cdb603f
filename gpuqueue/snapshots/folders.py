"""Stores snapshots inside a checkout's `.git`, and deletes them. docs/storage.md describes a snapshot's folder.

Each batch holds a *lease* on the snapshots that it uses, which is a small file. A snapshot goes with its last lease.
"""

import fcntl
import hashlib
import json
import os
import pwd
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from gpuqueue.planner.paths import parents
from gpuqueue.snapshots import python_hook
from gpuqueue.snapshots.contents import Contents, SourceFile, read_bytes
from gpuqueue.snapshots.python_hook import CHECKOUT, HOOK, TREE

MANIFEST, LEASES, DRAFT = "manifest.json", "leases", "draft"
HOME_PREFIX = "gpuqueue-"  # the user's name follows it
LEASE_PATH = re.compile(rf"(/.*/{HOME_PREFIX}[^/]+)/([0-9a-f]+(?:-\d+)?)/{LEASES}/([0-9a-f]+)")
FORGOTTEN_AFTER_S = 30 * 86400  # a job can outlive its record in Redis, so a lease without a batch lasts this long


class Manifest(NamedTuple):
    code: str | None
    digests: dict[str, str]  # by path from the snapshot's folder
    aliases: dict[str, str]


def read_manifest(folder: str) -> Manifest | None:
    try:
        fields = json.loads(read_bytes(f"{folder}/{MANIFEST}"))
        return Manifest(fields["code"], fields["digests"], fields["aliases"])
    except (OSError, ValueError, LookupError):
        return None


def store(contents: Contents, user: str, queue: str) -> tuple[str, str]:
    """Return the folder that holds these contents, made now unless it is there, and a new lease on it."""
    home, root = f"{contents.checkout.git_dir}/{HOME_PREFIX}{user}", contents.checkout.root
    files = {f"{TREE}/{path}": file for path, file in contents.files.items()}
    files[f"{HOOK}/sitecustomize.py"] = SourceFile(read_bytes(python_hook.__file__), 0o644)
    manifest = Manifest(contents.code, {path: _digest(files[path].data) for path in sorted(files)}, contents.aliases)
    modes = [files[path].mode for path in manifest.digests]
    name = _digest(json.dumps([root, manifest, modes], sort_keys=True).encode())[:12]
    os.makedirs(home, mode=0o700, exist_ok=True)
    with _locked(home):
        # A job may have changed a file in the folder of that name, or left its own files there.
        folders = (f"{home}/{name}-{number}" if number else f"{home}/{name}" for number in count())
        folder = next(folder for folder in folders if not os.path.exists(folder) or _is_whole(folder, manifest))
        if not os.path.exists(folder):
            _write(home, folder, files, manifest, root)
        _link_the_rest(f"{folder}/{TREE}", contents)
        return folder, _new_lease(folder, queue)


def lease(folder: str, queue: str) -> str:
    """Return a new lease on a stored snapshot. `queue` says in which queue its batch is."""
    with _locked(os.path.dirname(folder)):
        return _new_lease(folder, queue)


def _new_lease(folder: str, queue: str) -> str:
    path = Path(folder, LEASES, os.urandom(8).hex())
    path.write_bytes(os.fsencode(queue))
    return str(path)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _is_unchanged(path: str, digest: str) -> bool:
    try:
        return _digest(read_bytes(path)) == digest
    except OSError:
        return False


def _is_whole(folder: str, manifest: Manifest) -> bool:
    unchanged = (_is_unchanged(f"{folder}/{path}", digest) for path, digest in manifest.digests.items())
    return read_manifest(folder) == manifest and all(unchanged)


@contextmanager
def _locked(home: str) -> Iterator[None]:
    with open(f"{home}/lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _write(home: str, folder: str, files: dict[str, SourceFile], manifest: Manifest, root: str) -> None:
    draft = f"{home}/{DRAFT}"
    shutil.rmtree(draft, ignore_errors=True)  # a submit that was killed leaves one
    latest = max(Path(home).glob(f"*/{MANIFEST}"), key=os.path.getmtime, default=Path(draft, MANIFEST)).parent
    try:
        for path in sorted({TREE, LEASES, *(os.path.dirname(path) for path in files)}):
            os.makedirs(f"{draft}/{path}", exist_ok=True)
        for path, file in files.items():
            # Only Python source is shared between snapshots, since a job may write to any other file.
            if not (path.endswith(".py") and _share(f"{latest}/{path}", f"{draft}/{path}", file)):
                with open(os.open(f"{draft}/{path}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, file.mode), "wb") as copy:
                    copy.write(file.data)
        os.symlink(root, f"{draft}/{CHECKOUT}")
        Path(draft, MANIFEST).write_text(json.dumps(manifest._asdict()))
        os.rename(draft, folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _share(earlier: str, path: str, file: SourceFile) -> bool:
    """Make a hard link to an earlier snapshot's file if that is the same, and return whether it was."""
    with suppress(OSError):
        if os.lstat(earlier).st_mode == 0o100000 | file.mode and read_bytes(earlier) == file.data:
            os.link(earlier, path)
            return True
    return False


def _target(path: str, root: str, aliases: dict[str, str]) -> str:
    """Return where a snapshot's link at this path leads."""
    return os.path.relpath(f"/{aliases[path]}", os.path.dirname(f"/{path}")) if path in aliases else f"{root}/{path}"


def _link_the_rest(tree: str, contents: Contents) -> None:
    """Link what is not copied. A snapshot that is used again gains the links that the checkout now calls for."""
    root = contents.checkout.root
    for folder in {"", *(f"{folder}/" for path in contents.files for folder in parents(path))}:
        # Compiled live code must never stand in for a copy.
        live = set(os.listdir(f"{root}/{folder}")) - {".git", "__pycache__"}
        here = set(os.listdir(f"{tree}/{folder}"))
        for path in (folder + name for name in live - here):
            os.symlink(_target(path, root, contents.aliases), f"{tree}/{path}")
        for path in (folder + name for name in here - live):
            with suppress(OSError):  # a link to nothing would keep a job from making a folder of that name
                if os.readlink(f"{tree}/{path}") == f"{root}/{path}":
                    os.unlink(f"{tree}/{path}")


def _release(home: str, name: str, key: str) -> bool:
    """Give up a lease, and delete its snapshot if that was the last. Return whether jobs' files remain there."""
    folder = f"{home}/{name}"
    with _locked(home):
        os.unlink(f"{folder}/{LEASES}/{key}")
        if os.listdir(f"{folder}/{LEASES}") or not (manifest := read_manifest(folder)):
            return False
        _delete(folder, manifest)
        return os.path.exists(folder)


def _delete(folder: str, manifest: Manifest) -> None:
    """Delete what the submit put in a snapshot, and what Python compiled from that. All else is a job's."""
    root, tree = os.readlink(f"{folder}/{CHECKOUT}"), f"{folder}/{TREE}"
    copied = {f"{folder}/{path}": digest for path, digest in manifest.digests.items()}
    ours = {folder, tree, f"{folder}/{LEASES}", *(parent for path in copied for parent in parents(path))}
    os.unlink(f"{folder}/{MANIFEST}")
    os.unlink(f"{folder}/{CHECKOUT}")
    for parent, folders, files in os.walk(folder, topdown=False):
        is_compiled = parent.endswith("/__pycache__")
        for path in (f"{parent}/{name}" for name in folders + files):
            if os.path.islink(path):
                unwanted = os.readlink(path) == _target(path.removeprefix(f"{tree}/"), root, manifest.aliases)
            else:
                unwanted = _is_unchanged(path, copied[path]) if path in copied else is_compiled and path[-4:] == ".pyc"
            if unwanted:
                os.unlink(path)
        if (parent in ours or is_compiled) and not os.listdir(parent):
            os.rmdir(parent)


def release_forgotten(home: str, queue: str, leases_in_use: Callable[[], Set[str]]) -> None:
    """Give up this queue's old leases whose batches were deleted by someone who could not see the checkout."""
    with suppress(OSError):
        old = [
            path for path in Path(home).glob(f"*/{LEASES}/*") if time.time() - path.stat().st_mtime > FORGOTTEN_AFTER_S
        ]
        in_use = {os.path.basename(lease) for lease in leases_in_use()} if old else set()
        for path in old:
            if path.name not in in_use and path.read_bytes() == os.fsencode(queue):
                _release(home, path.parents[1].name, path.name)


def _main(user: str, *leases: str) -> None:
    """Release a user's leases as that user, and print the folders that remain. Anyone may have written the paths."""
    if os.getuid() == 0:
        account = pwd.getpwnam(user)
        os.initgroups(user, account.pw_gid)
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)
    for home, name, key in (match.groups() for match in map(LEASE_PATH.fullmatch, leases) if match):
        with suppress(OSError):
            os.chdir(home)
            if os.stat(".").st_uid == os.getuid() and _release(".", name, key):
                sys.stdout.buffer.write(os.fsencode(f"{home}/{name}/{TREE}\0"))


if __name__ == "__main__":
    _main(*sys.argv[1:])
