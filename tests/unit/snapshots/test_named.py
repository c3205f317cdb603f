import os

import pytest

from gpuqueue.snapshots.named import NameFinder
from tests.checkouts import write


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("docker run --rm image python fit.py", "docker"),
        ("sudo /usr/bin/podman --remote exec box python fit.py", "podman"),
        ("bash go.sh", "apptainer"),
        ("python fit.py --backend docker", ""),
        ("python ask.py --prompt 'How does docker run a program?'", ""),
        ("python ask.py --prompt 'Explain (docker run) briefly'", ""),
        ("bash -c 'cd data; A=1 docker run image'", "docker"),
        ("srun -n 2 singularity exec a.sif python fit.py", "singularity"),
        ("bash quiet.sh", ""),
    ],
)
def test_a_container_is_seen_in_a_command_or_in_its_script(tmp_path, command, program):
    write(tmp_path, {"go.sh": "set -e\n  apptainer exec --nv a.sif python fit.py", "quiet.sh": "# docker run image"})
    assert NameFinder(os.environ).of(command, "", str(tmp_path)).unseen_program == program


@pytest.mark.parametrize(
    ("command", "is_notebook"),
    [
        ("uv run jupyter lab --no-browser", True),
        ("/opt/env/bin/jupyter-notebook", True),
        ("jupyter nbconvert --execute a.ipynb", False),
        ("python fit.py --name jupyter-notebook --tags jupyter lab", False),
        ("python ask.py --prompt 'Explain this; jupyter notebook or lab?'", False),
    ],
)
def test_only_a_command_that_starts_jupyter_is_a_notebook(tmp_path, command, is_notebook):
    assert NameFinder(os.environ).of(command, "", str(tmp_path)).is_notebook == is_notebook
