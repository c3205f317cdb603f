"""What an engine's client is given, by the real library and shim, in a job on cards 1 and 2."""

import json
import shlex
import sys

import pytest

from gpuqueue.shell.container_commands import DOCKER_SWITCH
from gpuqueue.worker.supervision.containers.options import SWITCHES, Arguments
from gpuqueue.worker.watch import build
from gpuqueue.worker.watch.watcher import SHIM
from tests.unit.worker.watch.library.job import Job, write

# It answers the keeper with nothing, and `nvidia-smi -L` with the cards in $PRESENT.
CLIENT = f"""#!{sys.executable} -S
import json, os, sys
if "nvidia-smi" in sys.argv:
    print(*(f"GPU 0: A100 (UUID: GPU-{{name}})" for name in os.environ.get("PRESENT", "")), sep="\\n")
elif "box" in sys.argv and "sh" not in sys.argv:
    print(json.dumps([sys.argv[1:], dict(os.environ)]))
"""
CARDS, RUNTIME = "CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"


@pytest.fixture
def job(tmp_path):
    job = Job(tmp_path, build.HERE / build.built_name(), [])
    write(tmp_path, {f"bin/{name}": CLIENT for name in ("docker", "podman", "apptainer", "sudo")})
    job.plain_env |= {"PATH": f"{tmp_path}/bin:{job.plain_env['PATH']}", "GROWTH": "true"}
    on_cards(job, "1,2", "GPU-b,GPU-c")
    return job


def on_cards(job, cards, uuids):
    settings = {"key": "k", "python": sys.executable, "shim": str(SHIM), "given": "GROWTH"}
    job.submit(cards=cards, uuids=uuids, **settings)


def given(job, line):
    """Return the options after `run` or `exec`, and the variables that they set."""
    words = json.loads(job.bash(line))[0]
    arguments = Arguments(words[words.index("exec" if "exec" in words else "run") + 1 :], SWITCHES)
    return arguments, dict(text.split("=", 1) for text in arguments.values("-e", "--env"))


@pytest.mark.parametrize(
    ("flags", "gpus", "visible"),
    [
        ("--gpus all", '"device=GPU-b,GPU-c"', "0,1"),
        ("--gpus=2", '"device=GPU-b,GPU-c"', "0,1"),
        ("--gpus 8", '"device=GPU-b,GPU-c"', "0,1"),
        ("--gpus 1", '"device=GPU-b"', "0"),
        ("--gpus count=-1", '"device=GPU-b,GPU-c"', "0,1"),
        ("--gpus device=0", '"device=GPU-c"', "0"),
        ("--gpus device=1 -e CUDA_VISIBLE_DEVICES=0", '"device=GPU-b"', "0"),
        ("""--gpus '"device=0,1"'""", '"device=GPU-c,GPU-b"', "0,1"),
        (r'--gpus "\"device=$CUDA_VISIBLE_DEVICES\"" -e CUDA_VISIBLE_DEVICES', '"device=GPU-b,GPU-c"', "0,1"),
        ("""--gpus 'all,"capabilities=compute,video"'""", '"device=GPU-b,GPU-c","capabilities=compute,video"', "0,1"),
        ("--gpus all -eCUDA_VISIBLE_DEVICES=2", '"device=GPU-b,GPU-c"', "1"),
        ("--gpus all --env-file <(env)", '"device=GPU-b,GPU-c"', "0,1"),
        ("--gpus all -e CUDA_VISIBLE_DEVICES=", '"device=GPU-b,GPU-c"', ""),
        ("--privileged --gpus all", '"device=GPU-b,GPU-c"', "1,2"),
        ("--device /dev/nvidia0 --gpus all", '"device=GPU-b,GPU-c"', "GPU-b,GPU-c"),
        ("-dit --gpus all", "all", "1,2"),
        ("-dit --gpus device=5", '"device=GPU-c"', "0"),
    ],
)
def test_dockers_gpus_become_the_jobs(job, flags, gpus, visible):
    arguments, variables = given(job, f"docker run {flags} box")
    assert (arguments.values("--gpus"), variables[CARDS], arguments.rest) == ([gpus], visible, ["box"])


@pytest.mark.parametrize(
    "line",
    [
        "docker run --runtime nvidia box",
        f"docker container run --rm -e {RUNTIME}=all box",
        f"{RUNTIME}=0,1,2,3 docker --debug -H unix:///some.sock run --env {RUNTIME} box",
        f"echo {RUNTIME}=all > vars; docker run --env-file vars box",
        "sudo -u root -E docker run box",
        "python -c \"import subprocess; subprocess.run(['docker', 'run', 'box'], env={'PATH': '$PATH'})\"",
    ],
)
def test_the_runtimes_variable_names_only_the_jobs_cards(job, line):
    assert given(job, line)[1][RUNTIME] == "GPU-b,GPU-c"


def test_podman_gets_cards_by_the_names_of_cdi(job):
    arguments, _ = given(job, "podman run --device nvidia.com/gpu=all --device=/dev/fuse box")
    assert arguments.values("--device") == ["/dev/fuse", "nvidia.com/gpu=1", "nvidia.com/gpu=2"]
    assert given(job, "podman run --gpus all box")[0].values("--gpus") == ["1", "2"]


def test_two_containers_that_a_script_pins_get_a_card_each(job):
    lines = [f"{CARDS}={number} docker run --gpus all box" for number in (0, 1)]
    assert [given(job, line)[0].values("--gpus") for line in lines] == [['"device=GPU-c"'], ['"device=GPU-b"']]


def test_numbers_count_within_the_cards_that_a_container_is_given(job):
    on_cards(job, "0,1,2,3", "GPU-a,GPU-b,GPU-c,GPU-d")
    variables = given(job, f"docker run -e {RUNTIME}=1,2 -e {CARDS}=0,1 box")[1]
    assert (variables[RUNTIME], variables[CARDS]) == ("GPU-b,GPU-c", "0,1")


def test_a_job_without_gpus_gives_its_container_none(job):
    on_cards(job, "", "")
    arguments, variables = given(job, "docker run --gpus all --device nvidia.com/gpu=0 box")
    assert (arguments.values("--gpus", "--device"), variables[RUNTIME], variables[CARDS]) == ([], "void", "")


def test_the_containers_own_command_keeps_its_words_but_for_its_cards(job):
    command = ["bash", "-c", f'{CARDS}="0" fit --gpus all; {CARDS}=$N fit', "-it", "", "naïve \udcff"]
    arguments, _ = given(job, f"docker run --a-new-switch --gpus all --oom-score-adj -5 box {shlex.join(command)}")
    assert arguments.rest == ["box", "bash", "-c", f'{CARDS}="1" fit --gpus all; {CARDS}=$N fit', *command[3:]]


def test_the_queues_variables_get_in_unless_the_line_sets_them(job):
    assert given(job, "docker run box")[1]["GROWTH"] == "true"
    assert given(job, "docker run -e GROWTH=false box")[1]["GROWTH"] == "false"
    assert "GROWTH" not in given(job, "echo GROWTH=false > vars; docker run --env-file vars box")[1]


@pytest.mark.parametrize(("flags", "has_terminal"), [("-it", False), ("-t", True), ("-dit", True)])
def test_a_terminal_is_dropped_only_where_docker_would_refuse_it(job, flags, has_terminal):
    assert given(job, f"docker run {flags} box fit")[0].is_on("-t") == has_terminal


@pytest.mark.parametrize(("present", "visible"), [("abcd", "1,2"), ("cd", "0"), ("", "GPU-b,GPU-c")])
def test_an_exec_gets_the_jobs_cards_as_its_container_numbers_them(job, present, visible):
    assert given(job, f"PRESENT={present} docker exec box fit")[1][CARDS] == visible


@pytest.mark.parametrize("line", ["docker -H ssh://other run --gpus all box", "docker pull box", "sudo ls docker box"])
def test_other_commands_keep_their_words_and_environment(job, line):
    words, env = json.loads(job.bash(line))
    assert words == line.split()[1:] and "LD_PRELOAD" not in env


@pytest.mark.parametrize(("before", "visible"), [("", "1,2"), (f"SINGULARITYENV_{CARDS}=0", "2"), (f"{CARDS}=1", "1")])
def test_apptainer_is_told_the_cards_under_both_its_names(job, before, visible):
    _, env = json.loads(job.bash(f"{before} apptainer exec --nv --cleanenv box fit"))
    assert env[f"APPTAINERENV_{CARDS}"] == env[f"SINGULARITYENV_{CARDS}"] == visible


def test_apptainers_own_flag_is_kept_to_the_jobs_cards(job):
    words, _ = json.loads(job.bash(f"apptainer run --env {CARDS}=0,1,SEED=0 box"))
    assert words == ["run", "--env", f"{CARDS}=2,1,SEED=0", "box"]


def test_no_container_starts_if_the_shim_cannot(job):
    job.submit(python="/nowhere/python", shim=str(SHIM))
    output, errors = job.start("bash", "-c", "docker run --gpus all box").communicate()
    assert not output and "Install the worker where every user can" in errors


def test_the_planner_and_the_shim_agree_on_which_options_take_no_value():
    not_for_run = {"--help", "--latest"}
    assert not {switch for switch in SWITCHES - not_for_run if not DOCKER_SWITCH.fullmatch(switch)}
