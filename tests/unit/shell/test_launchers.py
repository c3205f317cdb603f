import pytest

from gpuqueue.shell.launchers import program_name


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("python -u src/train.py a.py", "train.py"),
        ("timeout -s INT 1h env A=1 nice -n 5 python3 -m lab.fit", "lab.fit"),
        ("uv run --with torch torchrun --nproc_per_node 2 train.py", "train.py"),
        ("python -m torch.distributed.run train.py", "train.py"),
        ("/opt/bin/fairseq train data", "fairseq train"),
        ("nohup", "nohup"),
    ],
)
def test_the_program_is_found_behind_wrappers_and_launchers(command, program):
    assert program_name(command.split()) == program
