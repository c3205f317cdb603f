"""The reason that real programs are given, from what they print and how they end."""

import subprocess
from fnmatch import fnmatchcase

import pytest

from gpuqueue.attempts.failures import diagnose
from tests.failing_programs import OTHER_FAILURES, TRUE_OOMS


def diagnosis_of(program, folder):
    script = f"exec 2>&1; export PYTHONUNBUFFERED=1; {program.write(folder / 'fit.py')}"
    done = subprocess.run(["bash", "-c", script], cwd=folder, capture_output=True, text=True)
    return diagnose(done.stdout, done.returncode, shared=True)


@pytest.mark.parametrize("name", OTHER_FAILURES)
def test_the_reason_is_what_ended_the_program(name, tmp_path):
    found = diagnosis_of(OTHER_FAILURES[name], tmp_path)
    assert fnmatchcase(found.reason, OTHER_FAILURES[name].reason) and not found.oom


@pytest.mark.parametrize("name", TRUE_OOMS)
def test_a_program_that_ended_for_lack_of_gpu_memory_is_known_as_such(name, tmp_path):
    found = diagnosis_of(TRUE_OOMS[name], tmp_path)
    assert fnmatchcase(found.reason, TRUE_OOMS[name].reason) and found.oom
