"""The lines of one container's life are one job, and do there what they do in bash."""

import subprocess
import sys

import pytest

# Prints an id for a new container, and otherwise acts as the stand-in for Python does.
DOCKER = """#!/bin/bash
python docker "$@" > /dev/null 2>&1 || exit
[[ $1 != create && $2 != -d ]] || echo "$*" | sha256sum | cut -c1-64
"""
SERVER = "docker run -d --name srv box sleep infinity"
TRAINERS = "for i in 1 2; do docker run -d --name run$i box python fit.py --out runs/$i; done\n"


@pytest.fixture(autouse=True)
def docker(desk):
    (desk.programs / "docker").write_text(DOCKER)
    (desk.programs / "docker").chmod(0o755)


@pytest.mark.parametrize(
    "life",
    [
        'c=$(docker run -d box serve $s)\n[ -n "$c" ] || exit 1\ndocker exec ${c:0:12} fit\ndocker stop "$c"',
        "c=`docker create box fit $s`\ndocker start -a $c\ndocker cp $c:/out out$s\ndocker rm $c",
        "start() { docker run -d box serve $1; }\nc=$(start $s)\necho $c > id$s.txt\ndocker kill $c",
        "export EXP_ID=$(docker run -d box serve $s)\npython ask.py\ndocker rm -f $EXP_ID; unset EXP_ID",
        "a=$(docker run -d one $s)\ncd /; b=$(docker run -d two $s); cd $WORK\ndocker stop $a $b",
        "{ c=$(docker run -d box $s); docker exec $c fit; docker stop $c; } | tee -a all.log",
        "( c=$(docker run -d box $s); docker exec $c fit; docker stop $c ) & wait",
        "docker run -d --name s$s box\npython ask.py $s\ndocker container rm -f s$s",
        "docker run -d --name s$s box\ndocker exec s$s a &\ndocker exec s$s b &\nwait\ndocker stop -t 5 s$s",
        "docker run --name s$s box &\ndocker exec s$s fit\ndocker stop s$s",
        "docker create --name s$s box\ndocker start s$s\ndocker wait s$s\ndocker rm s$s",
        "docker run -d --name s$s box fit\ndocker wait s$s\ndocker rm -f s$s",
    ],
)
def test_each_round_of_a_containers_life_is_one_job_that_does_what_bash_does(desk, life):
    text = f"for s in 1 2; do\n{life}\ndone"
    assert len(desk.commands(text)) == 2
    if " box &" not in life:  # nothing waits for that client
        desk.assert_same_as_bash(text)


def test_an_id_in_a_called_script_is_one_job_for_each_call(desk):
    files = {"one.sh": "set -e\nc=$(docker create box fit $1)\ndocker start -a $c\n"}
    desk.assert_same_as_bash(text := "for s in 1 2; do bash one.sh $s; done", files=files)
    desk.reset(files)
    assert len(desk.commands(text)) == 2


def test_rounds_with_ids_and_outputs_of_their_own_run_side_by_side(desk):
    life = "c=$(docker run -d box)  # gpuqueue: --mem 1G\ndocker exec $c python fit.py --out runs/$s"
    assert desk.waits(text := f"for s in 1 2; do\n{life}\ndone") == [[], []]
    assert [step.options for step in desk.plan(text).steps] == [{"mem": 1024}] * 2


@pytest.mark.parametrize("ending", ["", "apptainer instance stop db\n", "apptainer instance stop --all\n"])
def test_an_instance_is_one_job_through_its_last_use(desk, ending):
    text = f"apptainer instance start --nv a.sif db\napptainer exec instance://db python fit.py\n{ending}python plot.py"
    assert [step.name for step in desk.plan(text).steps] == ["fit.py", "plot.py"]


def test_a_life_is_named_by_its_program_and_not_by_the_lines_around_it(desk):
    text = "c=$(docker create box python fit.py)\ndocker start $c\ndocker exec $c mkdir out\ndocker rm -f $c"
    assert [step.name for step in desk.plan(text).steps] == ["fit.py"]


def test_a_sleep_is_kept_only_inside_a_life(desk):
    first, second = desk.commands(f"{SERVER}\nsleep 5\ndocker stop srv\nsleep 6\npython plot.py")
    assert "sleep 5" in first and "sleep 6" not in first + second


@pytest.mark.parametrize(
    ("text", "is_stopped"),
    [
        (f"{SERVER}\ndocker exec srv fit --fail\ndocker stop srv", True),
        (f"{SERVER}\ndocker exec srv fit --fail &\nwait\ndocker stop srv", True),
        (f"set -e\n{SERVER}\ndocker exec srv fit --fail\ndocker stop srv", False),
        (f"set -e\ntrap 'docker stop srv' EXIT\n{SERVER}\ndocker exec srv fit --fail", True),
        (f"set -e\nend() {{ docker stop srv; }}\n{SERVER}\ntrap end INT EXIT\npython fit.py --fail", True),
    ],
)
def test_a_failed_launch_fails_the_job_whatever_cleans_up(desk, text, is_stopped):
    assert desk.run(desk.plan(text)) == [1]
    assert any("stop srv" in launch for launch in desk.launches()) == is_stopped


def test_a_trap_can_end_a_container_by_its_id(desk):
    desk.assert_same_as_bash("c=$(docker run -d box)\ntrap 'docker rm -f $c' EXIT\ndocker exec $c fit")


def test_a_life_has_the_cards_of_all_its_containers(desk):
    text = "for i in 0 1; do docker run -d --gpus device=$i --name s$i box; done\npython ask.py\ndocker stop s0 s1"
    assert [step.hints["gpus"] for step in desk.plan(text).steps] == [2]
    assert desk.plan(f"{SERVER}\ndocker stop srv").steps[0].hints.get("gpus", 1) == 1


def test_detached_trainers_stay_a_job_each_and_their_chores_take_no_gpu(desk):
    text = TRAINERS + "docker wait run1 run2\ndocker rm -f run1 run2"
    assert desk.waits(text, options={"parallel": True}) == [[], [], [-2, -1], [-3, -2, -1]]
    assert [step.hints.get("gpus") for step in desk.plan(text).steps] == [None, None, 0, 0]


def test_trainers_whose_ids_are_collected_get_names(desk):
    text = 'for i in 1 2; do ids+=($(docker run -d box fit --out r$i)); done\ndocker wait "${ids[@]}"'
    one, two, last = map(str.split, desk.commands(text))
    assert last == ["docker", "wait", *(words[words.index("--name") + 1] for words in (one, two))]
    assert desk.waits(text) == [[], [], [-2, -1]]


def test_a_wait_for_removed_trainers_is_a_wait_for_their_jobs(desk):
    assert desk.waits(TRAINERS.replace("-d", "-d --rm") + "docker wait run1 run2\npython a.py") == [[], [], [-2, -1]]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (TRAINERS.replace("-d", "-d --rm") + "docker logs run1", "Drop --rm"),
        ("c=$(docker run -d box)\nstatus=$(docker wait $c)", "`docker wait ID`"),
        ("if c=$(docker run -d box); then python a.py; fi", "exit status"),
        ("c=$(docker run -d box)\nexport URL=http://$c\npython a.py", "--name"),
        ("sbatch start.sh\ndocker exec srv fit", "one batch script"),
    ],
)
def test_what_cannot_be_one_job_is_refused(desk, text, said):
    desk.reset({"start.sh": f"#!/bin/bash\n{SERVER}\n"})
    assert said in desk.refusal(text)


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("for s in 1 2; do docker run --rm --name a box fit --out r/$s; done", {}),
        ("for s in 1 2; do sudo podman run --name=a box fit $s; done", {"options": {"parallel": True}}),
        ("docker run --rm --name a box fit {s}", {"sweep": {"s": ["1", "2"]}}),
        ("cd /; docker run --rm --name a box fit\nbash -c 'docker run --name a box fit'", {"lines": True}),
        ("#SBATCH --array=1-2\ndocker run --rm --name a box fit", {}),
    ],
)
def test_launches_that_share_a_name_run_in_order(desk, text, arguments):
    assert desk.waits(text, **arguments) == [[], [-1]]


@pytest.mark.parametrize(
    "launch", ["docker run --name a{id} box fit {s}", "docker exec dev fit {s}", "docker run box fit --name a {s}"]
)
def test_other_names_order_nothing(desk, launch):
    assert desk.waits(launch, sweep={"s": ["1", "2"]}) == [[], []]


@pytest.mark.parametrize(
    ("flags", "ports"),
    [
        ("-p 6006:6006", ("6006",)),
        ("-dp 127.0.0.1:8080:80/tcp", ("8080",)),
        ("--publish=7000-7001:80-81 -p9000:1", ("7000", "7001", "9000")),
        ("-p 6006 -p 127.0.0.1::6007", None),
    ],
)
def test_published_ports_are_reserved_against_all_jobs(desk, flags, ports):
    assert desk.plan(f"docker run {flags} box fit").steps[0].hints.get("ports") == ports


@pytest.mark.parametrize(
    ("launch", "name"),
    [
        ("docker run --rm --gpus=all box python fit.py --seed $s", "seed=1"),
        ('podman run -v /usr:/usr:ro -u 1234 box sh -c "cd /w; python fit.py --seed $s"', "seed=1"),
        ("docker run --rm -e SEED=$s box", "SEED=1"),
        ("docker run --rm box:$s python fit.py", "image=box:1"),
    ],
)
def test_a_job_is_named_by_what_runs_in_its_container(desk, launch, name):
    assert desk.plan(f"for s in 1 2; do {launch}; done").steps[0].name == name


def test_jobs_are_linked_by_what_runs_in_their_containers(desk):
    plan = desk.plan("docker run --gpus all box python prepare.py\ndocker run --rm box python fit.py")
    assert [gate.reason for gate in plan.gates] == ["by its name, prepare.py is a first step"]


@pytest.mark.parametrize("start", ["NV_GPU=0,1 ", "export NV_GPU='0 1'; "])
def test_nvidia_docker_is_an_engine(desk, start):
    text = f"for s in 1 2; do {start}nvidia-docker run box python fit.py --seed $s; done"
    assert desk.waits(text) == [[], [-1]]
    assert [step.hints["gpus"] for step in desk.plan(text).steps] == [2, 2]


def test_a_script_without_containers_imports_no_code_for_them():
    code = """import sys; from gpuqueue.planner import plan_script
plan_script(b'for s in $(seq 2); do python a.py $s; done', source='-', args=[], cwd='/', env={})
print([name for name in sys.modules if 'container' in name or 'spans' in name])"""
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert imported == "['gpuqueue.planner.link.containers']\n"
