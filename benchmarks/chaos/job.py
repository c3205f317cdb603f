"""The job of a chaos run: train.py, which also records whether it runs twice or shares a GPU that is too full.

Both checks rest on file locks, which the kernel ends with their process however that dies. The files' names end in
`.lock`, so that no undo sets them aside.
"""

import fcntl
import os
import signal
import sys

import train


def try_lock(fd, kind=fcntl.LOCK_EX):
    try:
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def overlaps_itself():
    """Return whether this rank already runs, or any rank of an earlier attempt still does."""
    job, attempt = os.environ["GPUQUEUE_JOB_ID"], int(os.environ["GPUQUEUE_ATTEMPT"])
    folder = os.environ["CHAOS_LOCKS"]

    def lock(name, kind):
        return try_lock(os.open(f"{folder}/{job}.{name}.lock", os.O_RDWR | os.O_CREAT), kind)

    def is_over(number):
        with open(f"{folder}/{job}.attempt{number}.lock", "a") as file:
            turn = os.open(folder, os.O_RDONLY)
            fcntl.flock(turn, fcntl.LOCK_EX)  # so that two ranks do not take each other's look for an earlier attempt
            is_free = try_lock(file)
        os.close(turn)
        return is_free

    lock(f"attempt{attempt}", fcntl.LOCK_SH)
    is_alone = lock(f"rank{os.environ.get('GPUQUEUE_NODE_RANK', 0)}", fcntl.LOCK_EX)
    return not is_alone or not all(map(is_over, range(1, attempt)))


def promised_mib(own_mib):
    """Return what the live jobs on this GPU need between them, whether or not they have taken it yet."""
    folder = f"{os.environ['GPUQUEUE_SIMULATED_GPUS']}-{os.environ['CUDA_VISIBLE_DEVICES']}-needs"
    os.makedirs(folder, exist_ok=True)
    turn = os.open(folder, os.O_RDONLY)
    fcntl.flock(turn, fcntl.LOCK_EX)
    try_lock(os.open(f"{folder}/{own_mib}-{os.environ['GPUQUEUE_RUN_UID']}.lock", os.O_RDWR | os.O_CREAT))
    total_mib = 0
    for name in os.listdir(folder):
        with open(f"{folder}/{name}") as file:
            if try_lock(file, fcntl.LOCK_SH):
                os.unlink(file.name)
            else:
                total_mib += int(name.partition("-")[0])
    os.close(turn)
    return total_mib


def prepare():
    """Make both checks, whose results go into the record of the start."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # as Lightning does
    os.environ["EXP_OVERLAP"] = "yes" if overlaps_itself() else ""
    os.environ["EXP_PROMISED_MIB"] = str(promised_mib(int(sys.argv[sys.argv.index("--mib") + 1])))


if __name__ == "__main__":
    prepare()
    train.main()
