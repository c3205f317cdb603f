"""The table through which a worker tells the C library about an attempt, and the library answers with flags.

An entry is a state, a key and a NUL, and entries are sorted by key. A key starts with `!` for a program's name, `/` for
the last name of some path, a root's number for a path under that root, and `=` for a setting or a flag.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import StrEnum
from typing import NamedTuple

from gpuqueue.model.environment import WATCH_LIBRARY, preloaded

TABLE = "table"
MAX_ROOTS = 10
SENDERS = "0" * 256 * 7  # room for the ids of the job's own processes that have sent a signal


class State(StrEnum):
    FROZEN = "F"  # reads are served from the snapshot
    PYTHON_FOLDER = "P"  # Python files that are not in the table are left out of its listing
    FOLDER = "D"
    BYTECODE_FOLDER = "B"
    LIVE = "L"
    READS_LIVE = "G"  # a program that is never served from the snapshot
    EDITS = "E"  # a program in which people edit files, so that the whole job is live once it runs
    LEAVES = "C"  # a program that runs others where the library cannot follow, and could harm them
    SHIMMED = "S"  # such a program that is started through the shim, which makes its containers the job's own
    HARMLESS = "H"  # a static program that reads none of a job's files
    CLEAR = "0"
    RAISED = "1"


SHIMMED_ENGINES = ("apptainer", "docker", "nerdctl", "podman", "singularity")
CONTAINER_ENGINES = (*SHIMMED_ENGINES, "ch-run", "enroot")
PROGRAMS = {
    "git": State.READS_LIVE,
    "git-lfs": State.READS_LIVE,
    "ldconfig": State.HARMLESS,  # ctypes and Triton run it
    **dict.fromkeys((*CONTAINER_ENGINES, "sudo"), State.LEAVES),
    **dict.fromkeys(SHIMMED_ENGINES, State.SHIMMED),
    **dict.fromkeys(("jupyter-lab", "jupyter-notebook", "jupyter-server", "jupyterhub-singleuser"), State.EDITS),
    **dict.fromkeys(("jupyterlab", "jupyter_server", "notebook", "marimo", "code-server", "sshd"), State.EDITS),
}
FLAGS = ("editing", "got_INT", "got_TERM", "sent_signal", "lost_copy", "ran_alone")
RECORD_FLAGS = ("many_reads", "many_misses", "many_changes", "lost_reads", "lost_kept", "lost_changes", "lost_events")


def encode(entries: Mapping[str, str]) -> bytes:
    """Return the entries, which are states by their keys. The keys are text as Redis stores it."""
    rows = sorted((key.encode(errors="surrogateescape"), state.encode()) for key, state in entries.items())
    return b"".join(b"%s%s\0" % (state, key) for key, state in rows)


def decode(data: bytes) -> dict[str, str]:
    return {entry[1:]: entry[0] for entry in data.decode(errors="surrogateescape").split("\0") if entry}


def folders_of(key: str) -> Iterator[str]:
    """Yield the keys of the folders above a path, up to its root."""
    while key := key.rpartition("/")[0]:
        yield key


def path_entries(root_number: int, frozen: Iterable[str], live: Iterable[str]) -> dict[str, str]:
    """Return the entries of one snapshot. `live` has the Python files that lie beside its own, but are not in it."""
    entries: dict[str, str] = {str(root_number): State.FOLDER}
    for path in frozen:
        key = f"{root_number}/{path}"
        entries[key] = State.FROZEN
        for folder in folders_of(key):
            if folder in entries:
                break
            entries[folder] = State.FOLDER
        if path.endswith(".py"):
            folder = key.rpartition("/")[0]
            entries[folder], entries[f"{folder}/__pycache__"] = State.PYTHON_FOLDER, State.BYTECODE_FOLDER
    return entries | {f"{root_number}/{path}": State.LIVE for path in live}


def encode_paths(entries: Mapping[str, str]) -> bytes:
    """Return the table's first part, which many attempts can share."""
    names = {"__init__.py", *(key.rpartition("/")[2] for key in entries if "/" in key)}
    programs = {f"!{name}": state for name, state in PROGRAMS.items()}
    return encode({**programs, **{f"/{name}": State.CLEAR for name in names}, **entries})


def encode_settings(settings: Mapping[str, str]) -> bytes:
    """Return the table's last part, with every flag clear."""
    keys = [f"={name}={value}" for name, value in {**settings, "senders": SENDERS}.items()]
    return encode(dict.fromkeys([*keys, *(f"={flag}" for flag in FLAGS + RECORD_FLAGS)], State.CLEAR))


class OwnSnapshot(NamedTuple):
    """A snapshot that this very process is served from."""

    root: str
    code: str | None
    paths: Sequence[str]  # its files, from the root


def own_snapshots() -> list[OwnSnapshot]:
    """Return the snapshots of the job that this process is a part of, if there is one."""
    folders = [os.path.dirname(path) for path in preloaded(os.environ) if os.path.basename(path) == WATCH_LIBRARY]
    entries: dict[str, str] = {}
    with suppress(OSError, IndexError), open(f"{folders[0]}/{TABLE}", "rb") as file:
        entries = decode(file.read())
    if entries.get("=editing") != State.CLEAR:
        return []
    settings = dict(key[1:].partition("=")[::2] for key in entries if key[0] == "=")
    return [
        OwnSnapshot(
            settings[f"root{number}"],
            settings[f"code{number}"] or None,
            [key[2:] for key, state in entries.items() if key[0] == number and state == State.FROZEN],
        )
        for number in map(str, range(MAX_ROOTS))
        if number in entries
    ]
