"""Kinds keep the names that release 0.2.0 gave them.

Estimates are stored under these names, so a changed name loses all that was measured for it. Add cases to
golden_kinds.jsonl freely, but never edit one to make this test pass.
"""

import json
from pathlib import Path

import pytest

from gpuqueue.memory.fingerprint import Kinds

CASES = [json.loads(line) for line in Path(__file__).with_name("golden_kinds.jsonl").read_text("utf-8").splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: ascii(case["command"][:50]))
def test_a_kind_keeps_its_name_and_signature(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the folder is part of the name, so it is given as "."
    for name, text in case.get("files", {}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, "utf-8")
    kinds = Kinds("ada", case.get("env", {}))
    for command in case.get("file_steps", ()):
        kinds.note_file_step(command)

    kind = kinds.of(case["command"], ".", case.get("prelude", ""), case.get("env_changes", {}))

    assert kind.name == case["name"]
    if "program" in case:
        assert (kind.signature.program, kind.signature.shape) == (case["program"], case["shape"])
        assert [list(number) for number in kind.signature.numbers] == case["numbers"]
    else:
        assert kind.signature is None
