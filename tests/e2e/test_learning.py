"""Each measurement serves as many jobs as it safely can."""

from tests.e2e.test_memory import run, submit
from tests.lab import until


def held(lab, command, **options):
    """The job as it waits for a node that is not there."""
    (job,) = submit(lab, command, node="elsewhere", **options)
    return lab.client.job(job)


def test_an_array_costs_three_probes_and_a_task_that_needs_more_ends_the_guessing(lab):
    lab.add("a", "24G,24G")
    # Only the program knows that task 9 is large.
    (lab.work / "task.py").write_text(
        "import os, sys\n"
        "mib = '15000' if os.environ['TASK'] == '9' else '3000'\n"
        "os.execv(sys.executable, [sys.executable, 'train.py', '--mib', mib, '--until', 'done'])\n"
    )
    tasks = submit(lab, "for n in 1 2 3 4 5; do TASK=$n python task.py; done\n")
    until(lambda: all(lab.client.job(task).peak_mib == 3000 for task in tasks))
    assert [lab.client.job(task).mem_source for task in tasks] == ["probe"] * 3 + ["similar"] * 2
    assert "differ only in options that have changed no peak" in lab.run("show", tasks[-1].id).stdout
    assert held(lab, "TASK=6 python task.py").mem_mib == 3750
    assert held(lab, "TASK=6 python task.py", restart="never").mem_mib is None

    tasks = [*tasks, *submit(lab, "TASK=9 python task.py")]
    until(lambda: held(lab, "TASK=7 python task.py").mem_mib is None)
    (lab.work / "done").touch()
    assert {job.state for job in lab.client.wait(tasks, timeout=90)} == {"succeeded"}


def test_two_batch_sizes_serve_a_third_until_it_is_remeasured(lab):
    lab.add("a", "24G,24G")
    command = "python train.py --model resnet50 --until done --batch-size"
    first = submit(lab, f"{command} 32\n{command} 64\n")
    until(lambda: held(lab, f"{command} 128").mem_source == "batch_size")
    assert held(lab, f"{command} 128").mem_mib == 9180 * 1.25
    lab.client.cancel(first)
    lab.client.wait(first, timeout=90)
    assert held(lab, f"{command} 128", remeasure=True).mem_mib is None


def test_a_kind_that_never_touched_its_gpu_reserves_next_to_nothing_until_it_does(lab):
    lab.add("a", "24G")
    (lab.work / "tally.py").write_text("import time\ntime.sleep(3)\n")
    run(lab, "python tally.py")
    (lab.work / "tally.py").write_text("import os\nos.system('python train.py --mib 5000 --until done')\n")
    (again,) = submit(lab, "python tally.py")
    assert lab.client.job(again).mem_source == "no_gpu"
    until(lambda: held(lab, "python tally.py").mem_mib == 6250)


def test_light_jobs_share_beyond_three(lab):
    lab.add("a", "24G")
    submit(lab, "for seed in 1 2 3 4 5; do python train.py --util 13 --until done --seed $seed; done\n")
    lab.started(times=5)
    assert lab.most_at_once() == 5
