import pytest

from gpuqueue.model.gpus import Gpu, Process
from gpuqueue.model.nodes import Node
from gpuqueue.worker.node.advert import advert


@pytest.mark.parametrize("claim", ["of-a-job", None])
@pytest.mark.parametrize(
    ("command", "advertised"),
    [
        ("python train.py --token s3cr3t", "python train.py"),
        ("python3 -u -m vllm.serve --api-key s3cr3t", "python3 -m vllm.serve"),
        ("/env/bin/python /env/bin/jupyter-lab --ServerApp.token=s3cr3t", "/env/bin/python /env/bin/jupyter-lab"),
        ("python -c login('s3cr3t')", "python"),
        ("torchrun --key=s3cr3t.py train.py", "torchrun train.py"),
        ("./serve s3cr3t", "./serve"),
    ],
)
def test_a_process_is_advertised_without_its_arguments(command, advertised, claim):
    gpu = Gpu(0, "GPU-0", processes=(Process(1, command=command, claim=claim),))
    (process,) = advert(Node("id", "a", None), [gpu], [], None, {}).gpus[0].processes
    assert process.command == advertised
