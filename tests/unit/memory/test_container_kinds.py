"""Of a container's line, only what can change its use of GPU memory makes a new kind."""

import pytest

from gpuqueue.memory.fingerprint import Kinds


def count_kinds(command, cwd):
    return len({Kinds("ann", {}).of(command.replace("#", n), str(cwd), "", {}).name for n in "12"})


@pytest.mark.parametrize(
    "command",
    [
        "docker run --rm -v /home/a/out#:/out box python fit.py",
        "docker run -v /r/#:/x box python fit.py --output_dir /x",
        "docker run --mount type=bind,src=/r/#,dst=/results box",
        "apptainer exec -B /data,/r/#:/out a.sif python fit.py",
        "sudo docker run --name run# -dp 600#:6006 box",
        "docker run -e SEED=# --env=WANDB_NAME=a# --gpus device=# box",
        "docker run --rm box bash -c 'cd /w && python fit.py --seed #'",
        "bash -c 'docker run --name a# box python fit.py --seed #'",
        "docker run -d --name a# box; docker exec a# python fit.py; docker cp a#:/out r#; docker rm -f a#",
        "apptainer instance start a.sif i#; apptainer exec instance://i# fit; apptainer instance stop i#",
    ],
)
def test_outputs_seeds_names_and_ports_make_no_new_kind(command, tmp_path):
    assert count_kinds(command, tmp_path) == 1


@pytest.mark.parametrize(
    "command",
    [
        "docker run box:# python fit.py",
        "docker run -v /sets/#:/data box python fit.py",
        "docker run -v /code#:/app box python fit.py --out /app/runs",
        "docker run -v /r/#:/out:ro box python fit.py",
        "docker run -v /r/#:/runs box python eval.py --model /runs/best.pt",
        "docker run -v /code#:/out -w /out box python fit.py",
        "docker run -e BATCH_SIZE=# box",
        "docker run --gpus # box",
        "docker run box bash -c 'python fit.py --batch_size #'",
        "docker run box python fit.py -p #",
        "docker exec dev# python fit.py",
    ],
)
def test_images_code_data_and_settings_make_a_new_kind(command, tmp_path):
    assert count_kinds(command, tmp_path) == 2
