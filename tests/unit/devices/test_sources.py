"""NVML is loaded once for each process, so each source is read in a process of its own."""

import os
import pickle
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from gpuqueue.attempts.failures import diagnose
from gpuqueue.config import user_name
from gpuqueue.devices import nvml
from gpuqueue.devices.processes import Names
from gpuqueue.devices.simulated import Simulated
from gpuqueue.errors import GpuqueueError
from gpuqueue.model.gpus import Process
from tests.fake_nvml import environment, set_faults
from tests.lab import TRAIN

SIZES_MIB = [24564, 12196, 24564]
SOURCES = {"nvml": "Nvml()", "simulated": "Simulated.existing(folder)"}
PRELUDE = """
import os, pickle, sys
from pathlib import Path
from gpuqueue.devices.nvml import Nvml
from gpuqueue.devices.simulated import Simulated
folder = Path(os.environ.get("GPUQUEUE_SIMULATED_GPUS", ""))
source = {source}
read = lambda: [source.read(index) for index in range(source.count)]
fault = lambda words: (folder / "faults").write_text(words) * 0
sys.stdout.buffer.write(pickle.dumps({expression}))
"""


def ask(env, expression="read()", source="nvml"):
    code = PRELUDE.format(source=SOURCES[source], expression=expression)
    return pickle.loads(subprocess.check_output([sys.executable, "-c", code], env=env))


@pytest.fixture
def env(tmp_path):
    return os.environ | environment(tmp_path, SIZES_MIB)


@contextmanager
def training(env, gpus, *flags):
    argv = [sys.executable, TRAIN, "--seconds", "600", *flags]
    with subprocess.Popen(argv, env=env | {"CUDA_VISIBLE_DEVICES": gpus}, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline().startswith(b"step")
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("kind", ["nvml", "simulated", pytest.param("real", marks=pytest.mark.gpu)])
def test_every_source_keeps_the_contract(kind, request):
    env, source = (os.environ, "nvml") if kind == "real" else (request.getfixturevalue("env"), kind)
    gpus, again, variable = ask(env, "(gpus := read(), read(), source.visible_devices(gpus[:1]))", source)
    assert [gpu.index for gpu in gpus] == list(range(len(gpus))) != []
    assert len({gpu.uuid for gpu in gpus}) == len(gpus)
    assert [gpu.uuid for gpu in gpus] == [gpu.uuid for gpu in again] == [gpu.uuid for gpu in ask(env, source=source)]
    assert variable in ("0", gpus[0].uuid)
    for gpu in (gpu for gpu in again if not gpu.problem):
        assert gpu.name and 0 <= gpu.free_mib <= gpu.total_mib
        assert len(gpu.distances) == len(gpus) and gpu.distances[gpu.index] == 0


@pytest.mark.parametrize("source", SOURCES)
def test_a_process_shows_on_its_gpus_until_it_is_killed(env, source):
    with training(env, "1,2", "--mib", "5000", "--util", "30", "x" * 500) as process:
        gpus = ask(env, source=source)
    assert [(gpu.used_mib, gpu.free_mib, gpu.util) for gpu in gpus] == [
        (0, 24114, 0),
        (5000, 6746, 30),
        (5000, 19114, 30),
    ]
    (seen,) = gpus[1].processes
    assert (seen.pid, seen.mem_mib, seen.user, len(seen.command)) == (process.pid, 5000, user_name(), 200)
    assert gpus[0].distances[1] < gpus[0].distances[2]
    assert [gpu.used_mib for gpu in ask(env, source=source)] == [0, 0, 0]


def test_a_lost_gpu_keeps_its_identity_and_shifts_later_ones_to_uuids(env):
    steps = "[(fault(words), gpus := read(), [source.visible_devices([gpu]) for gpu in gpus]) for words in "
    (_, before, _), (_, lost, shifted), (_, back, plain) = ask(env, steps + "('', 'lost:1', '')]")
    assert [bool(gpu.problem) for gpu in lost] == [False, True, False]
    assert (lost[1].uuid, lost[1].total_mib, lost[1].free_mib) == (before[1].uuid, 12196, None)
    assert (shifted[0], shifted[2]) == ("0", before[2].uuid)
    assert (back, plain) == (before, ["0", "1", "2"])


def test_a_gpu_that_hangs_does_not_hold_up_its_neighbour(env, tmp_path):
    set_faults(tmp_path, "hang:0")
    assert ask(env, "source.read(1)").free_mib == 11746


def test_modes_and_odd_drivers_are_understood(env, tmp_path):
    set_faults(tmp_path, "mig:0", "prohibited:1", "exclusive:2", "old-driver", "nvlink:0", "nvlink:2")
    mig, prohibited, exclusive = ask(env)
    assert "MIG" in mig.problem and "compute mode" in prohibited.problem
    assert (exclusive.problem, exclusive.one_process, exclusive.free_mib) == (None, True, 24114)
    assert mig.distances[2] < mig.distances[1]


def test_a_board_with_unified_memory_offers_the_hosts(env, tmp_path):
    set_faults(tmp_path, "no-memory")
    gpu = ask(env)[0]
    assert 0 < gpu.free_mib < gpu.total_mib == psutil.virtual_memory().total // 2**20


def test_what_the_driver_does_not_say_of_a_process_is_missing_not_zero(env, tmp_path):
    set_faults(tmp_path, "host-pids:0", "no-usage:1", "process-util:2", "graphics:2")
    with training(env, "0,1,2", "--mib", "900", "--util", "30"):
        foreign, unmeasured, desktop = (gpu.processes[0] for gpu in ask(env))
    assert (foreign.user, foreign.command, foreign.mem_mib, foreign.util) == (None, None, 900, None)
    assert (unmeasured.user, unmeasured.mem_mib) == (user_name(), None)
    assert (desktop.util, desktop.graphics) == (30, True)


@pytest.mark.parametrize(("before", "after", "kept"), [(1000, 9000, 1000), (9000, 1000, 1000), (None, 9000, 0)])
def test_growth_between_two_readings_is_not_counted_as_taken(before, after, kept):
    assert nvml._lower(before and Process(1, before), Process(1, after)) == kept


def test_a_pid_that_has_no_gpu_open_is_taken_for_another_namespaces():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        assert Names(must_hold_driver=True).fill([Process(bystander.pid)])[0].user is None
        assert Names().fill([Process(bystander.pid)])[0].user == user_name()


def test_a_driver_that_hangs_at_the_start_is_an_error(monkeypatch):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stuck:
        monkeypatch.setattr(nvml, "_start", stuck.wait)
        monkeypatch.setattr(nvml, "INIT_TIMEOUT_S", 0.01)
        with pytest.raises(GpuqueueError, match="NVIDIA driver has not answered"):
            nvml.Nvml()


def test_the_example_job_runs_out_of_memory_as_pytorch_does(tmp_path):
    env = os.environ | Simulated(tmp_path, [6000]).job_env
    with training(env, "0", "--mib", "4000"):
        done = subprocess.run([sys.executable, TRAIN, "--mib", "3000"], env=env, capture_output=True, text=True)
    assert done.returncode == 1
    assert "CUDA out of memory. Tried to allocate 3000.00 MiB" in done.stderr


@pytest.mark.parametrize("source", SOURCES)
def test_a_slice_is_a_gpu_of_its_own_that_goes_by_its_uuid(tmp_path, source):
    env = os.environ | environment(tmp_path, [81559, 81559], [(0, 40192), (1, 9984), (1, 9984)])
    gpus, variable = ask(env, "(gpus := read(), source.visible_devices(gpus[3:4]))", source)
    assert [(gpu.parent, gpu.sliced, gpu.room_mib > 0) for gpu in gpus] == [(None, True, False)] * 2 + [
        (card, False, True) for card in (0, 1, 1)
    ]
    assert variable == gpus[3].uuid and variable.startswith("MIG-")
    with training(env, variable, "--mib", "900"):
        assert [(gpu.used_mib, gpu.util) for gpu in ask(env, source=source)[2:]] == [(0, None), (900, None), (0, None)]


def test_slices_that_share_their_memory_are_promised_once_and_a_card_need_not_tell_its_own(tmp_path):
    env = os.environ | environment(tmp_path, [81559], [(0, 40192), (0, 40192)])
    set_faults(tmp_path, "one-instance", "no-permission")
    card, first, second = ask(env)
    assert (card.sliced, card.total_mib, first.problem) == (True, None, None) and "GPU 1" in second.problem


def test_a_slice_is_never_given_with_another_gpu(tmp_path):
    source = Simulated(tmp_path, [81559], [(0, 9984), (0, 9984)])
    with pytest.raises(ValueError, match="MIG slice"):
        source.visible_devices(source.listing[1:])


@pytest.mark.parametrize("source", SOURCES)
def test_a_process_that_draws_and_computes_a_little_is_a_desktops(env, source):
    with training(env, "0", "--desktop", "--util", "3"), training(env, "1", "--desktop", "--util", "90"):
        assert [gpu.processes[0].graphics for gpu in ask(env, source=source)[:2]] == [True, False]


def test_the_clients_of_mps_are_listed(env, tmp_path):
    set_faults(tmp_path, "mps")
    with training(env, "0", "--mib", "900"):
        assert [(process.mem_mib, process.graphics) for process in ask(env)[0].processes] == [(900, False)]


def test_a_worker_keeps_the_uuids_and_processes_of_the_first_releases_folder(tmp_path):
    uuid = Simulated(tmp_path, [24576]).read(0).uuid
    (tmp_path / "traits").unlink()
    (tmp_path / "gpus").write_text(f"{uuid} 24576 Simulated 24G\n")
    with training(os.environ | {"GPUQUEUE_SIMULATED_GPUS": str(tmp_path)}, "0", "--mib", "576"):
        restarted = Simulated(tmp_path, [24576]).read(0)
    assert (restarted.uuid, restarted.total_mib, restarted.used_mib) == (uuid, 24564, 576)


@pytest.mark.parametrize(
    ("gpu", "flags", "held_mib"),
    [("0", ["--share", "0.5"], 12057), ("0", ["--more-on", "H100=70"], 900), ("1", ["--more-on", "H100=70"], 970)],
)
def test_the_example_jobs_memory_can_depend_on_the_card(tmp_path, gpu, flags, held_mib):
    source = Simulated(tmp_path, [24564, 81559])
    with training(os.environ | source.job_env, gpu, "--mib", "900", *flags):
        assert source.read(int(gpu)).used_mib == held_mib


def test_the_example_job_gives_back_its_spike_and_can_grow_until_the_card_is_full(tmp_path):
    source = Simulated(tmp_path, [10000])
    env = os.environ | source.job_env
    with training(env, "0", "--mib", "2000", "--spike"):
        assert source.read(0).used_mib == 2000
    argv = [sys.executable, TRAIN, "--seconds", "60", "--grow-mib", "50000"]
    assert "out of memory" in subprocess.run(argv, env=env, capture_output=True, text=True).stderr


def test_the_example_job_fails_on_a_broken_card_and_on_one_too_old_for_its_build(tmp_path):
    env = os.environ | Simulated(tmp_path, [24564, 24564, 12196]).job_env
    set_faults(tmp_path, "broken:1")
    argv = [sys.executable, TRAIN, "--new-build"]
    good, broken, old = (
        subprocess.run(argv, env=env | {"CUDA_VISIBLE_DEVICES": gpu}, capture_output=True, text=True) for gpu in "012"
    )
    assert good.returncode == 0 and diagnose(broken.stderr, 1).card_error and diagnose(old.stderr, 1).no_kernel
