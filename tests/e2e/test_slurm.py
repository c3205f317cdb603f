"""Slurm's commands, used by hand. Formats, variables and exit statuses are as Slurm 22.05 gave them."""

import os
import subprocess

import pytest

from tests.lab import until
from tests.slurm import Slurm

GATE = "echo up; until test -e go; do sleep 0.05; done"


def test_the_commands_replace_only_their_own_files(bare_lab):
    bare_lab.run("slurm", "bin")
    assert len(bare_lab.json("slurm", "bin")["commands"]) == 8
    (bare_lab.work / "bin" / "srun").write_text("the real one")
    assert "is not gpuqueue's" in bare_lab.run("slurm", "bin", code=2).stderr
    assert (bare_lab.work / "bin" / "srun").read_text() == "the real one"


def test_a_relative_time_limit_needs_one_limit_to_start_from(slurm):
    endless, array = slurm.sbatch(GATE), slurm.sbatch(GATE, "-t 10 --array 0-1")
    assert "no time limit" in slurm.run(f"scontrol update JobId={endless} TimeLimit=+10", code=1).stderr
    slurm(f"scontrol update JobId={array} TimeLimit=+5 && scontrol update JobId={array}_1 TimeLimit=35")
    assert "different time limits" in slurm.run(f"scontrol update JobId={array} TimeLimit=+5", code=1).stderr
    assert sorted(slurm("squeue -h -r -o %l").split()) == ["15:00", "35:00", "UNLIMITED"]


def test_a_script_runs_whole_with_slurms_variables_files_and_status(slurm):
    slurm.write(
        "job.sh",
        "#!/bin/bash\n#SBATCH -J lost --gres=gpu:2 -c 2 -n 2\n\n#SBATCH -o %x-%3j.out -e err --mail-type=END\n"
        'echo "$1" $SLURM_JOB_NODELIST $SLURM_NTASKS $SLURM_CPUS_ON_NODE $SLURM_GPUS_ON_NODE $SET ${LOST-none}\n'
        "#SBATCH --nonsense\nsrun -l --gpus-per-task=1 sh -c 'echo $SLURM_STEP_ID $CUDA_VISIBLE_DEVICES' | sort\n"
        "srun -n5 true || echo oh no >&2; exit 3\n",
    )
    done = slurm.run("LOST=1 sbatch -W --job-n fit --export=SET=yes job.sh 'a b'", code=3)
    assert done.stdout == "Submitted batch job 1\n" and "there is no address" in done.stderr
    assert slurm.read("fit-001.out") == "a b a 2 4 2 yes none\n0: 0 0\n1: 0 1\n"
    assert slurm.read("err").endswith("More processors requested than permitted\noh no\n")
    assert slurm("sacct") == (
        "JobID           JobName  Partition    Account  AllocCPUS      State ExitCode \n"
        "------------ ---------- ---------- ---------- ---------- ---------- -------- \n"
        "1                   fit       main                     4     FAILED      3:0 \n"
        "1.batch           batch                                4     FAILED      3:0 \n"
    )
    assert slurm.lab.client.logs(1).endswith("oh no\n")
    plain = slurm.sbatch('echo "${SLURM_NTASKS-unset}[$CUDA_VISIBLE_DEVICES]"; kill -9 $$')
    assert (slurm.ended(plain), slurm.read(f"slurm-{plain}.out")) == ("FAILED|0:9", "unset[]\n")


def test_what_cannot_be_carried_out_is_refused_and_nothing_is_queued(slurm):
    for line, code, words in [
        ("sbatch --foo", 255, "unrecognized option '--foo'"),
        ("sbatch -t x --wrap true", 255, "Invalid --time specification"),
        ("sbatch --deadline=now+1hour --wrap true", 1, "--deadline is not supported"),
        ("sbatch -d afterburstbuffer:1 --wrap true", 1, "is not supported"),
        ("sbatch --gres=gpu:3 --wrap true", 1, "no node has 3 GPUs"),
        ("echo true | sbatch", 1, "does not look like a batch script"),
        ("srun --mpi=pmix -n2 true", 1, "MPI type pmix is not supported"),
        ("SLURM_MPI_TYPE=pmi2 srun true", 1, "MPI type pmi2 is not supported"),
        ("squeue -j 9", 1, "Invalid job id specified"),
        ("squeue -o %y", 1, "%y is not supported"),
    ]:
        assert words in slurm.run(line, code).stderr
    assert slurm("scancel 9; sacct -n -j 9; sacct -n") == ""


def test_an_array_is_listed_throttled_and_cancelled_by_task(slurm):
    slurm.sbatch(f"echo $SLURM_ARRAY_JOB_ID $SLURM_ARRAY_TASK_ID $SLURM_ARRAY_TASK_COUNT; {GATE}", "-a 2-5,9%2")
    slurm.shows("slurm-5_3.out", "5 3 5\nup")
    assert slurm("squeue --me -o '%.12i %.2t %R'") == (
        "       JOBID ST NODELIST(REASON)\n 5_[4-5,9%2] PD (JobArrayTaskLimit)\n         5_2  R a\n         5_3  R a\n"
    )
    assert slurm("sinfo") == (
        "PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST\nmain*        up   infinite      1    mix a\n"
    )
    slurm("scontrol hold 5_9; scancel 5_3 '5_[4-5]'")
    assert "JobState=PENDING Reason=JobHeldUser" in slurm("scontrol show job 5_9")
    slurm.shows("slurm-5_3.out", "*** JOB 2 ON a CANCELLED AT ")
    slurm("touch go; scontrol release 5")
    slurm.lab.client.wait("1-5")
    cancelled = f"CANCELLED by {os.getuid()}"
    assert slurm("sacct -XnP -j 5 -o jobid,state").splitlines() == [
        *("5_2|COMPLETED", f"5_3|{cancelled}", f"5_4|{cancelled}", f"5_5|{cancelled}", "5_9|COMPLETED")
    ]


def test_a_job_behind_a_failure_waits_and_one_behind_any_end_runs(slurm):
    first = slurm.sbatch(f"{GATE}; false", "-J chain")
    never, anyway = (slurm.sbatch("true", f"-d {kind}:{first}") for kind in ("afterok", "afterany"))
    same_name = slurm.sbatch("true", "-J chain -d singleton")
    assert slurm("squeue -h -t PD -o '%i %r'") == "2 Dependency\n3 Dependency\n4 Dependency\n"
    slurm("touch go")
    assert [slurm.ended(job) for job in (anyway, same_name)] == ["COMPLETED|0:0"] * 2
    assert slurm("squeue -h -o '%i %t %R'") == f"{never} PD (DependencyNeverSatisfied)\n"
    assert slurm(f"scancel {never}; squeue -h") == ""


def test_a_warning_is_no_stop_and_a_job_can_requeue_itself(slurm):
    waits = "sleep 100 & echo up; wait"
    saves = slurm.sbatch(f"trap 'kill $!; exit 0' USR1; {waits}", "-t 2 --signal=B:USR1@119")
    late = slurm.sbatch("trap 'exit 0' TERM; sleep 100 & wait", "-t 0:03")
    again = slurm.sbatch(
        f"echo run ${{SLURM_RESTART_COUNT-0}}; test $SLURM_RESTART_COUNT && exit\n"
        f"trap 'scontrol requeue $SLURM_JOB_ID; exit 7' USR2; {waits}"
    )
    at_term = slurm.sbatch(
        "test $SLURM_RESTART_COUNT && exit; trap 'scontrol requeue $SLURM_JOB_ID' TERM; sleep 100 & wait", "-t 0:03"
    )
    slurm.shows(f"slurm-{again}.out", "up")
    slurm(f"scancel -b -s USR2 {again}")
    assert [slurm.ended(job) for job in (late, saves, again, at_term)] == ["TIMEOUT|0:0", *["COMPLETED|0:0"] * 3]
    assert "DUE TO TIME LIMIT" in slurm.read(f"slurm-{late}.out")
    assert slurm.read(f"slurm-{again}.out") == "run 1\n"


def test_steps_that_ask_for_a_gpu_each_get_their_own(slurm):
    step = "srun -n1 --gpus=1 sh -c 'mkdir in$CUDA_VISIBLE_DEVICES && touch had$CUDA_VISIBLE_DEVICES && "
    step += "until test -e had0 -a -e had1; do sleep 0.05; done && rmdir in$CUDA_VISIBLE_DEVICES'"
    job = slurm.sbatch(f"for n in 1 2 3; do {step} & done; wait", "--gpus=2")
    assert (slurm.ended(job), slurm.read(f"slurm-{job}.out")) == ("COMPLETED|0:0", "")


def test_an_arrays_tasks_are_not_packed_by_the_first_ones_memory(slurm):
    fit = "sizes=(2000 15000 18000); python train.py --mib ${sizes[$SLURM_ARRAY_TASK_ID]} --seconds 1"
    slurm.sbatch(f"# gpuqueue: -d 0\n{fit}", "-a 0-2 -G 1")
    assert [job.attempts for job in slurm.lab.client.wait("1-3")] == [1, 1, 1]
    assert not slurm.lab.events("oom")


def test_srun_outside_a_job_passes_on_streams_and_status(slurm):
    done = slurm.run("echo in | srun -Q -G1 sh -c 'cat; echo gpu $CUDA_VISIBLE_DEVICES >&2; exit 4'", code=4)
    assert (done.stdout, done.stderr) == ("in\n", "gpu 0\nsrun: error: a: task 0: Exited with exit code 4\n")
    assert slurm.ended(1) == "FAILED|4:0"
    child = slurm.lab.spawn("login", "srun", "sh", "-c", GATE, stdout=subprocess.PIPE)
    assert child.stdout.readline() == b"up\n"
    child.terminate()
    assert child.wait() == 143 and slurm.ended(2).startswith("CANCELLED")


@pytest.mark.parametrize("command", [("srun", "--pty"), ("salloc",)])
def test_a_shell_opens_on_a_terminal(slurm, command):
    master, slave = os.openpty()
    child = slurm.lab.spawn("login", *command, "bash", "--norc", stdin=slave, stdout=slave, stderr=slave)
    os.set_blocking(master, False)
    screen = bytearray()

    def shows(text):
        screen.extend(open(master, "rb", buffering=0, closefd=False).read(4096) or b"")  # noqa: SIM115
        return text in screen

    until(lambda: shows(b"bash-"))
    os.write(master, b"sh -c 'echo asleep$((1+1)); exec sleep 100'\n")
    until(lambda: shows(b"asleep2"))
    os.write(master, b"\x03")
    until(lambda: shows(b"^C"))
    os.write(master, b"tty; echo job=$SLURM_JOB_ID; exit 0\n")
    until(lambda: shows(b"job=1"))
    assert child.wait() == 0 and b"/dev/pts/" in screen
    assert slurm.ended(1) == "COMPLETED|0:0"


def test_srun_spreads_its_tasks_over_a_jobs_nodes(slurm):
    slurm.lab.add("b", "24G,24G", "--cpus=8", "-d", 1)
    report = "sh -c 'echo $SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $GPUQUEUE_NODE_NAME $SLURMD_NODENAME $X'"
    job = slurm.sbatch(
        f"echo $SLURM_JOB_NODELIST; export X=x; srun {report} | sort\nsrun -w b sh -c 'echo $CUDA_VISIBLE_DEVICES'\n"
        "srun -K sh -c 'test $SLURM_PROCID = 3 && exit 5; exec sleep 100' 2>/dev/null",
        "-N2 --ntasks-per-node=2 --gres=gpu:1",
    )
    assert slurm.ended(job).startswith("FAILED")
    nodes, *lines = slurm.read(f"slurm-{job}.out").splitlines()
    first, second = nodes.split(",")
    places = [f"0 {first} {first}"] * 2 + [f"1 {second} {second}"] * 2
    assert lines == [*(f"{task} {task % 2} {place} x" for task, place in enumerate(places)), "1", "1"]
    assert sorted(slurm("srun -N2 printenv SLURMD_NODENAME").split()) == ["a", "b"]


def test_a_script_and_its_steps_run_the_submitted_code_on_the_jobs_own_cards(lab):
    slurm = Slurm(lab)
    lab.add("a", "24G,24G,24G", "-d", "1,2")
    slurm.write("settings.sh", "RATE=old")
    slurm.write(
        "step.sh", "source settings.sh; CUDA_VISIBLE_DEVICES=$SLURM_LOCALID printenv CUDA_VISIBLE_DEVICES; echo $RATE"
    )
    lab.run("drain", "a")
    job = slurm.sbatch("srun -n 2 bash step.sh", "--gres=gpu:2 -n 2 -o out")
    slurm.write("settings.sh", "RATE=new")
    lab.run("resume", "a")
    assert slurm.ended(job) == "COMPLETED|0:0" and sorted(slurm.read("out").split()) == ["1", "2", "old", "old"]


def test_the_labs_time_limit_is_shown(slurm):
    slurm.lab.run("limit", "--time-limit", "2h", "--max-time", "1d")
    job = slurm.sbatch(GATE)
    slurm.shows("slurm-1.out", "up")
    assert slurm(f"squeue -ho %l; sacct -XnP -j {job} -o Timelimit; sinfo -ho '%L %l'").splitlines() == [
        *("2:00:00", "02:00:00", "2:00:00 1-00:00:00")
    ]
    shown = slurm("scontrol show job; scontrol show partition").split()
    assert {"TimeLimit=02:00:00", "DefaultTime=02:00:00", "MaxTime=1-00:00:00"} <= set(shown)
    assert slurm(f"scontrol update JobId={job} TimeLimit=+10; squeue -ho %l") == "2:10:00\n"


def test_each_task_gets_its_own_threads_and_its_share_of_the_gpus(slurm):
    report = "sh -c 'echo $SLURM_PROCID:$CUDA_VISIBLE_DEVICES:$OMP_NUM_THREADS' | sort | xargs"
    steps = ["srun", "srun --gpu-bind=none -n2 -c3", "OMP_NUM_THREADS=5 srun --ntasks-per-gpu=1"]
    job = slurm.sbatch("\n".join(f"{step} {report}" for step in steps), "--gpus=2 --ntasks-per-gpu=2 -c2")
    assert slurm.ended(job) == "COMPLETED|0:0"
    assert slurm.read("slurm-1.out").splitlines() == ["0:0:2 1:0:2 2:1:2 3:1:2", "0:0:3 1:0:3", "0:0:5 1:1:5"]
    assert slurm(f"srun -Q -n2 -c4 --ntasks-per-gpu=1 {report}") == "0:0:4 1:1:4\n"
    assert slurm("OMP_NUM_THREADS=8 srun -Q -n2 -c4 printenv OMP_NUM_THREADS") == "8\n8\n"


def test_salloc_runs_a_command_or_a_shell_whose_sruns_are_steps(slurm):
    slurm.lab.add("b", "24G,24G", "--cpus=8")
    script = "echo $SLURM_JOB_ID ${SLURM_STEP_ID-none}; srun printenv SLURMD_NODENAME | sort; exit 3"
    done = slurm.run(f"salloc -n4 --gpus-per-task=1 sh -c '{script}'", code=3)
    assert done.stdout.split() == ["1", "none", *"aabb"] and slurm.ended(1) == "FAILED|3:0"
    assert done.stderr.endswith("salloc: Granted job allocation 1\nsalloc: Relinquishing job allocation 1\n")
    typed = "echo $SLURM_JOB_NAME ${SLURM_NTASKS-none}; srun printenv SLURM_JOB_ID"
    assert slurm(f"echo '{typed}' | SHELL=/bin/sh salloc -Q") == "interactive none\n2\n"
