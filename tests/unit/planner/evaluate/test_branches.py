"""A test of files below a launch gives bash's answer, or the script is refused."""

import pytest

# Makes the file after -m and deletes the one after -x, under flags that do not say so. `make.py` names neither.
PYTHON = r"""#!/bin/bash
echo "$* in:${PWD#"$WORK"} $EXP_A" >> "$LAUNCHES"
[[ $1 != make.py ]] || { mkdir -p out; echo ok > out/made; rm -f old; }
while (($#)); do
    [[ $1 != -m ]] || { mkdir -p "$(dirname "$2")"; echo ok >> "$2"; }
    [[ $1 != -x ]] || rm "$2"
    [[ $1 != --fail ]] || exit 1
    shift
done
"""
FILES = {"old": "old", "kept": "kept", "empty": "", "runs/2/done": "", "inner.sh": "python inner.py"}


@pytest.fixture(autouse=True)
def _programs_that_make_files(desk):
    (desk.programs / "python").write_text(PYTHON)


@pytest.mark.parametrize(
    "test",
    [
        "[ -f out/made ]",
        "[ ! -f out/made ]",
        "! [ -d out ]",
        "test -s out/made",
        "[ -f never ]",
        "[ -f old ]",
        "[ -f out/m* ]",
        "[ -f kept -a -e out ]",
        "[ -f kept ] && [ -f out/made ]",
        "[ -f never ] || test -f out/made",
        "[ $x = 1 ] && { [ -f never ] || [ -d out ]; }",
        "( [ -f never ] || [ -d out ] )",
        "[[ -f out/made ]]",
        "[[ -f out/$(basename a/made) ]]",
        "[[ ! -e $blanks ]]",
        "[[ -f out/made && $x == 2* ]]",
        "[[ $x = 1 || -f out/made && -f never ]]",
        "[[ -d out && ! ( -f never || $x =~ ^(2|3)$ ) ]]",
        "[[ out/made -nt never ]]",
        "[ -f out/made ] && ((x > 0))",
        "[ -f out/made ] && grep -q ok out/made",
        "grep -q ok out/$(basename a/made)",
    ],
)
@pytest.mark.parametrize(
    "form", ["if TEST; then python a.py; else python b.py; fi", "TEST && python a.py", "TEST || cp kept copy"]
)
def test_a_test_below_a_launch_gets_bashs_answer(desk, test, form):
    text = f"x=1 blanks='a b'\npython make.py\n{form.replace('TEST', test)}\npython last.py"
    desk.assert_same_as_bash(text, files=FILES)


@pytest.mark.parametrize(
    "text",
    [
        "if [ -f never ]; then python a.py; elif [ -d out ]; then python b.py; else python c.py; fi",
        "if false; then python a.py; elif [ -d out ]; then python b.py; fi",
        "if [ -d out ]; then if [ -f never ]; then python a.py; else python b.py; fi; python c.py; fi",
        "if [ ! -f new ]; then python a.py -m new; python b.py; fi",
        "[ -d out ] && python a.py --fail || python b.py",
        "[ -f never ] && python a.py || python b.py",
        "[ -f never ] || python a.py && python b.py",
        "python a.py -m new && [[ -f new ]] && python b.py",
        "python a.py -m new && ! [ -f new ] || python b.py",
        "python a.py || [ ! -f kept ] && python b.py",
        "python a.py || [[ 1 = 2 ]] && python b.py",
        "cd . && [ -d out ] && python a.py",
        "{ [ -f never ] && python a.py; } || python b.py",
        "if [ -d out ]; then mkdir out/sub; fi",
        "if [ -f never ]; then mkdir sub; python a.py; fi",
        "if [ -d out ]; then echo yes; else echo no; fi > answer",
        "if [ -d out ]; then python a.py; fi | tee answer",
        "if [ -d out ]; then (cd out; python a.py); fi",
        "if [ -d out ]; then bash inner.sh; fi",
        "if [ -d out ]; then f=out/made; export EXP_A=1; python a.py ${f%e}; unset EXP_A; fi",
        "if [ -d out ]; then for s in 1 2; do python a.py $s & done; wait; fi; for s in 3; do python b.py $s; done",
        "x=1; if [ -d out ]; then [ $x = 2 ] && python a.py; python b.py; fi",
        "score() { if [ -f $1 ]; then python a.py $1; fi; }; score out/made; score never",
        "score() { [ -f $1 ] || return 0; python a.py $1; }; score out/made; score never",
        "for f in out/made never; do [ -f $f ] || continue; python a.py $f; python b.py $f; done",
        "for f in out/made never; do if [ ! -f $f ]; then echo no; continue; fi; n=$f.x; python a.py $n; done",
        "for s in 1 2; do python a.py -m r/1; [[ -f r/$s ]] && python b.py $s; done",
        "for s in 1 2; do python a.py -m r/$s; done; for s in 1 2 3; do [ -f r/$s ] || python a.py -m r/$s; done",
        "for s in 1 2; do [ -f cache ] || python a.py -m cache; python b.py $s; done",
        "for s in 1 2 3; do if [ -f r/$((s - 1)) ]; then python b.py -m r/$s; else python a.py -m r/$s; fi; done",
        "for s in 1 2; do if [ ! -f new ]; then python a.py -m new; python b.py $s; fi; done",
        "until [ -f new ]; do python a.py -m new; done",
        "while [ ! -d out ]; do python a.py; done",
        "while [ -f kept ]; do python a.py -x kept; done",
        "set -e; [ -f never ] && python a.py; [ -d out ]; python b.py",
        "[ -d out ] || { echo 'no output'; exit 1; }",
    ],
)
def test_the_lines_under_a_test_run_as_in_bash(desk, text):
    desk.assert_same_as_bash(f"python make.py\n{text}\npython last.py", files=FILES)


def test_a_step_under_a_test_waits_for_the_launch_and_holds_up_the_next(desk):
    text = "python train.py -m scene\nif [ -d scene ]; then cp a scene/; fi\npython grade.py"
    assert desk.commands(text)[1] == "if [ -d scene ]; then cp a scene/; fi"
    assert desk.waits(text)[1] == [-1]
    assert -2 in desk.waits(text)[2]


@pytest.mark.parametrize("options", [{}, {"parallel": True}])
def test_a_test_waits_even_for_a_launch_that_it_repeats(desk, options):
    text = "python train.py --seed 1\n[ -f best ] || python train.py --seed 2"
    assert desk.waits(text, options=options) == [[], [-1]]


@pytest.mark.parametrize(
    "line", ["[ -f best ] || exit 1", "if [ -f best ]; then python b.py; else exit 2; fi", "set -e; test -f best"]
)
def test_a_test_that_stops_the_script_must_succeed_for_the_lines_below(desk, line):
    plan = desk.plan(f"python a.py\n{line}\npython a.py again")
    assert desk.run(plan)[1] != 0
    assert any(plan.gates[n].needs_success and 1 in plan.gates[n].members for n in plan.steps[2].after)


def test_a_launch_under_a_test_keeps_its_gpus_and_its_estimate(desk):
    _, step = desk.plan("python a.py\n[ -f best ] && torchrun --nproc_per_node 2 b.py  # gpuqueue: --mem 1G").steps
    assert (step.hints["gpus"], step.options) == (2, {"mem": 1024})
    assert step.measured_as == "torchrun --nproc_per_node 2 b.py"


SWEEPS = [
    "for s in 1 2 3 4; do if [ -f runs/$s/done ]; then continue; fi; python t.py --out runs --seed $s; done",
    "for s in 1 2 3 4; do [ -f runs/$s/done ] || python t.py --seed $s; done",
    "for s in 1 2 3 4; do [[ -e runs/$s/done ]] && echo skip && continue; n=$((n + 1)); python t.py $s $n; done",
    "for s in 1 3 4; do [ -d logs ] || mkdir logs; python t.py --seed $s; done",
    "for s in 1 3 4; do r=; if [ -f runs/$s/last ]; then r=--resume; fi; python t.py $r --seed $s; done",
    "for s in 1 3 4; do [ -f kept ] || exit 1; [ -f stop ] && break; python t.py --seed $s; done",
    "for s in 1 3 4; do if [ -f kept ]; then python t.py --seed $s; fi; done",
    "if [ -f kept ]; then for s in 1 3 4; do python t.py --seed $s; done; fi",
    "run() { [ -f runs/$1/done ] && return; python t.py --seed $1; }; run 1; run 2; run 3; run 4",
    "has() { [ -f runs/$1/done ]; }; for s in 1 2 3 4; do has $s || python t.py --seed $s; done",
    "\n".join(f"[ -f runs/{s}/done ] || python t.py --seed {s}" for s in (1, 2, 3, 4)),
]


@pytest.mark.parametrize("sweep", SWEEPS)
def test_a_sweep_that_skips_finished_rounds_is_plain_launches_side_by_side(desk, sweep):
    desk.reset(FILES)
    steps = desk.plan(sweep).steps
    assert [(step.command[:11], step.after) for step in steps] == [("python t.py", ())] * 3


@pytest.mark.parametrize("sweep", SWEEPS)
def test_such_a_sweep_stays_side_by_side_below_another_launch(desk, sweep):
    desk.reset(FILES)
    _, *rounds = desk.waits(f"python make.py\n{sweep}")
    assert len(rounds) == 3
    assert all(waits in ([0], [-1]) for waits in rounds)


def test_rounds_that_each_test_their_own_result_stay_side_by_side(desk):
    text = "for s in 1 2; do python train.py --seed $s; if [ -f r/$s ]; then python b.py --seed $s; fi; done"
    assert desk.waits(text) == [[], [-1], [], [-3]]


def test_a_round_waits_for_the_one_that_may_make_the_file_for_all(desk):
    text = "for s in 1 2; do [ -f cache ] || python fill.py; python train.py --seed $s; done"
    assert desk.waits(text)[2] == [-1]


def test_many_tests_in_a_row_need_few_links(desk):
    plan = desk.plan("python a.py\n" + "".join(f"[ -f {n} ] && python a{n}.py\n" for n in range(200)))
    assert sum(len(gate.members) for gate in plan.gates if "tests" in gate.reason) < 400


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("if [ -f best ]; then r=--resume; fi\npython b.py $r", "value of $r"),
        ("[ -f best ] && export EXP_A=1\npython b.py", "value of $EXP_A"),
        ("[ -f best ] && ok=1\nif [[ $ok = 1 ]]; then python b.py; fi", "value of $ok"),
        ("[ -f best ] && ok=1\nif [ $ok = 1 ]; then python b.py; fi", "value of $ok"),
        ("[ -f best ] && ok=1\nif ((ok)); then python b.py; fi", "value of $ok"),
        ("[ -f best ] && ok=1\npython b.py ${ok:+--resume}", "value of $ok"),
        ("[ -f best ] && all+=(b)\nfor x in ${all[@]}; do python b.py $x; done", "value of $all"),
        ("[ -d best ] && cd best\npython b.py", "folder"),
        ("[ -f best ] && exit 0\npython b.py", "`exit`"),
        ("[ -f best ] && exec python b.py\npython c.py", "`exec`"),
        ("for s in 1 2; do [ -f best ] || break; python b.py; done", "`break`"),
        ("n=0; while [ ! -f best ]; do python b.py $((n++)); done", "changes $n"),
        ("has() { [ -f $1 ]; }; if has best; then python b.py; fi", "at once"),
        ("x=$([ -f best ] && echo 1)\npython b.py $x", "at once"),
        ("[ -f best ]\nif [ $? = 0 ]; then python b.py; fi", "at once"),
        ("until [ -f best ]; do sleep 1; done", "waits for best"),
        ("if [ -f best ]; then python b.py $(grep a best); fi", "yet to write"),
    ],
)
def test_a_test_that_cannot_wait_is_refused_with_the_cause(desk, text, cause):
    message = desk.refusal(f"python a.py\n{text}")
    assert message.startswith("jobs.sh, line 2: ")
    assert cause in message
