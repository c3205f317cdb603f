"""Jobs in real containers of Docker and Podman, on simulated GPUs."""

import os
import signal

import pytest

from tests.checkouts import write
from tests.e2e.containers import engines
from tests.lab import alive, signal_together, until
from tests.saver import SAVES_ON_TERM

pytestmark = [pytest.mark.root, pytest.mark.slow]

TRAIN = "with-driver train.py"
SAVER = f"{SAVES_ON_TERM}open('ready', 'w').close()\ntime.sleep(600)\n"
DEAF = "import signal\nsignal.signal(signal.SIGTERM, signal.SIG_IGN)\nimport train\ntrain.main()\n"


@pytest.fixture(scope="session", params=["podman", "docker"])
def started_engine(request):
    with getattr(engines, request.param)() as engine:
        yield engine


@pytest.fixture
def engine(started_engine, lab, monkeypatch):
    lab.env |= started_engine.env
    for name, value in started_engine.env.items():
        monkeypatch.setenv(name, value)
    yield started_engine
    started_engine.remove_all()


def submit(lab, script, **options):
    """Submit a shell script as one job, so that the planner does not see its engine."""
    name = f"script{len(list(lab.work.glob('script*')))}.sh"
    write(lab.work, {name: script})
    return lab.client.submit(["bash", name], **options)


def ended(lab, job):
    return lab.client.wait(job, timeout=120)[0]


def start_dev_container(lab, engine, flags="--gpus all"):
    engine.by_hand(f"{engine.run_line(lab)} -d --name dev {flags} box sleep infinity")


def process_on(lab, gpu):
    return until(lambda: [one for one in lab.node("a")["gpus"][gpu]["processes"] if one["job"]], 60)[0]


def test_a_line_runs_unchanged_on_its_jobs_card_and_is_measured(lab, engine):
    lab.add("a", "24G,24G,24G", "-d", 2)
    line = f"{engine.run_line(lab)} -it --rm --gpus all -e CUDA_VISIBLE_DEVICES=0 box {TRAIN} --mib 5000 --until done"
    (job,) = lab.submit(line + "\n")
    assert lab.started()["gpus"] == [2]
    until(lambda: lab.client.job(job).peak_mib == 5000, 60)
    assert process_on(lab, 0)["job"] == job
    (lab.work / "done").touch()
    assert (ended(lab, job).state, lab.client.job(job).reason) == ("succeeded", "")


def test_an_exec_uses_its_jobs_card_and_a_cancel_ends_only_its_program(lab, engine):
    lab.add("a", "24G,24G", "-d", 1)
    start_dev_container(lab, engine)
    job = submit(lab, f"{engine.name} exec -it dev sh -c '{TRAIN} --mib 3000 --until never; touch scored'")
    started = lab.started()
    assert started["gpus"] == [1]
    until(lambda: lab.client.job(job).peak_mib == 3000, 60)
    lab.client.cancel(job)
    assert ended(lab, job).state == "cancelled" and not alive(started["pid"])
    assert engine.running() == ["dev"] and not (lab.work / "scored").exists()


def test_an_exec_is_refused_where_the_container_lacks_the_jobs_card(lab, engine):
    lab.add("a", "24G,24G", "-d", 1)
    other_card = (lab.state("a") / "workers/a/gpus/gpus").read_text().split()[0]
    start_dev_container(lab, engine, f"-e NVIDIA_VISIBLE_DEVICES={other_card}")
    job = ended(lab, submit(lab, f"{engine.name} exec dev {TRAIN}"))
    assert job.state == "failed" and "dev does not have this job's GPU (1)" in lab.client.logs(job)
    assert not lab.events()


@pytest.mark.parametrize(
    "rest",
    [
        "--rm box bash -c 'bash run.sh && touch scored' | cat\ntouch scored",
        "-d --restart always box bash -c 'trap true EXIT; python3 fit.py && touch scored'",
    ],
)
def test_a_cancel_lets_a_program_behind_shells_save_and_nothing_else_run(lab, engine, rest):
    lab.add("a")
    write(lab.work, {"fit.py": SAVER, "run.sh": "python3 fit.py\ntouch scored\n"})
    job = submit(lab, f"{engine.run_line(lab)} {rest}", grace=300)
    until((lab.work / "ready").exists, 60)
    lab.client.cancel(job)
    until(lambda: lab.client.logs(job).count("saving") > 50, 60)  # longer than a reader or a shell is waited for
    (lab.work / "go").touch()
    assert ended(lab, job).state == "cancelled"
    assert (lab.work / "saved").exists() and not (lab.work / "scored").exists() and not engine.running()


def test_a_cancel_spares_a_container_that_the_job_has_only_attached_to(lab, engine):
    lab.add("a")
    engine.by_hand(f"{engine.run_line(lab)} -d --name dev box sh -c 'while echo up; do sleep 0.1; done'")
    job = submit(lab, f"{engine.name} start -a dev", grace=1)
    until(lambda: "up" in lab.client.logs(job), 60)
    lab.client.cancel(job)
    assert ended(lab, job).state == "cancelled" and engine.running() == ["dev"]


def test_a_container_that_ignores_term_is_killed_before_its_memory_is_given_out(lab, engine):
    lab.add("a")
    write(lab.work, {"deaf.py": DEAF})
    line = (
        f"PYTHONPATH=. {engine.run_line(lab)} -e PYTHONPATH --gpus 1 box with-driver deaf.py --mib 20000 --until never"
    )
    first = submit(lab, line, mem="20G", grace=2)
    process_on(lab, 0)
    second = lab.client.submit(["python", "train.py", "--mib", "20000"], mem="20G", restart="never")
    lab.client.cancel(first)
    assert ended(lab, first).state == "cancelled" and not engine.running()
    assert ended(lab, second).state == "succeeded" and not lab.events("oom")


@pytest.mark.parametrize("limit_s", [0.1, 3])
def test_a_time_limit_ends_a_container_even_as_it_starts(lab, engine, limit_s):
    lab.add("a")
    job = submit(lab, f"{engine.run_line(lab)} box sleep 600", time_limit=limit_s, grace=300)
    assert ended(lab, job).failure == "time_limit" and not engine.running()


def test_the_warning_signal_reaches_the_program(lab, engine):
    lab.add("a")
    write(lab.work, {"fit.py": SAVER.replace("SIGTERM", "SIGUSR1"), "go": ""})
    line = f"{engine.run_line(lab)} --rm box python3 fit.py\ntouch scored"
    job = submit(lab, line, signal="USR1@1h", time_limit="2h")
    until((lab.work / "ready").exists, 60)
    lab.client.update(job, time_limit=3601)
    assert ended(lab, job).failure == "time_limit"
    assert (lab.work / "saved").exists() and not (lab.work / "scored").exists()


def test_a_container_ends_with_its_supervisor(lab, engine):
    lab.add("a")
    job = submit(lab, f"echo $$ > pid; {engine.run_line(lab)} box {TRAIN} --until never; true", restart="never")
    process_on(lab, 0)
    signal_together(lab.supervisors(int((lab.work / "pid").read_text())), signal.SIGKILL)
    assert ended(lab, job).state == "failed" and not engine.running()


def test_a_job_lasts_while_its_detached_container_works_and_takes_its_output_and_exit_code(lab, engine):
    lab.add("a")
    busy = "import os, sys\nprint('busy')\nwhile not os.path.exists('done'): pass\nsys.exit('ValueError: no data')\n"
    write(lab.work, {"busy.py": busy})
    job = submit(lab, f"id=$({engine.run_line(lab)} -d --rm --gpus all box python3 busy.py)\necho $$ > pid")
    until(lambda: "busy" in lab.client.logs(job) and (lab.work / "pid").exists(), 60)
    until(lambda: not alive(int((lab.work / "pid").read_text() or os.getpid())))
    (lab.work / "done").touch()
    assert (ended(lab, job).state, lab.client.job(job).exit_code) == ("failed", 1)


@pytest.mark.parametrize(
    ("script", "exit_code"),
    [
        ("ENGINE rm -f fit; RUN -d --rm --name fit box sh -c 'exit 3'", 3),
        ("id=$(CREATE box sh -c 'exit 3'); ENGINE start $id; ENGINE wait $id", 3),
        ("id=$(RUN -d box sleep 600); ENGINE kill $id", 0),
        ("RUN -d box sleep 600; exit 4", 4),
    ],
)
def test_a_detached_containers_failure_counts_unless_the_job_has_stopped_it(lab, engine, script, exit_code):
    lab.add("a")
    run = engine.run_line(lab)
    script = script.replace("RUN", run).replace("CREATE", run.replace(" run ", " create ", 1))
    assert ended(lab, submit(lab, script.replace("ENGINE", engine.name))).exit_code == exit_code
    assert not engine.running()


def test_an_idle_container_is_left_running_for_later_jobs(lab, engine):
    lab.add("a", "24G,24G")
    job = ended(lab, submit(lab, f"{engine.run_line(lab)} -dt --gpus all --name dev box sleep infinity"))
    assert (job.state, job.reason) == ("succeeded", "it left an idle container running")
    job = ended(lab, submit(lab, f"{engine.name} exec dev {TRAIN}", devices=[1]))
    assert job.state == "succeeded" and lab.started()["gpus"] == [1]


def test_a_restart_does_not_fail_on_the_name_of_the_last_attempts_container(lab, engine):
    lab.add("a")
    job = submit(lab, f"{engine.run_line(lab)} --name fit box sh -c 'exit $((2 - GPUQUEUE_ATTEMPT))'", retries=1)
    assert ended(lab, job).state == "succeeded"
    assert sorted(engine("ps", "-a", "--format", "{{.Names}}").split()) == ["fit", "fit-before-attempt-2"]


@pytest.mark.parametrize("started_engine", ["docker"], indirect=True)  # Podman runs a user's containers as that user
@pytest.mark.parametrize("how", ["run", "exec"])
def test_roots_container_is_measured_and_ended_by_a_worker_that_is_not_root(lab, engine, how):
    # It can read all files, as it must for this checkout, but can neither signal root's processes nor look into them.
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    nobody += ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
    lab.client.submit(["true"], gpus=0)
    for folder, _, names in os.walk(lab.root):
        for path in (folder, *(os.path.join(folder, name) for name in names)):
            os.chown(path, 65534, 65534)
    lab.spawn("a", *nobody, "gpuqueue", "worker", "--name", "a", "--simulate", "24G")
    until(lambda: lab.node("a").get("state") == "up")
    start_dev_container(lab, engine)
    write(lab.work, {"fit.py": f"{SAVES_ON_TERM}sys.path.append('.')\nimport train\ntrain.main()\n", "go": ""})
    line = f"{engine.run_line(lab)} --gpus all box" if how == "run" else "docker exec dev"
    words = f"{line} sh -c 'with-driver fit.py --mib 3000 --until never; sleep 600'"
    lab.spawn("login", *nobody, "gpuqueue", "submit", "--grace", "300", "--", "bash", "-c", words).wait()
    until(lambda: lab.client.job(2).peak_mib == 3000, 60)
    lab.client.cancel(2)
    assert ended(lab, 2).state == "cancelled" and (lab.work / "saved").exists() and engine.running() == ["dev"]
