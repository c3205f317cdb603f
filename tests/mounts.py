"""A mount that can be made to hang and to answer again, as an NFS server's does."""

import os
import shutil
import signal
import subprocess

from tests.lab import until

CAN_MOUNT = os.getuid() == 0 and bool(shutil.which("bindfs")) and os.access("/dev/fuse", os.W_OK)
NEEDS = "needs root, /dev/fuse and bindfs"


class Mount:
    """Jobs use `path`. The same files are in `behind`, which never hangs."""

    def __init__(self, lab, name="nfs"):
        self.path, self.behind = lab.root / name, lab.root / f"{name}-disk"
        self.path.mkdir()
        self.behind.mkdir()
        options = "attr_timeout=0,entry_timeout=0"
        self._server = lab.spawn(f"{name}-server", "bindfs", "-f", "-o", options, self.behind, self.path)
        lab.on_close(lambda: subprocess.run(["umount", "--lazy", "--no-canonicalize", self.path]))
        until(self.path.is_mount)

    def hang(self):
        self._server.send_signal(signal.SIGSTOP)

    def cut_off(self):
        """Every call then fails at once."""
        self._server.kill()
        self._server.wait()

    def answer(self):
        self._server.send_signal(signal.SIGCONT)
