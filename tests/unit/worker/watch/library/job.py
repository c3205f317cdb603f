"""A job without a queue: a project, and an attempt's folder as a worker makes it, with real programs to run in them."""

import os
import shutil
import subprocess
import sys

from gpuqueue.files.records import Use
from gpuqueue.local import watch_table
from gpuqueue.model.environment import WATCH_LIBRARY
from gpuqueue.worker.watch import findings

ATTEMPT = "7.1"
# For a program that calls the C library by itself, which it finds in the same order as a compiled program does.
LIBC = "import ctypes, os\nlibc = ctypes.CDLL(None, use_errno=True)\n"


def write(folder, files):
    """Write texts by their paths. One that starts with #! can be run."""
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        if text.startswith("#!"):
            path.chmod(0o755)


class Job:
    def __init__(self, place, library, runtime):
        """`runtime` has the libraries that a sanitized build needs ahead of it."""
        self.root, self.folder = place / "project", place / "attempt"
        self.copy, self.library = place / "copy", self.folder / WATCH_LIBRARY
        self._built, self._runtime = library, runtime
        self.root.mkdir()
        self.plain_env = {"PATH": os.environ["PATH"], "HOME": str(place), "LC_ALL": "C"}
        self.plain_env |= {"ASAN_OPTIONS": "detect_leaks=0"}  # those would be the leaks of bash and Python
        self.env = {}

    def submit(self, files=None, *, live=(), cards="1,2", uuids="", checks_order=False, **more):
        """Write the files and freeze them. With None there is no snapshot. `live` has modules that are left out.

        `more` has further settings for the table.
        """
        for folder in (self.folder, self.copy):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(exist_ok=True)
        roots, entries = [self.root], {}
        if files is not None:
            write(self.root, files)
            for name in files:
                copy = self.copy / name
                (copy.parent / ("__pycache__" if name.endswith(".py") else "")).mkdir(parents=True, exist_ok=True)
                shutil.copy2(self.root / name, copy)
            (self.folder / "0").symlink_to(self.copy)
            roots, entries = [self.root, self.root], watch_table.path_entries(0, files, live)
        settings = {"attempt": ATTEMPT, "cards": cards, "uuids": uuids, "batch": "b", "program": "p", **more}
        settings |= {f"root{number}": str(root) for number, root in enumerate(roots)}
        settings |= {"checks_order": "1"} if checks_order else {}
        table = watch_table.encode_paths(entries) + watch_table.encode_settings(settings)
        (self.folder / watch_table.TABLE).write_bytes(table)
        for name in (*findings.RECORD_FILES, "empty"):
            (self.folder / name).touch()
        self.library.symlink_to(self._built)
        self.env = self.plain_env | {"LD_PRELOAD": self.preload(self.library), "CUDA_VISIBLE_DEVICES": cards}

    def preload(self, *libraries):
        """Return a value for LD_PRELOAD."""
        return ":".join(map(str, (*self._runtime, *libraries)))

    def edit(self, files):
        write(self.root, files)

    def by_hand(self, script):
        """Run a bash script in the project, outside the job."""
        return self.bash(script, env=self.plain_env)

    def start(self, *words, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        defaults = {"cwd": self.root, "env": self.env, "text": True, "start_new_session": True, **pipes}
        return subprocess.Popen(list(map(str, words)), **defaults | options)

    def finish(self, process):
        """Return what a program prints. It must succeed, and no process of it may print an error or a report."""
        output, errors = process.communicate()
        assert (process.returncode, errors) == (0, ""), f"{errors}\n{output}"
        assert "Sanitizer" not in output and "runtime error:" not in output
        return output

    def run(self, *words, **options):
        return self.finish(self.start(*words, **options))

    def bash(self, script, *words, **options):
        """In the script, `python` is that of the tests."""
        script = f'python() {{ "{sys.executable}" -S "$@"; }}\n{script}'
        return self.run("bash", "-euc", script, "bash", *words, **options)

    def python(self, program, *words, **options):
        return self.run(sys.executable, "-Sc", program, *words, **options)

    def records(self, file):
        """Return each record's use, its path from the root, and the file's size. Closings are left out."""
        found = (record for record in findings.records(self.folder / file) if record.use != Use.CLOSE)
        return [(one.use, one.path.removeprefix(f"{self.root}/"), one.stamp.size) for one in found]

    @property
    def flags(self):
        table = watch_table.decode((self.folder / watch_table.TABLE).read_bytes())
        return {key[1:] for key, state in table.items() if state == watch_table.State.RAISED}

    @property
    def edits(self):
        """The texts that were set aside, by their paths."""
        folder = self.root / ".gpuqueue/edits" / ATTEMPT
        return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}

    def live(self, name):
        return (self.root / name).read_text()
