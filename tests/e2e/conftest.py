import pytest

from tests.slurm import Slurm


@pytest.fixture
def slurm(lab):
    """Slurm's commands, in a lab that has one node with two cards."""
    lab.add("a", "24G,24G", "--cpus=8")
    return Slurm(lab)
