"""A worker finds a build of the library that its jobs can load, or says why there is none."""

import os
import shutil
import subprocess

import pytest

from gpuqueue.model.environment import WATCH_LIBRARY
from gpuqueue.worker.watch import build
from gpuqueue.worker.watch.loading import Library

BASH = shutil.which("bash")
GOOD_BUILD = build.HERE / build.built_name()


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Where the install has its build. There is none yet."""
    monkeypatch.setattr(build, "HERE", tmp_path / "site packages")
    build.HERE.mkdir()
    return build.HERE / build.built_name()


@pytest.fixture
def state(tmp_path):
    (tmp_path / "state").mkdir()
    return tmp_path / "state"


@pytest.fixture
def noexec_state(state):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "noexec", "tmpfs", state], capture_output=True).returncode:
        pytest.skip("needs leave to mount")
    yield state
    subprocess.run(["umount", "--lazy", state], check=True)


@pytest.fixture
def no_compiler(monkeypatch):
    monkeypatch.setattr(build, "system_compiler", lambda: None)
    monkeypatch.setattr(build, "find_spec", lambda _: None)


def reaches_a_job(library, state):
    attempt = state / "attempt"
    attempt.mkdir()
    library.put_in(attempt)
    env = {"LD_PRELOAD": attempt / WATCH_LIBRARY, "PATH": os.defpath}
    maps = subprocess.run(["cat", "/proc/self/maps"], env=env, capture_output=True, text=True).stdout
    return not library.problem and str((attempt / WATCH_LIBRARY).resolve()) in maps


def test_the_installed_build_needs_no_compiler(installed, state, no_compiler):
    shutil.copy(GOOD_BUILD, installed)
    assert reaches_a_job(Library(state, BASH), state)


def test_jobs_get_the_library_after_an_upgrade_has_deleted_it(installed, state):
    shutil.copy(GOOD_BUILD, installed)
    library = Library(state, BASH)
    installed.unlink()
    assert reaches_a_job(library, state)


def test_a_copy_that_was_deleted_from_the_state_folder_is_written_again(installed, state):
    shutil.copy(GOOD_BUILD, installed)
    library = Library(state, BASH)
    (state / WATCH_LIBRARY).unlink()
    assert reaches_a_job(library, state)


@pytest.mark.slow
def test_a_missing_build_is_made_in_the_state_folder(installed, state):
    assert reaches_a_job(Library(state, BASH), state)
    assert not installed.exists()


@pytest.mark.slow
def test_a_build_for_another_kind_of_machine_is_made_again(installed, state):
    data = bytearray(GOOD_BUILD.read_bytes())
    data[18:20] = b"\x02\x00"  # the ELF header's machine: SPARC
    installed.write_bytes(data)
    assert reaches_a_job(Library(state, BASH), state)


def test_a_build_of_older_source_is_never_taken(installed, state, no_compiler):
    for stale in (installed.with_name("library.0123456789ab.so"), state / WATCH_LIBRARY):
        shutil.copy(GOOD_BUILD, stale)
    assert Library(state, BASH).problem


def test_with_nothing_that_loads_the_worker_logs_the_cause_and_the_next_step(installed, state, no_compiler, caplog):
    installed.write_bytes(b"no library")
    assert Library(state, BASH).problem
    assert all(part in caplog.text for part in ("jobs are not watched", "no working C compiler", "Install gcc"))


@pytest.mark.parametrize("name", ["my state", "my:state"])
def test_a_state_folder_that_ld_preload_cannot_name_is_blamed(installed, tmp_path, name):
    shutil.copy(GOOD_BUILD, installed)
    (tmp_path / name).mkdir()
    assert "a space or a colon. Set GPUQUEUE_STATE_DIR" in Library(tmp_path / name, BASH).problem


@pytest.mark.root
def test_on_a_noexec_disk_jobs_get_the_installed_file(installed, noexec_state, no_compiler):
    shutil.copy(GOOD_BUILD, installed)
    assert reaches_a_job(Library(noexec_state, BASH), noexec_state)


@pytest.mark.root
@pytest.mark.slow
def test_a_noexec_disk_is_blamed_when_a_new_build_does_not_load(installed, noexec_state):
    assert "noexec? Set GPUQUEUE_STATE_DIR" in Library(noexec_state, BASH).problem
