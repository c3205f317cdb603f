"""How Slurm's options and notations are read."""

import pytest

from gpuqueue.errors import InputError
from gpuqueue.integrations.slurm.flags import Flags
from gpuqueue.integrations.slurm.notation import expand_names, file_name, format_span, name_values
from gpuqueue.integrations.slurm.options import asked_variables, read_allocations
from gpuqueue.shell.slurm import split_flags


def allocation_of(line):
    flags = Flags(split_flags(line.split())[0])
    (allocation,) = read_allocations(flags, "job", "", max_nodes=1)
    return allocation, allocation.gpu_model, asked_variables(flags, allocation)


def test_flags_are_read_as_getopt_reads_them():
    flags, rest = split_flags(
        ["-ul", "-n2", "--job-n", "-x", "--mem=1G", "--exclusive", "-W", "5", "a", "-b"], srun=True
    )
    assert flags == {
        **dict.fromkeys(("--unbuffered", "--label", "--exclusive"), ""),
        "--ntasks": "2",
        "--job-name": "-x",
        "--mem": "1G",
        "--wait": "5",
    }
    assert rest == ["a", "-b"]


@pytest.mark.parametrize(
    ("line", "nodes", "gpus", "cpus", "ram_mib"),
    [
        ("", 1, 0, 1, None),
        ("--gres=gpu --mem=1GB", 1, 1, 1, 1024),
        ("-N2 --gpus=4 --cpus-per-gpu=3 --mem-per-gpu=100", 2, 2, 6, 200),
        ("-n8 --ntasks-per-node=4 --gpus-per-task=1 -c2 --mem-per-cpu=1G", 2, 4, 8, 8192),
        ("-N 2-4 --gres=gpu:a100:2 --mem=0", 2, 2, 1, None),
    ],
)
def test_what_a_job_asks_for_is_worked_out_for_each_node(line, nodes, gpus, cpus, ram_mib):
    allocation, model, variables = allocation_of(line)
    assert (allocation.nodes, allocation.gpus, allocation.cpus, allocation.ram_mib) == (nodes, gpus, cpus, ram_mib)
    assert model == ("a100" if "a100" in line else "")
    assert ("SLURM_NTASKS" in variables) == ("-n8" in line)


def test_names_files_and_times_are_written_as_slurm_writes_them():
    assert expand_names("a[01-03,07],b") == ["a01", "a02", "a03", "a07", "b"]
    values = name_values(12, None, None, "wrap", "root", "localhost")
    assert file_name("o-%3j-%a-%A-%u-%N-%x-%%-%t-%s-%J-%n-%z", values) == (
        "o-012-4294967294-12-root-localhost-wrap-%-0-batch-12-0-%z"
    )
    assert [format_span(seconds, short=True) for seconds in (1, 5400, 90000)] == ["0:01", "1:30:00", "1-01:00:00"]


@pytest.mark.parametrize("text", ["a[1-999999999]", "a[1-999][1-999]", "a[3-1]", "a[1"])
def test_a_list_of_names_that_is_broken_or_endless_is_refused(text):
    with pytest.raises(InputError, match="Write it as"):
        expand_names(text)
