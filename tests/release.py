"""A release, installed from this repository's history, for tests of an upgrade."""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.lab import until

RELEASES = ("315635b", "04f99b7")
FIRST = RELEASES[0]
ROOT = Path(__file__).resolve().parent.parent


@functools.cache
def _installed(commit):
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


def site_of(commit):
    """The folder from which Python can import the release."""
    return Path(_installed(commit).name, "site")


def install_todays_code(lab):
    """Put today's code where the lab's releases are, as pip would. Their jobs and processes then find it there."""
    for site in lab.root.glob("release-*"):
        site.unlink()
        site.symlink_to(ROOT)


class Release:
    """The release's commands in a lab. Making one skips the test where the history is absent.

    `env` makes any of the lab's Python processes use the release, as in `lab.start(..., env=release.env)`.
    """

    def __init__(self, lab, commit=FIRST):
        self.lab = lab
        self.site = lab.root / f"release-{commit}"
        if not self.site.exists():
            self.site.symlink_to(site_of(commit))
        self.env = {"PYTHONPATH": str(self.site)}

    def run(self, *args, env=None, **options):
        return self.lab.run(*args, env=self.env | (env or {}), **options)

    def json(self, *args, env=None, **options):
        return self.lab.json(*args, env=self.env | (env or {}), **options)

    def add(self, node, gpus=None, *flags):
        """Start a released worker, and wait until it has joined."""
        worker = self.lab.start_worker(node, gpus, *flags, env=self.env)
        until(lambda: worker.poll() is not None or " offers " in self.lab.log(node), what=f"{node} to join")
        assert worker.poll() is None, self.lab.log(node)
        return worker

    def python(self, code):
        """Run Python code that imports the release, and return what it prints."""
        options = {"env": self.lab.env | self.env, "cwd": self.lab.work, "text": True}
        return subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, check=True, **options).stdout
