"""Imports point one way: the command line and the dashboard use the client, and only the client uses the store."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FRONT_ENDS = ("gpuqueue/cli", "gpuqueue/integrations", "dashboard", "deploy")
STARTS_A_WORKER = ("gpuqueue/cli/run.py", "gpuqueue/cli/worker.py")
# From the top down, as in docs/architecture.md.
LAYERS = (
    *("cli", "dashboard", "deploy", "integrations", "worker", "client", "snapshots", "planner", "store", "server"),
    *("local", "devices", "attempts", "scheduling", "memory", "security", "model"),
)
STANDS_ALONE = "gpuqueue.snapshots.python_hook."  # it runs inside jobs, so it imports nothing of ours


def sources(*folders):
    found = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    return {str(path.relative_to(ROOT)): list(ast.walk(ast.parse(path.read_text()))) for path in found}


def imported(nodes):
    plain = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return plain + [f"{n.module}.{alias.name}" for n in nodes if isinstance(n, ast.ImportFrom) for alias in n.names]


@pytest.mark.parametrize("banned", ["gpuqueue.store", "gpuqueue.client.store_of", "redis", "rq"])
def test_the_command_line_and_the_dashboard_do_not_import_the_store(banned):
    found = sources(*FRONT_ENDS)
    assert len(found) > 20
    assert not [p for p, nodes in found.items() for name in imported(nodes) if f"{name}.".startswith(f"{banned}.")]


def test_only_the_commands_that_start_a_worker_get_at_a_connection():
    for path, nodes in sources(*FRONT_ENDS).items():
        assert not [node for node in nodes if isinstance(node, ast.Attribute) and node.attr in ("store", "_store")], (
            path
        )
        assert path in STARTS_A_WORKER or "gpuqueue.client.part.connection_for_worker" not in imported(nodes)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_folder_imports_only_from_those_below_it(layer):
    above = tuple(f"gpuqueue.{name}." for name in LAYERS[: LAYERS.index(layer)])
    found = sources(f"gpuqueue/{layer}")
    names = [(path, name) for path, nodes in found.items() for name in imported(nodes)]
    assert names
    assert not [(path, name) for path, name in names if f"{name}.".startswith(above) and STANDS_ALONE not in name]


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
    assert "gpuqueue.client.views" in loaded and not [name for name in loaded if name.startswith(heavy)]
