import subprocess
import sys

import pytest

from gpuqueue.errors import InputError
from gpuqueue.scripts import parse_sweeps, plan_command

THREE = "x=größe\npython a.py --n 1\npython a.py \\\n  --n $x\n"


def one(desk, *words, **options):
    return plan_command(words, cwd=str(desk.work), env=desk.env, **options)


@pytest.mark.parametrize(
    "data",
    [
        THREE.replace("\n", "\r\n").encode(),
        THREE.replace("\n", "\r").encode(),
        THREE.encode("utf-8-sig"),
        THREE.replace("\n", "\r\n").encode("utf-16"),
        THREE.encode("utf-16-le"),
        THREE.replace("\n", "  \n").encode(),
        THREE.rstrip().replace(" --", "\t--").encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(desk, data):
    assert desk.commands(data) == ["python a.py --n 1", "python a.py --n größe"]


def test_a_command_reads_as_typed_and_needs_no_prelude(desk):
    (step,) = desk.plan("n='a b'\nexport EXP_A=1\nunset EXP_GIVEN\nnohup python a.py --n=\"$n\" d/*.x &> l &").steps
    assert (step.command, step.prelude, step.line) == ("python a.py --n='a b' d/*.x &> l", "", 4)
    assert step.env == {"EXP_A": "1", "EXP_GIVEN": None}


def test_a_list_of_literal_lines_gives_the_plan_that_bash_gives(desk):
    text = """# a list
        python a.py --x 1
        CUDA_VISIBLE_DEVICES=1,2 nohup python3 -u a.py --x='a "b' "it's"c '' > a.log 2>&1 &
        torchrun eval.py 2 a.log >>b.log # why
    """
    assert desk.plan(text) == desk.plan(text + "x=1")


def test_steps_with_equal_environments_share_one(desk):
    first, _, third = desk.plan("for a in 1 2 1; do export EXP_A=$a; python a.py; done").steps
    assert first.env is third.env


def test_a_group_in_the_background_is_one_job_but_a_loop_is_split(desk):
    text = "( python a.py; python b.py ) &\nfor s in 1 2; do python c.py $s; done &"
    assert desk.commands(text) == ["python a.py; python b.py", "python c.py 1", "python c.py 2"]


def test_set_up_runs_at_submit_and_later_file_steps_are_cpu_jobs(desk):
    desk.reset({"old": "", "run.log": "yesterday"})
    launch, step = desk.plan("rm old\npython a.py > run.log\nmkdir new\nrm run.log").steps
    assert desk.files() == {"new": False, "run.log": ["yesterday"]}
    assert (launch.options, step.options) == ({}, {"gpus": 0})


def test_a_dry_run_changes_nothing_and_finds_the_same_jobs(desk):
    text = """rm -r keep; mkdir -p a/b; echo x=1 > a/e; . a/e; seq 2 | tee a/n; t=$(mktemp -p .); declare -p > vars
        mkfifo pool; exec 6<> pool; rm pool; read -u 6
        cd a/b; { echo 3; } > m; while read n; do python a.py $x $n $(cat m) "$(pwd)" > $n; done < ../n"""
    desk.reset({"keep/it": "results"})
    before = desk.files()
    dry = desk.plan(text, dry_run=True)
    assert desk.files() == before
    assert any("even in a dry run" in note for note in dry.notes)
    assert len(dry.steps) == 2
    assert dry.steps == desk.plan(text).steps


def test_conda_activate_changes_the_jobs_environment(desk):
    (desk.programs / "conda").write_text("#!/bin/sh\necho '__conda_exe() { :; }; conda() { export EXP_ENV=$2; }'")
    (desk.programs / "conda").chmod(0o755)
    for hook in ("", 'eval "$(conda shell.bash hook)"'):
        assert desk.plan(f"{hook}\nconda activate vision\npython a.py").steps[0].env == {"EXP_ENV": "vision"}


def test_a_set_up_line_that_fails_is_reported(desk):
    (note,) = desk.plan("\ncd nowhere\npython a.py").notes
    assert note.startswith("jobs.sh, line 2: ")
    assert "nowhere" in note


def test_flags_cut_off_by_a_comment_are_no_job(desk):
    plan = desk.plan("python a.py \\\n  # --old 1 \\\n  --new 2")
    assert [step.command for step in plan.steps] == ["python a.py"]
    assert "line 3" in plan.notes[0]


def test_a_log_of_the_whole_script_becomes_a_pipeline(desk):
    assert desk.commands("exec &> >(tee -a l)\necho go\npython a.py") == ["python a.py 2>&1 | tee -a l"]


def test_secrets_reach_the_job_but_not_its_command_or_name(desk):
    desk.env["HF_TOKEN"] = "hunter2"
    text = 'API_KEY="s3 cret"\nflags="--a $HF_TOKEN"\n'
    text += 'for s in 1 2; do EXP_SECRET=swordfish$s python a.py $flags "$API_KEY"; done'
    for step in desk.plan(text).steps:
        assert not any(secret in step.command + step.name for secret in ("hunter2", "s3 cret", "swordfish"))
    desk.assert_same_as_bash(text)


def test_the_submitters_environment_reaches_the_job_but_no_command_or_name(desk):
    desk.env |= {"EXP_PLACE": "quiet-harbour", "EXP_PIN": "917"}
    text = """for s in 1 2; do export EXP_PATH=$EXP_PLACE/$s; python a.py; done
        ( export EXP_PLACE=x EXP_PIN=1; python b.py ) && python c.py
        ( python d.py; export EXP_MORE=$EXP_PLACE EXP_TOKEN=swordfish; python e.py ) &"""
    for step in desk.plan(text).steps:
        assert not any(value in step.command + step.name for value in ("harbour", "=917", "swordfish"))
    desk.assert_same_as_bash(text)


def test_a_setting_that_the_script_exports_tells_its_jobs_apart(desk):
    text = "for s in 1 2; do export SEED=$s; xvfb-run -a env LR=0.$s python a.py; done"
    assert [step.name for step in desk.plan(text).steps] == ["LR=0.1", "LR=0.2"]
    assert [step.name for step in desk.plan(text.replace("0.$s", "1")).steps] == ["SEED=1", "SEED=2"]


def test_a_slurm_script_gives_its_ranks_the_address_of_their_own_node(desk):
    text = "#SBATCH -N 1\ntorchrun a.py $(hostname) $(srun -N 1 -w $SLURM_NODELIST hostname --ip-address)"
    assert desk.commands(text) == ["torchrun a.py localhost 127.0.0.1"]


@pytest.mark.parametrize(
    ("text", "gpus"),
    [
        ("python a.py", None),
        ("CUDA_VISIBLE_DEVICES=4,5 python a.py", 2),
        ("export CUDA_VISIBLE_DEVICES=3\npython a.py", 1),
        ("env CUDA_VISIBLE_DEVICES=0,1,2 python a.py", 3),
        ("( CUDA_VISIBLE_DEVICES=0 python a.py; CUDA_VISIBLE_DEVICES=0,1 python b.py ) &", 2),
        ("CUDA_VISIBLE_DEVICES= python a.py", 0),
        ("torchrun --nproc_per_node=2 a.py", 2),
        ("python -m torch.distributed.launch --nproc-per-node 4 a.py", 4),
        ("uv run accelerate launch --num_processes 2 a.py", 2),
        ("python a.py --num_processes 8", None),
        ("python a.py --num-gpus 4", 4),
        ("fairseq-train data --distributed-world-size 2", 2),
        ("srun --gres=gpu:a100:2 -u python a.py", 2),
    ],
)
def test_the_scripts_choice_of_gpus_becomes_a_number(desk, text, gpus):
    desk.env["CUDA_VISIBLE_DEVICES"] = "6,7"
    (step,) = desk.plan(text).steps
    assert step.hints.get("gpus") == gpus
    assert "CUDA_VISIBLE_DEVICES" not in f"{step.command} {step.prelude} {step.env}"


@pytest.mark.parametrize(
    ("line", "cure"),
    [
        ("python a.py --gpu 3", "Write 0"),
        ("python a.py model.device=cuda:3", "cuda:0"),
        ("deepspeed --num_gpus 2 --master_port $MASTER_PORT a.py", "--gpus"),
        ("torchrun --master_port=29501 a.py", "$MASTER_PORT"),
        ("deepspeed --master_port $MASTER_PORT a.py", "--gpus N"),
        ("torchrun --nproc_per_node=gpu a.py", "--gpus N"),
        ("srun python a.py --launcher=slurm", "torchrun"),
        ("#SBATCH --array=1-4%2\npython a.py", "--sequential"),
        ("python a.py -m lr=1,2", "--sweep"),
        ("bash -c 'CUDA_VISIBLE_DEVICES=1 python a.py'", "Drop it"),
    ],
)
def test_a_flag_that_defeats_the_queue_gets_one_note_with_the_cure(desk, line, cure):
    (note,) = desk.plan(f"{line}\n{line}").notes
    assert cure in note


def test_harmless_flags_get_no_note(desk):
    assert not desk.plan("python -m a --gpu 0 --device cuda:0 --gpus 2\ntorchrun --master_port $MASTER_PORT a.py").notes


def test_hydra_and_lightning_jobs_start_apart(desk):
    desk.reset({"h.py": "import hydra\n", "p/l.py": "import lightning as L\n", "a.py": "import torch\n"})
    steps = desk.plan("python h.py\npython -m p.l\npython a.py").steps
    assert [step.hints.get("stagger") for step in steps] == [2, 2, None]


def test_sbatch_lines_give_hints_and_tasks(desk):
    desk.reset({"one.sh": "#SBATCH -G 2 -t 90\n#SBATCH --job-name=fit\nsrun python a.py $SLURM_ARRAY_TASK_ID"})
    assert desk.plan((desk.work / "one.sh").read_text()).steps[0].hints == {
        "gpus": 2,
        "time_limit": 5400,
        "name": "fit",
    }
    assert desk.commands("sbatch --array=0-4:2%1 one.sh") == ["python a.py 0", "python a.py 2", "python a.py 4"]


def test_a_comment_sets_options_for_its_line_only(desk):
    text = "f() { python a.py; }\nf # gpuqueue: --mem 1G\nf\npython a.py \\\n '# gpuqueue: x' # gpuqueue: --name 'a b'"
    assert [step.options for step in desk.plan(text).steps] == [{"mem": 1024}, {}, {"name": "a b"}]


def test_lines_are_jobs_as_they_stand(desk):
    plan = desk.plan(
        "# no\nrm $x; sleep 1\nCUDA_VISIBLE_DEVICES=0,1 python a.py '#' &  # gpuqueue: --retries 1", lines=True
    )
    assert [step.command for step in plan.steps] == ["rm $x; sleep 1", "python a.py '#'"]
    assert (plan.steps[1].hints, plan.steps[1].options) == ({"gpus": 2}, {"retries": 1})
    assert "line 1" in desk.refusal("python a.py \\\n --x", lines=True)


def test_names_hold_what_differs(desk):
    text = "for m in vgg vit; do for s in 1 2; do python a.py --data d --model $m seed=$s --out r/$m$s; done; done"
    names = [step.name for step in desk.plan(text).steps]
    assert names == ["model=vgg seed=1", "model=vgg seed=2", "model=vit seed=1", "model=vit seed=2"]
    assert [step.name for step in desk.plan("python -u src/a.py --x 1\n" * 2).steps] == [
        "a.py --x 1 #1",
        "a.py --x 1 #2",
    ]


def test_one_command_keeps_its_words(desk):
    words = ["python", "", "a b", "$HOME", "*", "it's", ">", "#", "~", "{a,b}", "a\nb", "\udcff", "!"]
    desk.run(one(desk, *words))
    made = desk.launches()
    desk.reset()
    subprocess.run(words, env=desk.env, cwd=desk.work, capture_output=True)
    assert made == desk.launches()


@pytest.mark.parametrize("lines", [False, True])
def test_swept_values_stay_text_wherever_they_stand(desk, lines):
    value = "a b'\"$(false);*"
    text = "python a.py {v} 'x{v}' \"y{v}\" '${v}' r/{id}\npython b.py --once 1"
    desk.run(desk.plan(text, sweep={"v": [value]}, lines=lines), GPUQUEUE_JOB_ID="7")
    made = desk.launches()
    desk.reset()
    desk.bash('python a.py "$0" "x$0" "y$0" \'${v}\' r/7; python b.py --once 1', value)
    assert made == desk.launches()


def test_sweeps_multiply_and_fill_set_up_too(desk):
    sweep = parse_sweeps(["a=1,2", "b=[1,2],x"])
    assert sweep == {"a": ["1", "2"], "b": ["[1,2]", "x"]}
    plan = desk.plan("mkdir r{a}\ncd r{a}\npython a.py {b}", sweep=sweep)
    assert sorted(desk.files()) == ["r1", "r2"]
    assert desk.run(plan) == [0] * 4
    assert len(desk.launches()) == 4


@pytest.mark.parametrize(
    "texts", [["a"], ["a="], ["=1"], ["a=1,,2"], ["id=1"], ["a=1", "a=2"], [f"k{n}=1,2" for n in range(17)]]
)
def test_a_bad_sweep_is_refused(texts):
    with pytest.raises(InputError, match="--sweep"):
        parse_sweeps(texts)


def test_a_swept_key_must_be_used_and_only_by_jobs(desk):
    with pytest.raises(InputError, match=r"\{lr\}"):
        one(desk, "python", "${lr}", sweep={"lr": ["1"]})
    assert "line 1" in desk.refusal("if [[ {m} = a ]]; then python a.py {m}; fi", sweep={"m": ["a"]})


def test_one_command_is_planned_without_loading_the_evaluator():
    code = "import sys, gpuqueue.scripts as s; s.plan_command(['a'], cwd='/', env={}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"gpuqueue.scripts.parser", "gpuqueue.scripts.evaluate"} & set(modules)
