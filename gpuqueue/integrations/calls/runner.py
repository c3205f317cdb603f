"""The program that a call's job runs, and the command and environment that start it."""

import os
import sys
import sysconfig
import traceback
from collections.abc import Mapping
from pathlib import Path

from gpuqueue.integrations.calls.files import CallFiles
from gpuqueue.integrations.calls.pickling import Deferred, portable_exception

CALL_VARIABLE = "GPUQUEUE_CALL"  # inherited by the copies of the job's process that Lightning starts for other GPUs


def command(files: CallFiles) -> list[str]:
    return [sys.executable, "-P", "-m", "gpuqueue.integrations.calls", str(files.call)]


def import_path(env: Mapping[str, str]) -> tuple[dict[str, str], Deferred]:
    """Return an environment, and an object to pickle ahead of a call, that give a job this process's import path.

    What comes before the standard library goes into PYTHONPATH. The job appends the rest when it loads the object.
    """
    entries, library = [os.path.abspath(entry) for entry in sys.path], sysconfig.get_path("stdlib")
    leading = entries[: entries.index(library)] if library in entries else []
    leading = [entry for entry in leading if os.pathsep not in entry and os.path.exists(entry)]
    joined = os.pathsep.join(dict.fromkeys(filter(None, [*leading, *env.get("PYTHONPATH", "").split(os.pathsep)])))
    others = [entry for entry in entries if entry not in leading]
    return {**env, "PYTHONPATH": joined}, Deferred(_extend_path, others)


def _extend_path(entries: list[str]) -> None:
    sys.path += [entry for entry in entries if entry not in sys.path]


def main() -> None:
    """Make the call. If it raises, print the traceback and exit with 1, so that the queue can tell why it failed."""
    files, attempt = CallFiles(Path(sys.argv[1])), int(os.environ.get("GPUQUEUE_ATTEMPT", 0))
    is_first = os.environ.get(CALL_VARIABLE) != files.label and os.environ.get("GPUQUEUE_NODE_RANK", "0") == "0"
    os.environ[CALL_VARIABLE] = files.label
    if not (load := files.claim()):
        sys.exit(f"Error: {files.call} is not there: its caller is done with it, or this node does not see its folder.")
    try:
        _, function, args, kwargs = load()
        result = function(*args, **kwargs)
        if is_first:
            _write_result(files, attempt, result)
    except BaseException as error:
        text = traceback.format_exc()
        sys.stdout.flush()
        print(text, end="", file=sys.stderr, flush=True)
        if is_first and files.has_started():
            files.write_outcome(attempt, text, portable_exception(error))
        sys.exit(1)


def _write_result(files: CallFiles, attempt: int, result: object) -> None:
    try:
        files.write_outcome(attempt, "", result)
    except Exception as error:
        error.add_note("The call returned, but its result could not be written for the caller.")
        raise
