"""The signal of `#SBATCH --signal` at stops other than the time limit."""

# The lead is longer than any wait here, so a test ends only if the stop does not wait it out.
SIGNAL = "USR1@900"
FIRST_RUN = "test $SLURM_RESTART_COUNT && exit 0\n"
WAITS = "touch up$SLURM_PROCID; echo up; while :; do sleep 0.05; done"


def test_a_job_that_gives_way_saves_and_may_then_requeue_itself(slurm):
    slurm.lab.run("limit", "--preempt-after", "1s")
    slurm.write("task.sh", f"trap 'echo saved >> log; scontrol requeue $SLURM_JOB_ID' USR1; {WAITS}")
    job = slurm.sbatch(
        f"# gpuqueue: --resumable\n{FIRST_RUN}srun sh task.sh", f"-G2 --exclusive -t 60 --signal={SIGNAL}"
    )
    slurm.shows("slurm-1.out", "up")
    urgent = slurm.sbatch("cp log seen", "-G1 --exclusive --nice=-5")
    assert [slurm.ended(urgent), slurm.ended(job)] == ["COMPLETED|0:0"] * 2
    assert slurm.read("seen") == "saved\n"


def test_a_requeue_warns_the_script_and_a_cancel_does_not(slurm):
    script = f"{FIRST_RUN}trap 'echo $SLURM_JOB_ID >> log; exit 0' USR1; {WAITS}"
    requeued, cancelled = (slurm.sbatch(script, f"--signal=B:{SIGNAL}") for _ in range(2))
    for job in (requeued, cancelled):
        slurm.shows(f"slurm-{job}.out", "up")
    slurm(f"scontrol requeue {requeued}; scancel {cancelled}")
    assert slurm.ended(requeued) == "COMPLETED|0:0" and slurm.ended(cancelled).startswith("CANCELLED")
    assert slurm.read("log") == f"{requeued}\n" and slurm.lab.client.job(requeued).attempts == 2


def test_a_job_with_no_handler_or_that_requeues_itself_goes_straight_to_term(slurm):
    slurm.write("task.sh", f"trap 'echo TERM >> log; exit 0' TERM; {WAITS}")
    unheeding = slurm.sbatch(f"{FIRST_RUN}srun sh task.sh", f"--signal={SIGNAL}")
    script = f"{FIRST_RUN}trap 'echo USR1 >> log' USR1; scontrol requeue $SLURM_JOB_ID; {WAITS}"
    itself = slurm.sbatch(script, f"--signal=B:{SIGNAL}")
    slurm.shows(f"slurm-{unheeding}.out", "up")
    slurm(f"scontrol requeue {unheeding}")
    assert [slurm.ended(unheeding), slurm.ended(itself)] == ["COMPLETED|0:0"] * 2
    assert slurm.read("log") == "TERM\n"


def test_tasks_on_every_node_are_warned(slurm):
    slurm.lab.add("b", "24G", "--cpus=4")
    slurm.write("task.sh", f"trap 'echo $SLURM_PROCID >> log; exit 0' USR1; {WAITS}")
    job = slurm.sbatch(f"{FIRST_RUN}srun sh task.sh", f"-N2 --signal={SIGNAL}")
    slurm.shows("slurm-1.out", "up\nup")
    slurm(f"scontrol requeue {job}")
    assert slurm.ended(job) == "COMPLETED|0:0" and sorted(slurm.read("log").split()) == ["0", "1"]
