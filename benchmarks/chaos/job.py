"""The chaos run's job: train.py, with two facts that it finds out for itself added to its records.

Both rest on file locks, which the kernel ends with their process however that dies.
"""

import fcntl
import os
import sys

import train


def try_lock(fd, kind=fcntl.LOCK_EX):
    try:
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def overlaps_itself():
    return not try_lock(os.open(f"running/{os.environ['GPUQUEUE_JOB_ID']}", os.O_RDWR | os.O_CREAT))


def promised_mib(own_mib):
    """What the live jobs on this GPU need between them, whether or not they have taken it yet."""
    folder = f"{os.environ['GPUQUEUE_SIMULATED_GPUS']}-{os.environ['CUDA_VISIBLE_DEVICES']}-needs"
    os.makedirs(folder, exist_ok=True)
    turn = os.open(folder, os.O_RDONLY)
    fcntl.flock(turn, fcntl.LOCK_EX)
    try_lock(os.open(f"{folder}/{own_mib}-{os.environ['GPUQUEUE_RUN_UID']}", os.O_RDWR | os.O_CREAT))
    total_mib = 0
    for name in os.listdir(folder):
        with open(f"{folder}/{name}") as file:
            if try_lock(file, fcntl.LOCK_SH):
                os.unlink(file.name)
            else:
                total_mib += int(name.partition("-")[0])
    os.close(turn)
    return total_mib


if __name__ == "__main__":
    os.environ["EXP_OVERLAP"] = "yes" if overlaps_itself() else ""
    os.environ["EXP_PROMISED_MIB"] = str(promised_mib(int(sys.argv[sys.argv.index("--mib") + 1])))
    train.main()
