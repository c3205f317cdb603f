import os
import shutil
import subprocess
from collections import Counter

import pytest

from gpuqueue.errors import InputError
from gpuqueue.planner import plan_script

# Records how it was launched in one write, and says so on both its outputs.
STAND_IN = r"""#!/bin/bash
record=$(printf '%q ' "${0##*/}" "$@" "in:${PWD#"$WORK"}"
    for name in ${!EXP_@}; do printf '%q ' "$name=${!name}"; done)
[[ " $* " != *" --stdin "* ]] || record+=$(printf '%q' "$(cat)")
echo "$record" >> "$LAUNCHES"
echo "out $record"
echo "err $record" >&2
[[ " $* " != *" --fail "* ]]
"""


class Desk:
    """A folder to submit from, with stand-ins for the programs that scripts launch."""

    def __init__(self, root):
        self.work, self.record, programs = root / "work", root / "launches", root / "bin"
        programs.mkdir()
        for name in ("python", "python3", "torchrun"):
            (programs / name).write_text(STAND_IN)
            (programs / name).chmod(0o755)
        self.programs = programs
        self.env = {"PATH": f"{programs}:/usr/bin:/bin", "HOME": str(root), "LANG": "C.UTF-8", "EXP_GIVEN": "1"}
        self.env |= {"WORK": str(self.work), "LAUNCHES": str(self.record)}
        self.reset()

    def reset(self, files=()):
        shutil.rmtree(self.work, ignore_errors=True)
        self.work.mkdir()
        self.record.write_text("")
        for name, text in dict(files).items():
            (self.work / name).parent.mkdir(parents=True, exist_ok=True)
            (self.work / name).write_text(text)
            (self.work / name).chmod(0o755)

    def plan(self, text, *args, **options):
        data = text if isinstance(text, bytes) else text.encode()
        plan = plan_script(data, source="jobs.sh", args=args, cwd=str(self.work), env=self.env, **options)
        assert not self.launches(), "something was launched at submit"
        return plan

    def commands(self, text, *args, **options):
        return [step.command for step in self.plan(text, *args, **options).steps]

    def waits(self, text, **options):
        """For each step, the steps that it waits for directly; negative (-1 - index) where they may fail."""
        plan = self.plan(text, **options)
        gates = [[plan.gates[number] for number in step.after] for step in plan.steps]
        return [sorted({n if gate.needs_success else -1 - n for gate in own for n in gate.members}) for own in gates]

    def refusal(self, text, *args, **options):
        with pytest.raises(InputError) as error:
            self.plan(text, *args, **options)
        assert not self.launches()
        assert len(str(error.value).splitlines()) <= 2
        return str(error.value)

    def bash(self, code, *argv, cwd=None, env=None):
        return subprocess.run(
            ["bash", "-o", "pipefail", "-c", code, *argv],
            cwd=cwd or self.work,
            env=env or self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    def run(self, plan, **extra):
        """Runs the steps one by one, as a worker would, and returns their exit statuses."""
        statuses = []
        for step in plan.steps:
            env = {name: value for name, value in {**self.env, **step.env, **extra}.items() if value is not None}
            statuses.append(self.bash(f"{step.prelude}\n{step.command}", cwd=step.cwd, env=env).returncode)
        return statuses

    def launches(self):
        return Counter(self.record.read_text().splitlines())

    def files(self):
        """Lines are sorted, as jobs that share a file write to it in any order."""
        paths = self.work.rglob("*")
        return {os.path.relpath(p, self.work): p.is_file() and sorted(p.read_text().splitlines()) for p in paths}

    def assert_same_as_bash(self, text, *args, files=()):
        self.reset(files)
        self.bash(f"set +o pipefail\n{text}\nwait", "jobs.sh", *args)
        expected = self.launches(), self.files()
        assert expected[0], "the script launches nothing under bash"
        self.reset(files)
        self.run(self.plan(text, *args))
        assert (self.launches(), self.files()) == expected


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path.resolve())
