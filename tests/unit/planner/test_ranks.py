import pytest

from gpuqueue.model import environment, ranks
from gpuqueue.model.jobs import Placement

TORCHRUN = "torchrun --nproc_per_node 2"
FILLED = '--machine_rank "$GPUQUEUE_NODE_RANK" --main_process_ip "$MASTER_ADDR" --main_process_port "$MASTER_PORT"'


@pytest.mark.parametrize(
    ("script", "nodes", "gpus"),
    [
        (f"{TORCHRUN} --nnodes 3 a.py", 3, 2),
        (f"{TORCHRUN} --nnodes=2:4 a.py --nnodes 9", 2, 2),
        ("python -m torch.distributed.run --nnodes 2 -m pkg.train", 2, None),
        (f"{TORCHRUN} --nnodes 2 --node_rank $NODE_RANK --master_addr $MASTER_ADDR a.py", 2, 2),
        (f"{TORCHRUN} --nnodes 2 --node-rank=0 a.py", None, 2),
        (f"{TORCHRUN} --standalone --nnodes 1 a.py", None, 2),
        ("accelerate launch --multi_gpu --num_machines 2 --num_processes 8 a.py", 2, 4),
        ("python a.py --num_nodes 500", None, None),
        ("#SBATCH --nodes=2 --gres=gpu:4\nsrun python a.py", 2, 4),
        ("#SBATCH -N 2 --gpus=8\nsrun python a.py", 2, 4),
        ("#SBATCH --nodes=2\npython a.py", None, None),
        ("#SBATCH --nodes=2\nsrun -n1 python a.py", None, None),
        ("#SBATCH --nodes=4\nsrun torchrun --nnodes $SLURM_NNODES a.py", 4, None),
    ],
)
def test_the_number_of_nodes_is_read_from_a_launcher_or_an_srun_line(desk, script, nodes, gpus):
    (step,) = desk.plan(script).steps
    assert step.hints == {name: value for name, value in (("nodes", nodes), ("gpus", gpus)) if value}


@pytest.mark.parametrize(
    ("script", "command"),
    [
        (
            "torchrun --node_rank=${NODE_RANK:-0} --master-addr 10.0.0.1 --master_port 29500 a.py --master_port 1",
            'torchrun --node_rank="${GPUQUEUE_NODE_RANK}" --master-addr "$MASTER_ADDR" --master_port "$MASTER_PORT" a.py --master_port 1',  # noqa: E501
        ),
        (
            "#SBATCH -N 2\nsrun torchrun --rdzv_backend c10d --rdzv_endpoint $(hostname):29500 a.py",
            'torchrun --rdzv_backend c10d --rdzv_endpoint "$PET_RDZV_ENDPOINT" a.py',
        ),
        ("torchrun --rdzv_backend etcd --rdzv_endpoint head:2379 a.py", None),
        ('python a.py --shard "$GPUQUEUE_NODE_RANK" --of "$GPUQUEUE_NODES"', None),
        ("accelerate launch a.py", f"accelerate launch --num_machines 2 --num_processes 2 {FILLED} a.py"),
    ],
)
def test_a_launcher_is_given_the_addresses_and_ranks_of_the_nodes_that_the_job_gets(desk, script, command):
    assert desk.commands(script, options={"nodes": 2}) == [command or script]


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("torchrun --standalone a.py", "train alone"),
        ("bash -c 'torchrun --standalone a.py'", "train alone"),
        ("torchrun --nnodes 1 a.py", "train alone"),
        ("torchrun --nnodes 3 a.py", "never all meet"),
        ("accelerate launch --num_processes 3 a.py", "do not divide"),
    ],
)
def test_a_launch_whose_nodes_would_not_train_together_is_refused(desk, script, cause):
    assert cause in desk.refusal(script, options={"nodes": 2}, lines=script.startswith("bash"))


def test_a_file_step_runs_once_whatever_the_launches_ask_for(desk):
    _, copy = desk.plan("python a.py --out x\ncp x y", options={"nodes": 2}).steps
    assert copy.options["nodes"] == 1


def test_every_variable_that_tells_a_rank_its_place_is_left_for_the_job_to_fill_in(desk):
    given = environment.for_job({}, 1, 1, "key", "0", 20000, 10)
    given = ranks.for_rank(given, [Placement("a", "w", address="10.0.0.1")] * 2, 1, "name", "")
    constants = {*environment.UNLESS_SET, environment.TORCHRUN_PATIENCE, "CUDA_DEVICE_ORDER"}
    for name in {*given, "GPUQUEUE_NODE_NAME", "GPUQUEUE_DEADLINE"} - constants:
        (command,) = desk.commands(f"for n in 1; do python a.py ${name} > ${{{name}}}.log; done", options={"nodes": 2})
        assert command.count(name) == 2


def test_a_scripts_own_rank_variable_is_filled_in_at_submit(desk):
    assert desk.commands("RANK=16\npython a.py --lora-rank $RANK") == ["python a.py --lora-rank 16"]
