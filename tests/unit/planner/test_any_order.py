"""A plan gives bash's files in every order that its links allow.

The stand-in programs read files that their command lines never name: all that the steps before them have written, less
the other rounds of what repeats.
"""

import itertools
import random

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

# `python pN.py ROUND [--alias A] [--base B]` writes what it finds. Each line of pN.py has a program whose files it
# reads, and how many digits of ROUND they share.
STAND_IN = r"""#!/bin/bash
shopt -s nullglob
found=()
while read -r other digits; do found+=(out/$other.${2:0:digits}*); done < "$1"
[[ $5 != --base ]] || found+=(out/$6.*)
{ echo "${found[*]}"; [[ ! ${found[*]} ]] || cksum "${found[@]}"; } > "out/${1%.py}.$2"
[[ $3 != --alias ]] || echo "${found[*]}" > "out/$4.made"
"""
REPEATS = ["loop", "lines", "function", "script", "read", "background", "background script"]

steps = st.recursive(
    st.lists(st.sampled_from(["launch", "launch", "chain"]), min_size=1, max_size=2),
    lambda inner: st.lists(st.just("launch") | st.tuples(st.sampled_from(REPEATS), inner), min_size=1, max_size=3),
    max_leaves=3,
)


class Writer:
    def __init__(self):
        self.files = {"out/keep": ""}
        self.numbers = itertools.count()

    def block(self, steps, above, depth):
        """Returns the code, in which $k is the round, and the programs that it runs."""
        lines, programs = [], []
        for step in steps:
            seen = above + [(program, depth) for program in programs]
            code, new = self.launch(step, seen) if isinstance(step, str) else self.repeat(*step, seen, depth)
            lines.append(code)
            programs += new
        return "\n".join(lines), programs

    def launch(self, kind, seen):
        name = f"p{next(self.numbers)}"
        self.files[f"{name}.py"] = "".join(f"{program} {digits}\n" for program, digits in seen)
        if kind == "launch":
            return f"python {name}.py $k", [name]
        first = f"python {name}.py ${{k}}1 --alias {name}a$k"
        return f"{first}\npython {name}.py ${{k}}2 --alias {name}b$k --base {name}a$k", [name]

    def repeat(self, kind, steps, seen, depth):
        body, programs = self.block(steps, seen, depth + 1)
        n = next(self.numbers)
        self.files[f"s{n}.sh"] = f"k=$1\n{body}\n"
        enter = f"k=${{k:0:{depth}}}"
        code = {
            "loop": f"for i{n} in 1 2; do {enter}$i{n}\n{body}\ndone",
            "lines": f"{enter}1\n{body}\n{enter}2\n{body}",
            "function": f"f{n}() {{ local k=$1\n{body}\n}}\nf{n} ${{k}}1\nf{n} ${{k}}2",
            "script": f"bash s{n}.sh ${{k}}1\nbash s{n}.sh ${{k}}2",
            "read": f"seq 2 | while read i{n}; do {enter}$i{n}\n{body}\ndone",
            "background": f"for i{n} in 1 2; do ( {enter}$i{n}\n{body}\n) & done; wait",
            "background script": f"bash s{n}.sh ${{k}}1 &\nbash s{n}.sh ${{k}}2 &\nwait",
        }[kind]
        return f"{code}\n{enter}", programs


def allowed_order(plan, choose):
    waits = [{member for gate in step.after for member in plan.gates[gate].members} for step in plan.steps]
    done = []
    while ready := [n for n, members in enumerate(waits) if n not in done and members.issubset(done)]:
        done.append(choose(ready))
    assert len(done) == len(plan.steps)
    return [plan.steps[n] for n in done]


@settings(derandomize=True, max_examples=20, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(steps=steps, seed=st.integers(0, 99))
def test_a_generated_script_makes_the_files_that_bash_makes_in_any_allowed_order(desk, steps, seed):
    (desk.programs / "python").write_text(STAND_IN)
    writer = Writer()
    text = "k=0\n" + writer.block([*steps, "launch"], [], 1)[0]
    desk.reset(writer.files)
    assert not desk.bash(text).stderr
    expected = desk.files()
    desk.reset(writer.files)
    plan = desk.plan(text)
    for choose in (max, random.Random(seed).choice):  # the latest first is the order most unlike bash's
        desk.reset(writer.files)
        desk.bash("\n".join(step.command for step in allowed_order(plan, choose)))
        assert desk.files() == expected, text
