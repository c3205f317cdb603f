"""A `mkdir` below a job runs at submit only where that comes to the same as in bash."""

import pytest

# make.py makes `tmp` without naming it. A run with --out skips its work if that folder is there.
PYTHON = r"""#!/bin/bash
echo "$*" >> "$LAUNCHES"
[[ $1 != make.py ]] || mkdir tmp
[[ $2 != --out || -e $3 ]] || { mkdir -p "$3"; echo trained > "$3/model"; }
"""


@pytest.mark.parametrize(
    "text",
    [
        "python make.py\nmkdir tmp/backup\ncp cfg tmp/backup",
        "python make.py\nmkdir tmp/a || exit 1\nmkdir tmp/a/b\ncd tmp/a/b\npython b.py > out",
        "python a.py --out runs/a\nmkdir -p runs/a/eval\npython b.py > runs/a/eval/out",
        "set -e\npython a.py --out r\n[ -d r ] || mkdir r\nif [ ! -d r ]; then mkdir r; fi\npython b.py > r/out",
    ],
)
@pytest.mark.parametrize("dry_run", [False, True])
def test_it_waits_for_the_job_that_makes_the_folder_around_it(desk, text, dry_run):
    (desk.programs / "python").write_text(PYTHON)
    if dry_run:
        assert any(command.startswith("mkdir") for command in desk.commands(text, dry_run=True))
    else:
        desk.assert_same_as_bash(text, files={"cfg": "1"})


@pytest.mark.parametrize("lines", ["mkdir -p runs/$s/eval", "mkdir $s $s/eval", "mkdir $s; mkdir $s/eval"])
@pytest.mark.parametrize("dry_run", [False, True])
def test_rounds_that_make_their_own_folders_stay_side_by_side(desk, lines, dry_run):
    assert desk.waits(f"for s in a b; do {lines}; python t.py --out runs/$s; done", dry_run=dry_run) == [[], []]
