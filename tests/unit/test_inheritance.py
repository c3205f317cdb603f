"""What a job is given, and what of that reaches a job that it submits."""

import subprocess

import pytest

from gpuqueue.model import ranks
from gpuqueue.model.environment import TORCHRUN_PATIENCE, for_job, portable
from gpuqueue.model.inheritance import GIVEN, users_own, with_record
from gpuqueue.model.jobs import Placement
from gpuqueue.planner import plan_script

PLACES = [Placement(name, name, address=f"10.0.0.{number}", port=20000) for number, name in enumerate("ab", 1)]
OF_SLURM = {"GPUQUEUE_SLURM_FOLDER": "/a", "SLURM_NTASKS": "2", "SLURM_ARRAY_TASK_ID": "5", "SLURMD_NODENAME": "a"}
OF_TORCHRUN = {"TORCHELASTIC_RUN_ID": "x", "RANK": "3", "LOCAL_RANK": "3", "GROUP_WORLD_SIZE": "1", "MASTER_PORT": "9"}


def in_job(own, longest_stop_s=10):
    env = for_job({"OMP_NUM_THREADS": "8", **own}, 7, 1, "key", "2,3", 20000, longest_stop_s)
    return with_record(ranks.for_rank(env, PLACES, 1, "7.1", "eth0"), own)


@pytest.mark.parametrize("added", [{}, OF_SLURM, OF_TORCHRUN, OF_SLURM | OF_TORCHRUN])
@pytest.mark.parametrize("own", [{}, {"OMP_NUM_THREADS": "8", "NCCL_SOCKET_IFNAME": "ib0", "SLURM_CONF": "/b"}])
def test_a_job_passes_on_exactly_its_users_variables(own, added):
    assert portable(in_job(own) | added) == own


def test_a_variable_that_the_job_has_set_is_passed_on():
    assert portable(in_job({}) | {"OMP_NUM_THREADS": "2", "SEED": "1"}) == {"OMP_NUM_THREADS": "2", "SEED": "1"}


def test_a_variable_that_the_queue_has_replaced_gets_its_users_value_again():
    assert portable(in_job({"RANK": "16"})) == {"RANK": "16"}


def test_the_port_that_a_job_was_given_is_not_its_users():
    assert users_own(with_record(for_job({}, 7, 1, "key", "2,3", 20000, 10), {})) == {}


def test_a_job_across_nodes_that_has_no_record_does_not_pass_on_its_place():
    own = {"SEED": "1", "PET_NPROC_PER_NODE": "2"}
    assert users_own(ranks.for_rank(own, PLACES, 1, "7.1", "")) == own


def test_more_can_be_given_inside_a_job():
    env = in_job({"SEED": "1"})
    assert portable(with_record(env | {"OMP_NUM_THREADS": "2"}, users_own(env))) == {"SEED": "1"}


def test_outside_a_job_such_variables_are_the_users():
    own = {"SLURM_JOB_ID": "1", "RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "OMP_NUM_THREADS": "8"}
    assert portable(own) == own


@pytest.mark.parametrize("record", ["", "[1]", '{"A": 1}', '{"B": [null, 2]}'])
def test_a_damaged_record_does_not_stop_a_submit(record):
    assert portable({GIVEN: record, "A": "1"}) == {"A": "1"}


def test_a_script_reads_its_submitters_variables_and_its_own_settings_stay(tmp_path):
    script = b"export OMP_NUM_THREADS=8\npython a.py $SLURM_ARRAY_TASK_ID $RANK $MASTER_PORT\n"
    env = in_job({"PATH": "/usr/bin:/bin"}) | OF_SLURM
    (step,) = plan_script(script, source="-", args=(), cwd=str(tmp_path), env=env).steps
    assert (step.command, dict(step.env)) == ('python a.py 5 1 "$MASTER_PORT"', {"OMP_NUM_THREADS": "8"})


@pytest.mark.parametrize(
    ("own", "longest_stop_s", "patience"), [({}, 10, "3600"), ({}, 7200.5, "7201"), ({TORCHRUN_PATIENCE: "5"}, 10, "5")]
)
def test_torchrun_waits_for_the_whole_stop_unless_its_user_says_otherwise(own, longest_stop_s, patience):
    assert in_job(own, longest_stop_s)[TORCHRUN_PATIENCE] == patience


def test_nccl_is_told_no_interface_if_its_user_has_given_it_an_address():
    assert ranks.NCCL_INTERFACE not in in_job({"NCCL_COMM_ID": "10.1.0.1:5000"})


@pytest.mark.parametrize(
    ("name", "text", "interface"),
    [
        (".nccl.conf", "NCCL_DEBUG=WARN\nNCCL_SOCKET_IFNAME=ib0\n", ""),
        ("named.conf", "NCCL_SOCKET_IFNAME=ib0", ""),
        (".nccl.conf", "#NCCL_SOCKET_IFNAME=ib0\n", "=eth0"),
    ],
)
def test_an_interface_in_nccls_own_file_is_not_overruled(tmp_path, name, text, interface):
    (tmp_path / name).write_text(text)
    env = in_job({"HOME": str(tmp_path), "NCCL_CONF_FILE": str(tmp_path / name) if name == "named.conf" else ""})
    code = f"{ranks.YIELD_TO_NCCL_CONF}\necho ${ranks.NCCL_INTERFACE}"
    assert subprocess.check_output(["/bin/bash", "-c", code], env=env, text=True).strip() == interface
