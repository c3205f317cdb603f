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
        ("bash quiet.sh", ""),
    ],
)
def test_a_container_is_seen_in_a_command_or_in_its_script(tmp_path, command, program):
    write(tmp_path, {"go.sh": "set -e\n  apptainer exec --nv a.sif python fit.py", "quiet.sh": "# docker run image"})
    assert NameFinder(os.environ).of(command, "", str(tmp_path)).unseen_program == program
