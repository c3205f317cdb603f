"""Tells a job's outputs from what it was given, in the folder of a job with `--sync`.

A record beside that folder has these fields. Paths are relative, as Redis stores text.

    snapshot, project   the id of what was sent, and the stamp of each of its paths
    given               the stamp of each path once the outputs of other jobs were added
    inputs              the stamp of each file that another job has written whole
    rewritten           the files that earlier attempts of the job have written, and not only appended to
    ends                for each file that they have only appended to, where the rows of each of them end in this copy
    outputs, deleted    from the job's end on: the files and links that it has left, and the paths that it has deleted
    tables, updated     the outputs that it has only appended to, and those that it has changed in place
"""

from __future__ import annotations

import json
import os
import stat
import time
import zlib
from contextlib import suppress

from .left_files import A_LINK, CHANGES, NO_FILE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

FILE, LINK, FOLDER = "file", "link", "folder"
MAKE, MAKE_LINK, WRITE, UPDATE, APPEND, DELETE = b"C", b"Y", b"W", b"P", b"A", b"X"  # as in gpuqueue/files/records.py
MAYBE_APPENDED = b"O"
SAMPLE_BYTES, MAX_SAMPLED = 1 << 16, 2000  # a trace names fewer files than that
DATABASE_START = b"SQLite format 3\0"
NEVER_OUTPUTS = (".venv", "__pycache__")  # these hold the folder's own path, and the next job makes them again


def stamp_of(path: str | bytes) -> list[Any] | None:
    """Return what tells one version of a file, link or folder from another. Anything else has no stamp."""
    with suppress(OSError):
        found = os.lstat(path)
        if stat.S_ISREG(found.st_mode):
            return [FILE, found.st_size, found.st_mtime_ns, found.st_mode & 0o777]
        if stat.S_ISLNK(found.st_mode):
            return [LINK, _as_stored(os.readlink(os.fsencode(path)))]
        if stat.S_ISDIR(found.st_mode):
            return [FOLDER]
    return None


def size_in(stamp: list[Any] | None) -> int:
    return int(stamp[1]) if stamp and stamp[0] == FILE else 0


def without_time(stamp: list[Any]) -> list[Any]:
    """Return a stamp that keeps a file's size but matches no file. A file given with it counts as an output."""
    return [*stamp[:2], 0, 0] if stamp[0] == FILE else stamp


def stamps(top: str | bytes, passed_over: list[bytes] | None = None) -> Iterator[tuple[str, list[Any]]]:
    """Yield each path below a folder with its stamp, a folder before what it holds. No link is followed.

    With `passed_over`, which gets the folders that are never outputs, one that cannot be read is no error.
    """
    top, folders = os.fsencode(top), [b""]
    for folder in folders:
        if passed_over is not None and not os.access(b"%s/%s" % (top, folder), os.R_OK):
            continue  # as a container's root may leave it; the other outputs must still be noted
        for name in os.listdir(b"%s/%s" % (top, folder)):
            whole = b"%s/%s%s" % (top, folder, name)
            if (stamp := stamp_of(whole)) == [FOLDER] and _as_stored(name) in NEVER_OUTPUTS:
                if passed_over is not None:
                    passed_over.append(whole)
            elif stamp:
                yield _as_stored(folder + name), stamp
                folders += [folder + name + b"/"] if stamp == [FOLDER] else []


def _as_stored(path: bytes) -> str:
    return path.decode(errors="surrogateescape")


def write_record(path: str, record: dict[str, Any]) -> None:
    with open(f"{path}.new", "w") as file:
        json.dump(record, file)
    os.rename(f"{path}.new", path)


def wrap_up(synced: dict[str, Any], watch_folder: str, shared_output: str) -> None:
    """Add the changes that the library has not seen to its records, and delete all but the job's outputs."""
    with open(synced["record"]) as file:
        record = json.load(file)
    top, given, rebuilt = synced["folder"], record["given"], list[bytes]()
    now = dict(stamps(top, rebuilt))
    deleted = [path for path in given if path not in now]
    changed = [path for path, stamp in now.items() if stamp != given.get(path) and stamp != [FOLDER]]
    prepared_ns = os.stat(synced["record"]).st_ctime_ns
    with open(f"{watch_folder}/changes", "r+b") as changes:
        seen, made = _letters_by_path(changes.read()), []
        for path in (*deleted, *changed):
            whole, old = f"{top}/{path}", given.get(path)
            is_from_earlier_attempt = path in now and os.lstat(whole).st_ctime_ns < prepared_ns
            if is_from_earlier_attempt or old == [FOLDER]:
                continue
            letters = seen.setdefault(whole, set())
            if letter := _missing_letter(letters, old, now.get(path), is_appended=whole == shared_output):
                letters.add(letter)
                changes.write(_change(letter, whole, old))
                made += [whole] if letter == MAKE else []
        for whole in made[:MAX_SAMPLED]:
            if digest := _digest_of_table(whole):
                changes.write(_change(MAYBE_APPENDED, whole, [FILE, 0, digest]))
    for path, stamp in now.items():
        if stamp == given.get(path) and seen.get(f"{top}/{path}", set()) - {APPEND, UPDATE}:
            given[path] = without_time(stamp)  # `mv` or `cp -p` has replaced it with one of the same size and time
    outputs = [path for path, stamp in now.items() if stamp != given.get(path) and stamp != [FOLDER]]
    # A file of which nothing was seen is an earlier attempt's, or has been moved with its folder.
    done = {path: seen.get(f"{top}/{path}") or {_letter_of_unseen(path, record)} for path in outputs}
    rewritten = set(record["rewritten"])
    tables = [path for path in outputs if path not in rewritten and done[path] == {APPEND}]
    updated = [path for path in outputs if UPDATE in done[path] and done[path] <= {APPEND, UPDATE}]
    # This comes first, or what is deleted next would pass for the job's doing.
    write_record(
        synced["record"], record | {"outputs": outputs, "deleted": deleted, "tables": tables, "updated": updated}
    )
    for path in reversed(now):
        if now[path] == given.get(path) and f"{top}/{path}" not in seen:
            with suppress(OSError):  # a folder may hold outputs
                os.rmdir(f"{top}/{path}") if now[path] == [FOLDER] else os.unlink(f"{top}/{path}")
    if rebuilt:
        import shutil

        for folder in rebuilt:
            shutil.rmtree(folder, ignore_errors=True)


def _digest_of_table(path: str) -> int:
    """Return a digest of a file that a program may have opened in order to add to it: lines of text, or a database."""
    with suppress(OSError), open(path, "rb") as file:
        start, size = file.read(SAMPLE_BYTES), os.fstat(file.fileno()).st_size
        file.seek(max(0, size - SAMPLE_BYTES))
        end = file.read(SAMPLE_BYTES)
        if start.startswith(DATABASE_START) or (end.endswith(b"\n") and b"\0" not in start):
            return (size % 2**30 << 32 | zlib.crc32(start + end)) << 1
    return 0


def _letter_of_unseen(path: str, record: dict[str, Any]) -> bytes:
    return APPEND if path in record.get("ends", ()) else WRITE


def _letters_by_path(records: bytes) -> dict[str, set[bytes]]:
    """Return the kinds of change that the library has seen at each path."""
    found: dict[str, set[bytes]] = {}
    for row in (row.split(b" ", 4) for row in records.split(b"\0")):
        if len(row) == 5 and row[0].upper() in CHANGES:
            found.setdefault(_as_stored(row[4]), set()).add(row[0].upper())
    return found


def _missing_letter(seen: set[bytes], old: list[Any] | None, new: list[Any] | None, is_appended: bool) -> bytes:
    """Return the kind of record that a changed path needs beside the library's, if any."""
    if seen:
        # The library may have seen it opened and closed, but not the bytes that a mapping or a static program wrote.
        is_in_place = new and old and seen <= {APPEND, UPDATE}
        return (UPDATE if UPDATE in seen else APPEND) if is_in_place else b""
    if not new:
        return DELETE
    if new[0] == LINK:
        return MAKE_LINK
    if is_appended:
        return APPEND
    if not old:
        return MAKE
    # One that has grown may have been appended to, so another job's copy must not simply take its place.
    return UPDATE if size_in(new) > size_in(old) else WRITE


def _change(letter: bytes, path: str, old: list[Any] | None) -> bytes:
    """Return a record such as the library would have made."""
    size, changed_ns = (NO_FILE, 0) if not old else (A_LINK, 0) if old[0] == LINK else old[1:3]
    return b"%s %d %d %d %s\0" % (letter, time.time_ns(), size, changed_ns, path.encode(errors="surrogateescape"))
