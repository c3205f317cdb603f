"""A release, installed from this repository's history, for tests that run it beside today's code."""

import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from gpuqueue import Client
from gpuqueue.store.connection import Store

RELEASES = ("315635b", "04f99b7")
FIRST = RELEASES[0]
ROOT = Path(__file__).resolve().parent.parent


@functools.cache
def _installed(commit=FIRST):
    """A temporary folder with the release in `site`. It lasts as long as this process."""
    try:
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"needs the git history, with release {commit} in it")
    folder = tempfile.TemporaryDirectory(prefix="release-")
    source, site = Path(folder.name, "source"), Path(folder.name, "site")
    source.mkdir()
    subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([sys.executable, "-m", "pip", "-q", "install", *offline, "--target", site, source], check=True)
    return folder


class _ReleasedLua(Store):
    """A store that starts, ends and steers jobs with the release's Lua, which knows nothing of the backlog."""

    STEERING = ("cancel", "retry", "hold", "release", "priority")

    def script(self, name, /, raw=b"", bulk=False, **arguments):
        if name not in ("beat", "claim", "finish", *self.STEERING):
            return super().script(name, raw, bulk, **arguments)
        lua = Path(_installed().name, "site/gpuqueue/store/lua")
        library, body = ((lua / f"{part}.lua").read_text() for part in ("lib", name))
        document = json.dumps({key: value for key, value in arguments.items() if value is not None} | {"format": 1})
        result = self.command("EVAL", f"{library}\nreturn conclude((function()\n{body}\nend)())", 0, document, raw)
        if name == "beat":
            result += [[], [], [], [0, 0], 1]  # it knows nothing of updates, jobs across nodes or the last ids
        return (len(arguments["ids"]), result) if name in self.STEERING else result


class Release:
    """The release's commands in a lab. Making one skips the test where the history is absent.

    `env` makes any of the lab's Python processes use the release, as in `lab.start(..., env=release.env)`.
    """

    def __init__(self, lab, commit=FIRST):
        self.lab = lab
        self.site = Path(_installed(commit).name, "site")
        self.env = {"PYTHONPATH": str(self.site)}

    def run(self, *args, env=None, **options):
        return self.lab.run(*args, env=self.env | (env or {}), **options)

    def json(self, *args, env=None, **options):
        return self.lab.json(*args, env=self.env | (env or {}), **options)

    def add(self, node, gpus=None, *flags):
        """Start a released worker, and wait until its node is up."""
        return self.lab.add(node, gpus, *flags, env=self.env)

    def client_with_its_lua(self):
        """Return a client in this process whose changes are the release's, for tests that take many quick steps."""
        client = Client(self.lab.url)
        client.connection = _ReleasedLua(self.lab.url)
        return client

    def python(self, code):
        """Run Python code that imports the release, and return what it prints."""
        options = {"env": self.lab.env | self.env, "cwd": self.lab.work, "text": True}
        return subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, check=True, **options).stdout
