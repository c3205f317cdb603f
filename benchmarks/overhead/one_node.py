"""Measures one worker, and a queue that grows to 110,000 jobs."""

import os
import sys
import time

import psutil

from benchmarks.overhead import peers
from benchmarks.overhead.measure import STAMP, STAMPS, Figure, median_gap, medians, once, program, ratio
from tests.lab import GPUQUEUE, Lab
from tests.slurm import Slurm

IDLE_S = 20
AT_ONCE = 6
IMPORTS = "`import click, redis`"


def rows():
    with Lab(config="") as lab:
        lab.start_redis()
        worker = lab.add("a", ",".join(["24G"] * 8), "-n", 8)
        yield idle_cpu(worker)
        yield supervisor_memory(lab)
        yield from hand_over(lab)
        yield from commands(lab)
        yield from long_queue(lab)
    yield array_poll()
    yield over_tls()


def idle_cpu(worker):
    process = psutil.Process(worker.pid)
    before = sum(process.cpu_times()[:2])
    time.sleep(IDLE_S)
    share = (sum(process.cpu_times()[:2]) - before) / IDLE_S * 100
    return Figure("An idle worker with 8 GPUs", f"over {IDLE_S} s", "one core", share, "%", 1)


def supervisor_memory(lab):
    jobs = lab.client.submit_script("python train.py --seconds 600\n" * AT_ONCE, mem="2G", env=lab.env, cwd=lab.work)
    lab.started(times=AT_ONCE)
    helpers = {pid for start in lab.events("start") for pid in lab.supervisors(start["pid"])}
    mib = sum(psutil.Process(pid).memory_full_info().pss for pid in helpers) / 2**20 / AT_ONCE
    lab.client.wait(lab.client.cancel(jobs))
    return Figure("A running job's supervisor (PSS)", f"{AT_ONCE} jobs", "", mib, " MiB", 10)


def hand_over(lab):
    lab.client.wait(lab.submit(f"{STAMP}\n" * STAMPS, "--lines", "--exclusive", "-d", 0))
    gap_s, (python_s,) = median_gap(lab), medians(program(lab, sys.executable, "-c", "pass"))
    what = "A job's end to the next one's start"
    yield ratio(what, gap_s, "`python -c pass`", python_s, 3)
    yield ratio(what, gap_s, "stock RQ", peers.rq_gap_s(lab))
    if spooler_s := peers.task_spooler_gap_s(lab):
        yield ratio(what, gap_s, "task-spooler", spooler_s)


def commands(lab):
    lines = {"`ls`": ["ls"], "`show`": ["show", 1], "One `submit`": ["submit", "--mem", "1G", "--", "true"]}
    actions = [program(lab, *GPUQUEUE, *words) for words in lines.values()]
    floor_s, *times = medians(program(lab, sys.executable, "-c", "import click, redis"), *actions)
    for what, seconds in zip(lines, times, strict=True):
        yield ratio(what, seconds, IMPORTS, floor_s, 1.75)


def submit_waiting(lab, count):
    (lab.work / "many.sh").write_text(
        "".join(f"python train.py --model resnet50 --output_dir runs/{count}/{n} --seed {n}\n" for n in range(count))
    )
    return once(program(lab, *GPUQUEUE, "submit", "-f", "many.sh", "--mem", "20G", "-d", 0))


def long_queue(lab):
    """Measure commands on a long queue. Its jobs find no room, because an outsider holds half of their GPU."""
    lab.outsider("a", 0, 12000, seconds=3600)
    small_job = program(lab, *GPUQUEUE, "submit", "--wait", "--mem", "2G", "-d", 0, "--", "true")
    ls = program(lab, *GPUQUEUE, "ls")
    submit_waiting(lab, 100)
    few = medians(ls, small_job)
    stock_s = peers.rq_enqueue_s(lab, 10_000)
    lab.env["EXP_PADDING"] = os.urandom(10_000).hex()
    before = lab.redis.info("memory")["used_memory"]
    ten_thousand_s = submit_waiting(lab, 10_000)
    kib = (lab.redis.info("memory")["used_memory"] - before) / 10_000 / 1024
    yield ratio("`submit -f`, 10,000 lines", ten_thousand_s, "RQ's `enqueue_many`", stock_s, 2)
    yield ratio("`submit -f`, 100,000 lines", submit_waiting(lab, 100_000), "10,000 lines", ten_thousand_s, 15)
    yield Figure("Redis memory per waiting job", "with a 20 kB environment", "", kib, " KiB", 3)
    many = medians(ls, small_job)
    for index, what in enumerate(("`ls`", "One small job")):
        yield ratio(f"{what}, 110,000 waiting", many[index], "100 waiting", few[index], 1.5)


def array_poll():
    """Time `sacct` on an array. Its tasks are cancelled first, since those that wait would share one row."""
    with Lab(config="") as lab:
        lab.start_redis()
        lab.add("a", "24G")
        slurm = Slurm(lab)
        lab.run("drain", "a")
        array = slurm.sbatch("python train.py", "--array=0-999 --gpus=1")
        slurm(f"scancel {array}")
        poll = ["sacct", "-o", "JobID,State,NodeList", "--parsable2", "-j", str(array)]
        assert slurm(" ".join(poll)).count("CANCELLED") == 1000
        sacct_s, ls_s = medians(program(lab, *poll), program(lab, *GPUQUEUE, "ls"))
    return ratio("`sacct`, an array of 1,000 tasks", sacct_s, "`ls`", ls_s, 2)


def over_tls():
    """Time `ls` on the lab's own server, beside a plain Redis with the same node and jobs."""
    with Lab(config="") as secure, Lab(config="") as plain:
        secure.serve()
        plain.start_redis()
        for lab in (secure, plain):
            lab.add("a", ",".join(["24G"] * 8))
            lab.submit("python train.py\n" * 100, "--mem", "80G")
        secure_s, plain_s = medians(*(program(lab, *GPUQUEUE, "ls") for lab in (secure, plain)))
    return ratio("`ls` over TLS", secure_s, "in the clear", plain_s, 1.1)
