import os
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuqueue.memory.fingerprint import Kinds

BASE = "python train.py --model vit --batch-size 64"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def kind(command=BASE, env=None, prelude="", changes=None, user="one", cwd=None):
    return Kinds(user, env or {}).of(command, cwd or os.getcwd(), prelude, changes or {}).name


def kind_with(command, files):
    for name, text in files.items():
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        with open(name, "w") as file:
            file.write(text)
    return kind(command)


@pytest.mark.parametrize(
    "command",
    [
        "python train.py --batch_size=64 --model 'vit'",
        "python train.py --seed 3 --model vit --lr=1e-3 --batch-size 64 --weight-decay 0.1",
        f"{BASE} --output_dir runs/a --log-file a.json --save-dir=b --checkpoint-dir c --run-name 'a b' --name x",
        f"{BASE} --wandb --wandb-project p --master_port 1234 --gpu 3 --device cuda:1",
        f"{BASE} seed=1 +optim.lr=0.1 hydra.run.dir=out/1 ++logger.wandb.name=a",
        f"{BASE} > 'logs/a 1.txt' 2>&1",
        f"{BASE} --seed $RANDOM |& tee -a log_$(date +%s).txt",
        f"CUDA_VISIBLE_DEVICES=2 WANDB_MODE=offline nohup python -u {BASE[7:]} &>log &",
    ],
)
def test_what_cannot_change_memory_keeps_the_kind(command):
    assert kind(command) == kind()


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("t --batch-size 64", "t --batch-size 128"),
        ("t", "t --unheard-of"),
        ("python a.py", "python b.py"),
        ("t model.name=vit", "t model.name=vgg"),
        ("t --output-dim 8", "t --output-dim 80"),
        ("t --lr-size 32", "t --lr-size 64"),
        ("t --checkpoint small.pt", "t --checkpoint large.pt"),
        ("t --a 1 2 --b 3 4", "t --a 1 4 --b 3 2"),
        ("t --size 1 --size 2", "t --size 2 --size 1"),
        ("t --seed 1 small", "t --seed 1 large"),
        ("t --wandb model=vit", "t --wandb model=vgg"),
        ("t --device cpu", "t --device cuda"),
        ("t --per-gpu 8 --batch_per_device 8", "t --per-gpu 8 --batch_per_device 9"),
        ("t --batch-size-gpu 8", "t --batch-size-gpu 16"),
        ("t --num-gpu 1", "t --num-gpu 4"),
        ("t -b 8", "t -B 8"),
        ("CUDA_VISIBLE_DEVICES=0 t", "CUDA_VISIBLE_DEVICES=0,1 t"),
        ("WIDTH=1 t", "WIDTH=2 t"),
        ("NAME=vit t", "NAME=vgg t"),
        ("a > log && b --size 1", "a > log && b --size 2"),
        ("seed=1; t --width $seed", "seed=2; t --width $seed"),
        ("python - <<E\nif x > 1: f()\nE", "python - <<E\nif x > 2: f()\nE"),
    ],
)
def test_whatever_may_change_memory_makes_another_kind(one, other):
    assert kind(one) != kind(other)


def test_hydra_overrides_count_in_any_order():
    assert kind("t model=vit +data.size=3 seed=1") == kind("t seed=2 data.size=3 model=vit")


def test_the_user_and_the_directory_count():
    assert len({kind(), kind(user="two"), kind(cwd="/elsewhere")}) == 3


def test_a_new_login_keeps_the_kind_and_another_environment_does_not():
    login = {"SSH_TTY": "/dev/pts/3", "PATH": "/editor/bin:/usr/bin", "TERM": "xterm", "CUDA_VISIBLE_DEVICES": "1"}
    assert kind(env=login) == kind()
    assert kind(env=login, changes={"PATH": f"/env:{login['PATH']}"}) == kind(changes={"PATH": "/env"}) != kind()
    for name in ("CONDA_PREFIX", "VIRTUAL_ENV", "PYTORCH_CUDA_ALLOC_CONF", "BATCH_SIZE"):
        assert kind(env={name: "1"}) != kind(env={name: "2"})


def test_variables_count_if_the_script_changes_them_or_the_command_uses_them():
    assert kind(changes={"WIDTH": "1"}) != kind(changes={"WIDTH": "2"})
    assert kind(changes={"SEED": "1", "OLDPWD": "/a"}) == kind()
    for command in ("t --width $W", 't "${W:-3}"', "t $((W * 2))"):
        assert kind(command, env={"W": "1"}) != kind(command, env={"W": "2"})
        assert kind(command, prelude='declare -- W="1"') != kind(command, prelude='declare -- W="2"')
    assert kind("t --seed $i", prelude="i=1") == kind("t --seed $i", prelude="i=2")
    assert kind("t --gpu $i $F", prelude="i=1\nF='--seed 1 -x'") == kind("t -x")
    assert kind("go", prelude="go () {\n t --width 1\n}") != kind("go", prelude="go () {\n t --width 2\n}")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "seed: {free}  # {free}\nwandb:\n  group: g{free}\nmodel:\n  name: m{size}\n"),
        ("a.yaml", "name: m{size}\noptim: {{lr: 0.{free}}}\nout_dir: runs/{free}\n"),
        ("a.json", '{{"lr": {free}, "output_dir": "o{free}", "batch": {size}}}'),
        ("a.toml", '[wandb]\ngroup = "g{free}"\n[data]\nbatch = {size}\n'),
        ("a.ini", "[train]\nlearning_rate = {free}\nbatch = {size}\n"),
        ("a.gin", "train.seed = {free}\ntrain.batch = {size}\n"),
        ("a.py", "optimizer = dict(lr={free}, type='m{size}')\n"),
    ],
)
def test_a_config_file_counts_by_its_content_less_what_is_harmless(name, text):
    first, same, other = (
        kind_with(f"python train.py {name}", {name: text.format(free=free, size=size)})
        for free, size in ((1, 1), (2, 1), (1, 2))
    )
    assert first == same != other


def test_config_files_that_differ_only_in_their_seed_are_one_kind():
    files = {"1.yaml": "seed: 1\nsize: 8\n", "2.yaml": "seed: 2\nsize: 8\n"}
    assert kind_with("t --config 1.yaml", files) == kind("t --config=2.yaml")


@pytest.mark.parametrize(
    ("command", "files", "edited"),
    [
        ("t @args.txt", {}, "args.txt"),
        ("t @args.txt", {"args.txt": "--config\na.yaml\n@args.txt"}, "a.yaml"),
        ("cd sub && t cfg=a.yaml", {}, "sub/a.yaml"),
        ("c=a.yaml; t --config $c", {}, "a.yaml"),
        ("python -m tools.train a.py", {}, "a.py"),
        ("./dist.sh configs/a.py 2", {"configs/a.py": "_base_ = ['../base.py']"}, "base.py"),
        ("python src/t.py model=a", {"src/t.py": "@hydra.main(\n config_path='../conf')"}, "conf/model/a.yaml"),
        ("python -m src.t", {"src/t.py": '@hydra.main(version_base=None, config_path="conf")'}, "src/conf/a.yaml"),
        ("python t.py --config-dir more", {}, "more/a.yaml"),
    ],
)
def test_an_edit_to_any_config_that_the_command_uses_makes_another_kind(command, files, edited):
    assert kind_with(command, files | {edited: "size=1"}) != kind_with(command, {edited: "size=2"})


@pytest.mark.parametrize(
    ("command", "edited"),
    [
        ("python train.py", "train.py"),
        ("torchrun --standalone train.py", "train.py"),
        ("python -m torch.distributed.run --nproc_per_node 2 train.py", "train.py"),
        ("t --output out.json", "out.json"),
        ("t --config-dir .", "outputs/1/.hydra/config.yaml"),
    ],
)
def test_the_programs_source_and_outputs_do_not_count(command, edited):
    assert kind_with(command, {edited: "size=1"}) == kind_with(command, {edited: "size=2"})


def test_pipes_devices_and_large_files_are_not_read():
    os.mkfifo("pipe.yaml")
    os.symlink("/dev/zero", "zero.yaml")
    command = "t pipe.yaml zero.yaml data.json"
    assert kind_with(command, {"data.json": "1" * 2**20}) == kind_with(command, {"data.json": "2" * 2**20})


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.text(max_size=3) | st.sampled_from([*" '\"\\$(){}<>|&;#=@\n\0\udc80", "cd ", "-cd ", ".py", "--a"])))
def test_any_text_has_a_kind(parts):
    assert re.fullmatch("[0-9a-f]{16}", kind("".join(parts), prelude="".join(parts[::2])))


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("bash -c 'python t.py --config n.yaml'", "n.yaml"),
        ("bash run.sh", "run.sh"),
        ("python t.py --config settings", "settings"),
        ("python t.py --config=n.py:large", "n.py"),
        ("python t.py --base m.yaml,n.yaml", "n.yaml"),
        ("python t.py --exp_file n.py", "n.py"),
    ],
)
def test_an_edit_is_seen_however_the_config_is_named(command, file):
    assert kind_with(command, {file: "batch_size=16\n"}) != kind_with(command, {file: "batch_size=256\n"})


def test_only_the_model_size_in_a_checkpoint_folder_counts():
    assert kind("t --ckpt_dir llama-7b/1") == kind("t --ckpt_dir llama-7b/2") != kind("t --ckpt_dir llama-70b/1")
