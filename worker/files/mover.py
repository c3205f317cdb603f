"""Carries out an undo's changes, in a process of its own that runs as the jobs' user."""

import fcntl
import os
import pickle
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gpuqueue.files.undoing import Change
from gpuqueue.files.unheard import Unheard
from gpuqueue.model import codec
from gpuqueue.worker.files.setting_aside import Outcome, Place, carry_out

if TYPE_CHECKING:  # the process that makes the changes has no need to load it
    from gpuqueue.worker.node.access import Account


def run(
    changes: Sequence[Change],
    places: Mapping[int, Place],
    unheard: Sequence[Unheard],
    account: "Account | None",
    lock_file: Path,
) -> Outcome:
    """Return what was done. It may hang, as the user's paths may."""
    if not changes and not unheard:
        return Outcome()
    with open(lock_file, "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # the process of a worker that has ended may still be at it
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=pickle.dumps((changes, places, unheard, account and (account.uid, account.gid, account.groups))),
            stdout=subprocess.PIPE,
            cwd="/",
            pass_fds=[lock.fileno()],
            start_new_session=True,
            check=True,
        )
        lock_file.unlink(missing_ok=True)
    return codec.loads(Outcome, done.stdout)


def main() -> None:
    changes, places, unheard, account = pickle.load(sys.stdin.buffer)
    if account:
        uid, gid, groups = account
        os.setgroups(groups)
        os.setgid(gid)
        os.setuid(uid)
    print(codec.dumps(carry_out(changes, places, unheard)))


if __name__ == "__main__":
    main()
