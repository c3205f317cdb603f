"""Every way to install gpuqueue builds its C library, and what is installed runs without the checkout."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpuqueue.worker.watch import build
from tests.checkouts import commit

pytestmark = pytest.mark.slow
needs_compiler = pytest.mark.skipif(not build.system_compiler(), reason="needs a C compiler")

ROOT = Path(__file__).resolve().parents[2]
SHIPPED = ("gpuqueue", "worker", "dashboard", "deploy", "hydra_plugins")
NOT_INSTALLED = {"__pycache__", ".clang-format"}
PIP = [sys.executable, "-m", "pip"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]
USERS_HOME = os.path.expanduser("~")  # which has pip's settings and cache; each test gets a new home
COMPILERS = ("cc", "gcc", "clang")


@pytest.fixture
def source(tmp_path):
    """A clean checkout."""
    folder, built = tmp_path / "source", shutil.ignore_patterns("__pycache__", "*.so")
    for name in SHIPPED:
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=built)
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture
def no_compiler(tmp_path):
    """An environment in which every compiler fails, as one without glibc's headers does."""
    (tmp_path / "bin").mkdir()
    for name in COMPILERS:
        (tmp_path / "bin" / name).symlink_to(shutil.which("false"))
    return os.environ | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "CC": ""}


def files_in(folder):
    found = (Path(parent, name) for parent, _, names in os.walk(folder, followlinks=True) for name in names)
    return {path.relative_to(folder) for path in found if NOT_INSTALLED.isdisjoint(path.parts)}


def ask_backend(source, call, env=None):
    """Call the build backend as pip does, and return its answer as text."""
    words = [sys.executable, "-c", f"from setuptools import build_meta; print(build_meta.{call})"]
    done = subprocess.run(words, cwd=source, env=env, stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout.splitlines()[-1]


def make_wheel(source):
    subprocess.run([*PIP, "wheel", *OFFLINE, "-w", source.parent, source], check=True)
    (wheel,) = source.parent.glob("*.whl")
    return wheel


def make_sdist(source):
    return source.parent / ask_backend(source, "build_sdist('..')")


def make_git_url(source):
    return f"git+{commit(source, {}).as_uri()}"


def output_after_an_edit(lab, site, env):
    """Return what a job prints whose program is edited after the submit, with gpuqueue from `site`."""
    env = {"PATH": env["PATH"], "CC": None, "PYTHONPATH": site}
    (lab.work / "fit.py").write_text("print('submitted')")
    (job,) = lab.submit("python fit.py\n", "--gpus", 0, env=env)
    (lab.work / "fit.py").write_text("print('edited')")
    lab.add("a", env=env | {"PYTHONVERBOSE": 1})
    lab.client.wait(job, timeout=60)
    assert str(site / "gpuqueue/worker/loop.py") in lab.log("a") and str(ROOT / "worker") not in lab.log("a")
    return lab.client.logs(job)


@pytest.mark.parametrize("make_package", [make_wheel, make_sdist, make_git_url])
def test_an_installed_copy_is_whole_and_watches_a_job(lab, source, no_compiler, make_package):
    site = lab.root / "site"
    subprocess.run([*PIP, "install", *OFFLINE, "--no-compile", "--target", site, make_package(source)], check=True)
    shutil.rmtree(source)

    assert files_in(site / "gpuqueue") == files_in(ROOT / "gpuqueue")
    assert files_in(site / "hydra_plugins") == {Path("gpuqueue_launcher.py")}  # an __init__.py would hide the others
    assert not (site / "worker").exists() and not (site / "dashboard").exists()
    assert output_after_an_edit(lab, site, no_compiler) == "submitted\n"


def test_a_wheel_is_for_this_platform_and_any_python_3(source):
    assert make_wheel(source).name.endswith(f"-py3-none-linux_{platform.machine()}.whl")


def test_an_editable_install_replaces_the_builds_in_the_checkout(source):
    watch = source / "worker/watch"
    for name in (build.built_name(), "library.0123456789ab.so"):
        (watch / name).write_text("from another machine, or of older source")
    ask_backend(source, "build_editable('..')")
    assert {path.name: path.read_bytes()[:4] for path in watch.glob("*.so")} == {build.built_name(): b"\x7fELF"}


@needs_compiler
@pytest.mark.parametrize("kind", ["wheel", "editable"])
def test_ziglang_is_asked_for_only_where_no_compiler_works(source, no_compiler, kind):
    call = f"get_requires_for_build_{kind}()"
    assert "ziglang" in ask_backend(source, call, no_compiler)
    assert "ziglang" not in ask_backend(source, call)


@needs_compiler
@pytest.mark.parametrize("first", range(4))
def test_the_first_compiler_that_works_is_taken(tmp_path, monkeypatch, first):
    real, *flags = build.system_compiler()
    names = ["own-cc", *COMPILERS]
    for number, name in enumerate(names):
        works = f'PATH={os.defpath} exec {shutil.which(real)} {" ".join(flags)} "$@"'
        (tmp_path / name).write_text(f"#!/bin/sh\n{works if number >= first else 'exit 1'}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CC", "own-cc")
    assert build.system_compiler() == [names[first]]


@pytest.mark.timeout(600)  # ziglang unpacks to 400 MB, which takes minutes on a busy machine
def test_without_a_compiler_pip_fetches_ziglang_and_jobs_are_watched(lab, source, no_compiler):
    site, env = lab.root / "site", no_compiler | {"HOME": USERS_HOME}
    if subprocess.run([*PIP, "index", "versions", "--retries=0", "--timeout=10", "ziglang"], env=env).returncode:
        pytest.skip("needs a package index with ziglang")
    subprocess.run([*PIP, "install", "--no-deps", "--target", site, source], env=env, check=True)
    assert output_after_an_edit(lab, site, no_compiler) == "submitted\n"


@pytest.mark.parametrize("flags", [[], ["-e"]])
def test_where_nothing_can_compile_the_install_fails_with_the_next_step(source, no_compiler, tmp_path, flags):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['ziglang'] = None")  # in case it is installed
    words = [*PIP, "install", *OFFLINE, "--prefix", tmp_path / "site", "--ignore-installed", *flags, source]
    done = subprocess.run(words, env=no_compiler | {"PYTHONPATH": tmp_path}, capture_output=True, text=True)
    assert done.returncode and re.search(r"no working C compiler was found.*\s+Install gcc", done.stderr)
