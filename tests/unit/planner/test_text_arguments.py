"""A program's arguments arrive as typed, however a command is submitted. Only its choice of GPUs changes."""

import shlex

import pytest

from gpuqueue.planner import plan_command


@pytest.fixture(params=["command", "list", "script", "lines"])
def plan(request, desk):
    """Plans one line in each of the ways to submit it. A bare list of launches skips bash, and a script does not."""
    if request.param == "command":
        return lambda line: plan_command(shlex.split(line), cwd=str(desk.work), env=desk.env)
    start = "x=1\n" if request.param == "script" else ""
    return lambda line: desk.plan(start + line, lines=request.param == "lines")


@pytest.mark.parametrize(
    "arguments",
    [
        "--also 'CUDA_VISIBLE_DEVICES=1'",
        "--also CUDA_VISIBLE_DEVICES=1,2",
        "--note 'CUDA_VISIBLE_DEVICES=1 python x'",
        "--prompt 'Explain PYTHONPATH=src'",
        "--prompt 'use cuda:3 here'",
        "--prompt cuda:3 --note gpu=3 --run_name=cuda:2 wandb.tags=[cuda:1]",
        "--ask 'Answer: cuda:3' --ask='is \"cuda:2\" free' 'ask=use cuda:1'",
        "--ask 'Try again.gpu=3'",
        "--ask 'run with --device cpu now'",
        "--ask 'a\tport=29500' --note port=29500",
        "--ask 'What are $BASH_SOURCE, $GPUQUEUE_JOB_ID and ${CUDA_VISIBLE_DEVICES}?'",
        "--ask \\$BASH_SOURCE",
        '--chat \'[{"content": "use cuda:3 here"}]\'',
        "--out runs-cuda:3 --log cuda:3/out",
        "-c 'use cuda:3'",
    ],
)
def test_text_that_looks_like_a_setting_changes_nothing(desk, plan, arguments):
    line = f"python a.py {arguments}"
    planned = plan(line)
    assert (planned.steps[0].hints, planned.notes) == ({}, [])
    desk.run(planned)
    made = desk.launches()
    desk.reset()
    desk.bash(line)
    assert made == desk.launches()


@pytest.mark.parametrize(
    "line",
    [
        "python a.py --device cuda:N",
        "python a.py device=cuda:N",
        "python a.py --device-map cuda:N",
        "python a.py --model_args size=7b,device=cuda:N",
        'python a.py --device-map \'{"encoder": "cuda:N"}\'',
        "python a.py --no_prompt --gpu=N",
        "python a.py --gpu N --note 'try --gpu 3 next'",
        "python a.py --device cuda:N --ask 'is --device cuda:3 or cuda:5 free'",
        "bash -c 'python a.py --device cuda:N --ask \"use cuda:3 here\"; echo cuda:3'",
        "python -c 'import a; a.fit(\"cuda:N\")'",
    ],
)
def test_a_setting_is_renumbered_and_the_text_beside_it_is_not(plan, line):
    (step,) = plan(line.replace("N", "3")).steps
    assert shlex.split(step.command) == shlex.split(line.replace("N", "0"))
    assert not step.hints


@pytest.mark.parametrize("value", ["cuda:{} cuda:{}", "[cuda:{}, cuda:{}]", "{}, {}"])
def test_a_list_of_gpus_may_hold_blanks(plan, value):
    (step,) = plan(f"python a.py --gpu_ids '{value.format(4, 5)}'").steps
    assert (shlex.split(step.command)[-1], step.hints) == (value.format(0, 1), {"gpus": 2})


def test_the_arguments_of_text_tools_stay_in_a_line_that_is_not_evaluated(desk):
    line = "echo CUDA_VISIBLE_DEVICES=1 gpu=3; python a.py --device cuda:{} | grep cuda:3"
    assert desk.commands(line.format(3), lines=True) == [line.format(0)]


@pytest.mark.parametrize("start", ["{}", "env {}", "env '{}'", "cd . && nice env A=1 {}", "export {};"])
def test_a_real_setting_of_the_variable_gives_the_number_of_gpus_in_a_line_that_is_not_evaluated(desk, start):
    line = start.format("CUDA_VISIBLE_DEVICES=4,5") + " python a.py --also CUDA_VISIBLE_DEVICES=1,2,3"
    (step,) = desk.plan(line, lines=True).steps
    assert step.hints == {"gpus": 2}
    assert "4,5" not in step.command
    assert step.command.endswith("python a.py --also CUDA_VISIBLE_DEVICES=1,2,3")
