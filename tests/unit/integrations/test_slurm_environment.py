"""Which of the queue's variables a job of Slurm's commands has."""

import socket

import pytest

from gpuqueue.integrations.slurm.allocation import Allocation, Order
from gpuqueue.integrations.slurm.job_environment import for_script, has_own_threads, users_values

QUEUES = {"MASTER_PORT": "20001", "PET_MASTER_PORT": "20001"}
OF_RANK = QUEUES | {"MASTER_ADDR": "10.0.0.1", "RANK": "1", "WORLD_SIZE": "2", "SLURM_JOB_NODELIST": "a,b"}
ONE, TWO = [{"name": "a"}], [{"name": "a"}, {"name": "b"}]
CALL = "srun python -m submitit.core._submit logs"


def order(script="", **variables):
    return Order("", variables, "secret", script)


@pytest.fixture
def names(monkeypatch):
    known = {}

    def getaddrinfo(name, _):
        if name not in known:
            raise socket.gaierror
        return [(0, 0, 0, "", (known[name], 0))]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return known


def test_only_torchruns_port_is_left_where_the_first_nodes_name_resolves(names):
    names["a"] = "10.0.0.1"
    assert for_script(QUEUES, order(), ONE, "a") == {"PET_MASTER_PORT": "20001"}
    assert for_script(OF_RANK, order(), TWO, "b") == {"PET_MASTER_PORT": "20001", "SLURM_JOB_NODELIST": "a,b"}


def test_an_address_stands_in_for_a_name_that_does_not_lead_to_the_first_node(names):
    assert for_script(QUEUES, order(), ONE, "server")["MASTER_ADDR"] == "127.0.0.1"
    names["a"] = "10.9.9.9"
    assert for_script(OF_RANK, order(), TWO, "b")["MASTER_ADDR"] == "10.0.0.1"
    of_call = for_script(OF_RANK, order(CALL), TWO, "b")
    assert of_call == {"PET_MASTER_PORT": "20001", "SLURM_JOB_NODELIST": "10.0.0.1,b"}


@pytest.mark.parametrize(
    ("script", "has_port"),
    [
        ("torchrun --master_port $MASTER_PORT fit.py", True),
        ("export MASTER_PORT=${MASTER_PORT:-29500}", True),
        ("export MASTER_PORT=29500\necho $MASTER_PORT", False),
        ("# $MASTER_PORT", False),
    ],
)
def test_a_script_that_reads_the_port_gets_a_free_one(script, has_port):
    assert ("MASTER_PORT" in for_script(QUEUES, order(script), ONE, "a")) == has_port


def test_the_users_own_port_is_kept():
    own = users_values({"MASTER_PORT": "1234", "HOME": "/home"})
    assert for_script(QUEUES, order(**own), ONE, "a") == {"MASTER_PORT": "1234", "PET_MASTER_PORT": "20001"}


@pytest.mark.parametrize(
    ("given", "is_own"),
    [
        (order("srun fit"), False),
        (order("OMP_NUM_THREADS=1 srun prepare; srun fit"), False),
        (order("export OMP_NUM_THREADS=${OMP_NUM_THREADS:-1}"), False),
        (order("# export OMP_NUM_THREADS=8"), False),
        (order("export OMP_NUM_THREADS=8"), True),
        (order("export OMP_NUM_THREADS=$SLURM_CPUS_ON_NODE"), True),
        (order(OMP_NUM_THREADS="8"), True),
    ],
)
def test_a_users_number_of_threads_is_known_even_if_it_equals_the_queues(given, is_own):
    assert has_own_threads({"OMP_NUM_THREADS": "8"}, given, Allocation(ntasks=4, cpus_per_task=2)) == is_own
