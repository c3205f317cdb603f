"""What import-linter, whose contracts are in pyproject.toml, cannot check."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "gpuqueue"


@pytest.mark.parametrize("front_end", ["cli", "dashboard", "deploy", "integrations"])
def test_a_front_end_sends_nothing_to_redis_itself(front_end):
    paths = list((PACKAGE / front_end).rglob("*.py"))
    assert paths
    for path in paths:
        assert not re.search(r"connection\.(command|commands|script|session)\(", path.read_text()), path


def test_ls_loads_nothing_that_only_workers_submits_or_the_page_need():
    code = "import sys, gpuqueue.cli.inspect, gpuqueue.cli.render.cluster, gpuqueue.client; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    heavy = (
        "gpuqueue.attempts",
        "gpuqueue.planner",
        "gpuqueue.worker",
        "flask",
        "psutil",
        "rich",
        "rq",
    )
    assert "gpuqueue.client.jobs" in loaded and not [name for name in loaded if name.startswith(heavy)]
