"""Each test that takes `job` runs twice: with the library as it is installed and, as a slow one, under sanitizers."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

from gpuqueue.worker.watch import build
from tests.unit.worker.watch.library.job import Job

SANITIZE = (
    *("-Wall", "-Wextra", "-Werror", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"),
    "-fno-sanitize=nonnull-attribute",  # a program's NULL path is passed on, for the kernel to refuse
)


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    """Return a function that compiles a file of programs/ with some flags, and returns the result's path."""

    @cache
    def compile_once(name, *flags):
        if not shutil.which("cc"):
            pytest.skip("needs a C compiler")
        target = tmp_path_factory.mktemp("program") / name
        source = Path(__file__).with_name("programs") / f"{name}.c"
        subprocess.run(["cc", "-D_GNU_SOURCE", "-pthread", "-o", target, source, *flags], check=True)
        return target

    return compile_once


@pytest.fixture(scope="session")
def plain_library(tmp_path_factory):
    installed = build.HERE / build.built_name()
    return installed if installed.exists() else build.build_in(tmp_path_factory.mktemp("plain"))


@pytest.fixture(scope="session")
def sanitizer_runtime():
    """The path of AddressSanitizer's own library."""
    found = shutil.which("cc") and subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    if not found or not os.path.isabs(found):
        pytest.skip("needs GCC with AddressSanitizer")
    return found


@pytest.fixture(scope="session")
def sanitized_library(tmp_path_factory, sanitizer_runtime):
    target = tmp_path_factory.mktemp("sanitized") / "library.so"
    build.build(target, SANITIZE)
    assert b"__asan_report" in target.read_bytes()
    return target


@pytest.fixture
def plain_job(tmp_path, plain_library):
    """For the few tests that a sanitizer would spoil."""
    return Job(tmp_path, plain_library, [])


@pytest.fixture(params=["plain", pytest.param("sanitized", marks=pytest.mark.slow)])
def job(request, tmp_path):
    runtime = [request.getfixturevalue("sanitizer_runtime")] if request.param == "sanitized" else []
    return Job(tmp_path, request.getfixturevalue(f"{request.param}_library"), runtime)


@pytest.fixture
def small_disk():
    """Return a function that mounts a small disk on a folder. That returns another, which fills the disk."""
    mounted = []

    def mount(folder):
        folder.mkdir(exist_ok=True)
        if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder], capture_output=True).returncode:
            pytest.skip("needs root, with leave to mount a tmpfs")
        mounted.append(folder)
        return lambda: subprocess.run(["cp", "/dev/zero", folder / "filler"], capture_output=True)

    yield mount
    for folder in mounted:
        subprocess.run(["umount", "--lazy", folder], check=True)
