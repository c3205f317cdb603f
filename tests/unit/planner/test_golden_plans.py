"""Each script in golden/ ends with the plan that it gives, written as comments.

A script's first line may hold arguments for `plan_script`, as `# with: {"lines": true}`. After a deliberate change to
the planner, run these tests with UPDATE_GOLDEN=1 and review the diff.
"""

import json
import os
from pathlib import Path

import pytest

from gpuqueue.errors import InputError

SCRIPTS = sorted(Path(__file__).with_name("golden").glob("*.sh"))
HEADING = "\n# The plan:\n"
FILES = {
    "env.sh": "export EXP_DATA=/data/images\nwidth=512\n",
    "inner.sh": 'python train.py --model "$1"\npython train.py --model "$1" --amp\n',
    "models.txt": "vit 64\nvgg 32\n",
    "configs/large.yaml": "",
    "configs/small.yaml": "",
    "runs/1/done": "",
}


def describe(plan, cwd):
    for number, step in enumerate(plan.steps):
        yield f"{number}. {step.name} (line {step.line})"
        yield f"   command: {step.command}"
        if step.cwd != cwd:
            yield f"   cwd: {step.cwd}"
        for field in ("prelude", "env", "options", "hints"):
            if value := getattr(step, field):
                yield f"   {field}: {json.dumps(value, sort_keys=True, ensure_ascii=False)}"
        for gate in (plan.gates[index] for index in step.after):
            outcome = "succeed" if gate.needs_success else "end"
            yield f"   after {list(gate.members)} {outcome}: {gate.reason}"
    for note in plan.notes:
        yield f"note: {note}"


def plan_as_comments(desk, script):
    first_line = script.partition("\n")[0]
    options = json.loads(first_line.removeprefix("# with:")) if first_line.startswith("# with:") else {}
    try:
        plan = desk.plan(script, *options.pop("args", ()), **options)
        text = "\n".join(describe(plan, str(desk.work)))
    except InputError as error:
        text = f"refused: {error}"
    lines = text.replace(str(desk.work), "WORK").split("\n")
    return "".join(f"# {line}\n" for line in lines)


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: path.stem)
def test_a_script_gives_its_golden_plan(desk, path):
    script, _, expected = path.read_text("utf-8").partition(HEADING)
    desk.reset(FILES)
    actual = plan_as_comments(desk, script)
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(script + HEADING + actual, "utf-8")
        expected = actual
    assert actual == expected
