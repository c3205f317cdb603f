"""How many GPUs a command asks for: by sizes of parallelism, by a config file, and in a container."""

import json

import pytest

from gpuqueue.errors import InputError

SGLANG = "python -m sglang.launch_server --model-path m"
FOUR = "distributed_type: MULTI_GPU\nnum_machines: 1\nmachine_rank: 0\nnum_processes: 4\n"
TWO_MACHINES = "distributed_type: FSDP\nnum_machines: 2\nmachine_rank: 0\nnum_processes: 16\n"


def hints(desk, text, **options):
    (step,) = desk.plan(text, **options).steps
    return step.hints.get("gpus"), step.hints.get("nodes")


@pytest.mark.parametrize("lines", [False, True])
@pytest.mark.parametrize(
    ("line", "gpus"),
    [
        ("vllm serve m -tp 4", 4),
        ("vllm serve m -dp=3", 3),
        ("vllm serve m -tp 2 --pipeline-parallel-size 2 -dp 2 --enable-expert-parallel", 8),
        ("vllm serve m -tp 2 --tensor-parallel-size 4", 4),
        ("vllm serve m -tp 4 --decode-context-parallel-size 2", 4),
        ("vllm serve m -tp 2 --data-parallel-size 8 --data-parallel-size-local 2", 4),
        ("vllm serve m -tp 4 --speculative-draft-tensor-parallel-size 2", 4),
        ("CUDA_VISIBLE_DEVICES=0,1,2,3 vllm serve m -tp 2", 2),
        ("CUDA_VISIBLE_DEVICES=0,1,2,3 python rollout.py --tp-size 2", 4),
        (f"{SGLANG} --tp 2 --dp 2", 4),
        (f"{SGLANG} --tp-size 8 --dp-size 8 --ep-size 8 --enable-dp-attention", 8),
        (f"{SGLANG} --tp 16 --nnodes 2 --node-rank 1", 8),
        ("text-generation-launcher --num-shard 2", 2),
        ("lm_eval --model vllm --model_args pretrained=a/b,tensor_parallel_size=4,data_parallel_size=2", 8),
        ("lm_eval --model_args tensor_parallel_size=4,pretrained=a/b", 4),
        ("lm_eval --model_args=tensor_parallel_size=4,pretrained=a/b", 4),
        ("""lm_eval --model_args '{"pretrained": "a/b", "tensor_parallel_size": 4}'""", 4),
        ("python a.py tensor_parallel_size=4", 4),
        ("python a.py actor.tp_size=2 actor.pp_size=2 rollout.tp_size=2", 4),
        ("python -m verl.trainer.main_ppo trainer.n_gpus_per_node=8 rollout.tensor_model_parallel_size=2", 8),
        ("torchrun --nproc_per_node 8 a.py --tensor-parallel-size 2", 8),
        ("torchrun --nproc_per_node 2 a.py --tensor-model-parallel-size 2 --pipeline-model-parallel-size 4", 2),
        ("python a.py --tp 4 --dp 2", 8),
        ("python a.py --dp 5 --tp 95 --num_shard 64", None),
        ("python a.py hydra.launcher.gpus_per_node=4", None),
        ("python tools/checkpoint/convert.py --target-tensor-parallel-size 8 --target-pipeline-parallel-size 4", None),
        ("python tools/checkpoint_util.py --target-tensor-parallel-size 8", None),
        ("python convert.py --tp_size 8 --pp_size 16", None),
        ("torchrun --nproc_per_node 2 convert.py --tp_size 2", 2),
        ("python gen.py --dp_size 8 --dp_rank 0", 1),
        ("python gen.py --dp_size 8 --shard_id 3 --tp_size 2", 2),
        ("vllm serve m --data-parallel-size 4 --data-parallel-rank 1 -tp 2", 2),
        ("vllm serve m -dp 4 --data-parallel-start-rank 2 --data-parallel-size-local 2", 2),
        ("vllm bench serve --model m --metadata version=1 tp=8", None),
        ("python train.py --wandb_run_name tp=4", None),
        ("python train.py --wandb_group=lr=1,tp=4 logger.name=tp=4", None),
        ("python train.py --run_name tp=4 --tp_size 2", 2),
        ("python train.py --config-name big tp_size=2", 2),
        ("lm_eval --model_args path=a/b,tensor_parallel_size=4", 4),
        ("uv run --with accelerate accelerate launch --num_processes 2 train.py", 2),
        ("conda run -n accelerate accelerate launch --num_processes 2 train.py", 2),
        ("python a.py --prompt 'set tp_size=4'", None),
        ("vllm bench latency -tp 2 && vllm bench latency -dp 2", 2),
        ("bash -c 'cd a && torchrun --nproc_per_node 4 a.py; python b.py'", 4),
        ("bash -c 'cd a && python a.py --device cpu'", 0),
        ("bash -c 'python a.py --device cpu && python b.py'", 1),
        ("mpirun -np 4 bash -c 'python a.py --tp-size 2'", 4),
        ("python -m accelerate.commands.launch --num_processes 2 a.py", 2),
        ("accelerate launch --num_processes 8 --num_machines 2 --machine_rank 1 a.py", 4),
        ("docker run --rm --gpus all image python a.py", None),
        ("docker run --rm --gpus 2 image python a.py", 2),
        ("sudo docker container run -it --gpus=count=3,capabilities=compute -v /a:/b image", 3),
        ("""docker run --gpus '"device=2,3"' image python a.py""", 2),
        ("docker run --gpus device=3 image python a.py", 1),
        ("docker run --gpus all -e CUDA_VISIBLE_DEVICES=1,2,5 image python a.py", 3),
        ("docker run --runtime nvidia -e NVIDIA_VISIBLE_DEVICES=GPU-3a23c669,GPU-1f69c64e image fit", 2),
        ("podman run --device nvidia.com/gpu=0 --device=nvidia.com/gpu=1 --device /dev/fuse image fit", 2),
        ("podman run --device nvidia.com/gpu=all image fit", None),
        ("docker run --gpus all image python a.py --gpus 2", None),
        ("docker run --gpus all --ipc host image torchrun --nproc_per_node 4 a.py", 4),
        ("docker exec -w /code box accelerate launch --num_processes 4 a.py", 4),
        ("docker run --gpus all image bash -c 'cd code && torchrun --nproc_per_node 4 a.py'", 4),
        ("docker run --gpus all -p 8000:8000 vllm/vllm-openai:latest --model m -tp 4 -dp 2", 8),
        ("docker run --gpus all vllm/vllm-openai:latest some/model -dp 3", 3),
        ("apptainer exec --nv -B /data a.sif mpirun -np 2 python a.py", 2),
        ("apptainer exec --nv --env A=1,CUDA_VISIBLE_DEVICES=0,1 a.sif python a.py", 2),
        ("docker build --network host -t vllm .", None),
    ],
)
def test_a_commands_flags_give_its_number_of_gpus(desk, line, gpus, lines):
    assert hints(desk, line, lines=lines) == (gpus, None)


def test_short_flags_count_in_a_program_that_imports_an_engine(desk):
    desk.reset({"a.py": "from vllm import LLM\n"})
    assert hints(desk, "python a.py -dp 3") == (3, None)
    assert hints(desk, "python a.py --num_shard 16") == (None, None)


def test_a_stated_number_of_gpus_overrules_sizes_that_no_node_could_meet(desk):
    line = "python a.py --tp_size 8 --pp_size 16"
    assert hints(desk, line, options={"gpus": 1}) == hints(desk, f"{line}  # gpuqueue: --gpus 1") == (1, None)
    with pytest.raises(InputError, match="give the number with --gpus"):
        desk.plan(line)


def test_an_engines_config_file_counts_and_its_flags_overrule_it(desk):
    desk.reset({"serve.yaml": "tensor-parallel-size: 4\npipeline_parallel_size: 2\n"})
    assert hints(desk, "vllm serve m --config serve.yaml") == (8, None)
    assert hints(desk, "vllm serve m --config serve.yaml -tp 1") == (2, None)


def test_the_flags_inside_a_container_are_filled_in_and_the_engines_are_kept(desk):
    line = "apptainer exec --nv --device 3 a.sif deepspeed --num_gpus 2 a.py --gpu 5"
    assert desk.commands(line) == ["apptainer exec --nv --device 3 a.sif deepspeed a.py --gpu 0"]
    plan = desk.plan(line := "docker run --gpus device=2,3 -e CUDA_VISIBLE_DEVICES=1 image python a.py")
    assert (plan.steps[0].command, plan.notes) == (line, [])


@pytest.mark.parametrize(
    ("config", "flags", "gpus", "nodes"),
    [
        (FOUR, "", 4, None),
        (FOUR, "--num_processes 2", 2, None),
        (FOUR, "--num_machines 2", 2, 2),
        (FOUR, "--cpu", None, None),
        (FOUR.replace("MULTI_GPU", "MULTI_CPU"), "", None, None),
        (FOUR.replace("MULTI_GPU", "'NO'"), "", None, None),
        (FOUR.replace("MULTI_GPU", "'NO'"), "--multi_gpu", 4, None),
        (TWO_MACHINES, "", 8, 2),
        (TWO_MACHINES, "--num_processes 4", 2, 2),
        (TWO_MACHINES, "--machine_rank 0", 8, None),
        (TWO_MACHINES.replace("rank: 0", "rank: 1"), "", 8, None),
    ],
)
def test_accelerates_config_file_gives_the_gpus_and_nodes(desk, config, flags, gpus, nodes):
    desk.reset({"a.yaml": config})
    assert hints(desk, f"accelerate launch --config_file a.yaml {flags} a.py") == (gpus, nodes)


def test_a_file_for_one_machine_describes_each_node_of_a_wider_job(desk):
    desk.reset({"a.yaml": FOUR})
    (command,) = desk.commands("accelerate launch --config_file a.yaml a.py", options={"nodes": 2})
    assert command.startswith("accelerate launch --num_machines 2 --num_processes 8 ")


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.yaml", FOUR.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.yaml", FOUR.encode("utf-16")),
        ("a.yml", b"---\n# ours\ndistributed_type: 'FSDP'\nfsdp_config:\n  num_processes: 9\nnum_processes: '4' # x"),
        ("a.json", json.dumps({"distributed_type": "DEEPSPEED", "num_processes": 4}, indent="\t").encode("utf-8-sig")),
    ],
)
def test_a_config_file_counts_however_it_was_saved(desk, name, data):
    (desk.work / name).write_bytes(data)
    assert hints(desk, f"accelerate-launch --config-file={name} a.py") == (4, None)


@pytest.mark.parametrize("text", [None, "", "num_processes: [4", "- 4", "[" * 5000])
def test_a_config_file_that_cannot_be_read_gets_a_note(desk, text):
    desk.reset({} if text is None else {"a.yaml": text})
    plan = desk.plan("accelerate launch --config_file a.yaml a.py")
    assert "gpus" not in plan.steps[0].hints and "cannot read the settings in a.yaml" in plan.notes[0]


@pytest.mark.parametrize(
    ("line", "gpus"),
    [
        ("accelerate launch a.py --config_file own.yaml", 4),
        ("python -m accelerate.commands.launch a.py", 4),
        ("HF_HOME=$PWD/hf accelerate launch a.py", 2),
        ("export XDG_CACHE_HOME=/nowhere\naccelerate launch a.py", None),
        ("docker run image accelerate launch a.py", None),
        ("accelerate env", None),
    ],
)
def test_accelerates_default_file_is_found_where_the_job_would_find_it(desk, line, gpus):
    name = "accelerate/default_config.yaml"
    desk.reset({f"../.cache/huggingface/{name}": FOUR, f"hf/{name}": FOUR.replace("4", "2")})
    assert hints(desk, line) == (gpus, None)
