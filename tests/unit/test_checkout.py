import os
import subprocess

import pytest

from gpuqueue.local import checkout
from gpuqueue.local.checkout import code_version
from tests.checkouts import commit, git


@pytest.fixture
def repo(tmp_path):
    (tmp_path / "sub").mkdir()
    return commit(tmp_path, {"train.py": "one\n"})


def test_each_edit_and_commit_changes_the_version_seen_from_any_folder(repo):
    versions = [code_version(repo / "sub")]
    for text in ("two\n", "six\n", "\0binary", "\0other"):
        (repo / "train.py").write_text(text)
        versions.append(code_version(repo / "sub"))
    git(repo, "commit", "-qam", "Second")
    versions.append(code_version(repo / "sub"))
    assert None not in versions and len(set(versions)) == len(versions)


def test_outputs_and_touched_files_change_neither_the_version_nor_the_index(repo):
    before, index = code_version(repo), (repo / ".git/index").stat()
    (repo / "out.log").write_text("loss")
    os.utime(repo / "train.py", (1, 1))
    assert code_version(repo) == before
    assert (repo / ".git/index").stat().st_mtime_ns == index.st_mtime_ns


def test_no_process_is_started_outside_a_checkout(tmp_path, monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")
    assert code_version(tmp_path) is None


@pytest.mark.parametrize("script", [None, "exit 128", "exec /bin/sleep 600"])
def test_a_git_that_is_missing_fails_or_hangs_gives_no_version(repo, monkeypatch, script):
    if script:
        (repo / "git").write_text(f"#!/bin/sh\n{script}\n")
        (repo / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(repo))
    monkeypatch.setattr(checkout, "TIMEOUT_S", 0.1)
    assert code_version(repo) is None
