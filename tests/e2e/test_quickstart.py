"""The quickstart, typed word for word by a new user. test_packaging.py covers its install."""

import re
from pathlib import Path

import pytest

from tests.lab import until

ROOT = Path(__file__).parents[2]
SEPARATOR = "--- next command ---"
# What differs from run to run: the time, the machine's name, and which of two failed jobs ended first.
VARYING = re.compile(r"\d{4}-[\d-]+ [\d:]+|(?<=queue on )[^,]+|(?<=job )\d(?=, which it needs)")


def steps():
    """Return each command of the quickstart, with the lines that it is shown to print."""
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs/quickstart.md").read_text(), re.DOTALL)
    typed = re.split(r"^\$ ", "".join(blocks), flags=re.MULTILINE)[1:]
    return [(command, shown) for command, *shown in map(str.splitlines, typed)]


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_the_quickstart_prints_what_it_shows(lab):
    lab.config.unlink()
    unset = {"GPUQUEUE_URL": None, "GPUQUEUE_STATE_DIR": None}
    (worker, greeting), *second_terminal = steps()
    lab.spawn("first", "bash", "-c", worker, env=unset, cwd=ROOT)
    until(lambda: all(VARYING.sub("", line) in VARYING.sub("", lab.log("first")) for line in greeting))
    until(lambda: [node["state"] for node in lab.json("ls", env=unset)["nodes"]] == ["up"])
    script = "".join(f"{command}\necho '{SEPARATOR}'\n" for command, _ in second_terminal)
    lab.spawn("second", "bash", "-c", script, env=unset, cwd=ROOT).wait()
    outputs = lab.log("second").split(f"{SEPARATOR}\n")[:-1]
    for (command, shown), output in zip(second_terminal, outputs, strict=True):
        printed = VARYING.sub("", output).splitlines()
        if command == "gpuqueue ls":  # a picture of one moment
            assert "fit.py lr=1.5 seed=2" in output
        elif command == "gpuqueue wait":  # progress comes first
            assert printed[-len(shown) :] == [VARYING.sub("", line) for line in shown]
        else:
            assert printed == [VARYING.sub("", line) for line in shown], command
