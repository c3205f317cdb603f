"""What is installed, from a wheel or from git, runs without the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[2]
SHIPPED = ("gpuqueue", "worker", "dashboard", "deploy", "hydra_plugins")
GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]


def files_in(folder):
    found = (Path(parent, name) for parent, _, names in os.walk(folder, followlinks=True) for name in names)
    return {path.relative_to(folder) for path in found if "__pycache__" not in path.parts}


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_is_whole_and_runs_a_job(bare_lab, origin):
    lab = bare_lab
    source, target = lab.root / "source", lab.root / "site"
    for name in SHIPPED:
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "-q"]
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    if origin == "wheel":
        subprocess.run([*pip, "wheel", *offline, "-w", lab.root, source], check=True)
        (package,) = lab.root.glob("*.whl")
    else:
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
            subprocess.run([*GIT, *words], cwd=source, check=True)
        package = f"git+{source.as_uri()}"
    subprocess.run([*pip, "install", *offline, "--no-compile", "--target", target, package], check=True)
    shutil.rmtree(source)

    assert files_in(target / "gpuqueue") == files_in(ROOT / "gpuqueue")
    assert files_in(target / "hydra_plugins") == {Path("gpuqueue_launcher.py")}  # an __init__.py would hide the others
    assert not (target / "worker").exists() and not (target / "dashboard").exists()
    (lab.work / "jobs.sh").write_text("for seed in 1 2; do python train.py --seed $seed; done\n")
    env = {"PYTHONPATH": target, "PYTHONVERBOSE": 1}
    done = lab.run("run", "-f", "jobs.sh", "--simulate", "24G", env=env)
    assert "2 succeeded" in done.stdout
    assert str(target / "gpuqueue/worker/loop.py") in done.stderr and str(ROOT / "worker") not in done.stderr
