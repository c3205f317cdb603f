"""Cards that are broken, old, sliced or a little smaller than their box says, and jobs that grow."""

import pytest

from tests.e2e.test_memory import seeds
from tests.fake_nvml import set_faults
from tests.fake_nvml.box import Box
from tests.gated import Gated
from tests.lab import until

UNHEALTHY = "echo 'RuntimeError: CUDA error: unspecified launch failure'; exit 1"


def states(lab, ids):
    return {job.state for job in lab.client.wait(ids, timeout=60)}


def gpu_states(lab):
    return [gpu["state"] for gpu in lab.node("a")["gpus"]]


@pytest.mark.parametrize("broken", [[1], [0, 2]], ids=["one", "two"])
def test_broken_cards_fail_no_job_and_are_closed_until_someone_resumes_them(lab, broken):
    lab.add("a", "24G,24G,24G")
    folder = lab.state("a") / "workers/a/gpus"
    set_faults(folder, *(f"broken:{index}" for index in broken))
    script = seeds(9, "--until go")
    ids = lab.submit(script, "--mem", "20G")
    expected = ["unavailable" if index in broken else "ok" for index in range(3)]
    until(lambda: gpu_states(lab) == expected)
    (lab.work / "go").touch()
    assert states(lab, ids) == {"succeeded"}
    until(lambda: all("gpuqueue resume a:" in lab.node("a")["gpus"][index]["reason"] for index in broken))
    assert "CUDA error" in lab.run("ls").stdout and "CUDA error" in lab.run("doctor", code=1).stdout
    set_faults(folder)
    assert "It offers 0-2" in lab.run("resume", "a:7", code=2).stderr
    lab.run("resume", f"a:{broken[0]}")
    assert states(lab, lab.submit(seeds(1), "--mem", "2G", "-d", broken[0])) == {"succeeded"}


def test_a_program_that_fails_on_every_card_closes_none(lab):
    lab.add("a", "24G,24G")
    ids = lab.submit(f'bash -c "{UNHEALTHY}"\n' * 8, "--lines", "--mem", "20G")
    assert {(job.state, job.attempts) for job in lab.client.wait(ids, timeout=60)} == {("failed", 2)}
    until(lambda: gpu_states(lab) == ["ok", "ok"])


def test_a_build_with_no_kernels_for_a_card_leaves_that_model_to_other_programs(lab):
    lab.add("a", "24G,12G")
    busy = Gated(lab).submit(mem="20G").started()
    ids = lab.submit(seeds(3, "--new-build"))
    until(lambda: all("most room is" in lab.client.job(job).reason for job in ids) and lab.client.job(ids[0]).attempts)
    assert states(lab, lab.submit(seeds(1), "--mem", "2G", "-d", 1)) == {"succeeded"}
    busy.end()
    assert states(lab, ids) == {"succeeded"} and sum(lab.client.job(job).attempts for job in ids) == 4


def test_jobs_that_take_most_of_the_free_memory_at_their_first_step_share_a_card(lab):
    lab.add("a")
    ids = lab.submit(seeds(2, "--mib 4000 --spike --until go"), "-t", 2)
    lab.started(times=2)
    assert until(lambda: lab.client.job(ids[0]).mem_mib) == 5000


def test_a_job_that_takes_a_share_of_any_card_also_runs_on_a_smaller_one(lab):
    lab.add("a", "48G,24G")
    script = seeds(1, "--share 0.9 --until go")
    (first,) = lab.submit(script, "-t", 1)
    until(lambda: (lab.client.job(first).mem_mib or 0) > 40000)
    lab.submit(script, "-t", 1)
    lab.started(times=2)
    assert [start["gpus"] for start in lab.events("start")] == [[0], [1]]


def test_a_job_that_grows_into_its_neighbours_memory_is_stopped_and_queued_with_more(lab):
    lab.add("a")
    honest = Gated(lab).submit(mem="12G", restart="never").started()
    (grower,) = lab.submit("python train.py --mib 15000 --until go", "--mem", "4G")
    (first,) = until(lambda: lab.client.attempts(grower))
    assert first.failure == "oom" and "promised to a neighbour" in first.reason
    honest.end()
    (lab.work / "go").touch()
    (job,) = lab.client.wait(grower, timeout=30)
    assert (job.state, job.attempts, job.mem_mib, honest.attempts) == ("succeeded", 2, 22500, [1])


@pytest.mark.parametrize("size", ["24G", "80G", "16G"])
def test_the_size_on_the_box_fits_the_card(lab, size):
    lab.add("a", size)
    assert states(lab, lab.submit(seeds(1), "--mem", size)) == {"succeeded"}
    (larger,) = lab.submit(seeds(1), "--mem", f"{int(size[:-1]) + 1}G")
    assert "the largest GPU has" in lab.client.job(larger).reason


@pytest.mark.parametrize(("flags", "gpus"), [((), [2]), (("-d", 1), [1])])
def test_run_keeps_to_the_shells_gpus_unless_others_are_named(bare_lab, flags, gpus):
    Box(bare_lab, [24564] * 3)
    (bare_lab.work / "jobs.sh").write_text(seeds(2))
    bare_lab.run("run", "--exclusive", *flags, "-f", "jobs.sh", env={"CUDA_VISIBLE_DEVICES": "2"})
    assert [start["gpus"] for start in bare_lab.events("start")] == [gpus] * 2


def test_a_job_for_two_gpus_gets_no_slices_and_a_cards_index_names_its_slices(lab):
    Box(lab, [81559], [(0, 9984), (0, 9984)])
    lab.start("worker", "--name", "a", node="a")
    assert states(lab, lab.submit(seeds(1), "--mem", "10G", "-d", 0)) == {"succeeded"}
    assert "MIG slices" in lab.client.job(*lab.submit(seeds(1), "--gpus", 2)).reason
