"""Nothing can check which files a container used, so its rounds need more than a guess to run side by side."""

import pytest

from gpuqueue.local.watch_table import CONTAINER_ENGINES

FIT = "docker run image python fit.py --seed $s"
IN_ORDER, SIDE_BY_SIDE = [[], [-1]], [[], []]


def loop(body):
    return f"for s in 1 2; do\n{body}\ndone"


@pytest.mark.parametrize(
    "launch",
    [
        *(f"{engine} run image python fit.py --seed $s" for engine in CONTAINER_ENGINES),
        f"sudo {FIT}",
        "mpirun -np 1 /usr/bin/apptainer exec a.sif python fit.py --seed $s",
        f'bash -c "cd /tmp; A=1 {FIT}"',
        f"{FIT} --output_dir runs",
        f"{FIT} --output_dir runs --log_dir logs/$s",
        f"{FIT} > fit$s.log",
    ],
)
def test_rounds_in_a_container_run_in_order_unless_they_name_different_outputs(desk, launch):
    assert desk.waits(loop(launch)) == IN_ORDER


@pytest.mark.parametrize(
    "launch",
    [
        f"{FIT} --output_dir runs/$s",
        f"{FIT} --output_dir runs/$GPUQUEUE_JOB_ID",
        f"{FIT} --output_dir runs/$s >> all.log",
        f"{FIT} > scores$s.txt",
        "docker run --workdir /app image python fit.py --out runs/$s",
        'apptainer exec a.sif bash -c "python fit.py --out runs/$s"',
    ],
)
def test_rounds_in_a_container_with_outputs_of_their_own_run_side_by_side(desk, launch):
    assert desk.waits(loop(launch)) == SIDE_BY_SIDE


def test_an_output_inside_another_is_not_different(desk):
    assert desk.waits("for out in r/a r; do docker run image fit --out $out; done") == IN_ORDER


def test_only_the_round_that_repeats_an_output_starts_a_new_wave(desk):
    text = "for out in a b a b; do docker run image python fit.py --out $out; done"
    assert desk.waits(text) == [[], [], [-2, -1], [-2, -1]]


def test_a_list_of_unrelated_programs_in_containers_runs_in_order(desk):
    assert desk.waits("docker run one python a.py\ndocker run two python b.py") == IN_ORDER


def test_an_engine_that_is_only_an_argument_is_no_container(desk):
    assert desk.waits(loop("python fit.py --backend docker --seed $s")) == SIDE_BY_SIDE


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        (loop(f"{FIT} &"), {}),
        (loop(FIT), {"options": {"parallel": True}}),
        (loop(FIT), {"options": {"watch": False}}),
        (loop(f"{FIT}  # gpuqueue: --no-watch"), {}),
        (f"{FIT}\n{FIT}", {"lines": True}),
        ("docker run image python fit.py --seed {s}", {"sweep": {"s": ["1", "2"]}}),
        (f"#SBATCH --array=1-2\n{FIT}", {}),
    ],
)
def test_the_users_word_lets_containers_run_side_by_side(desk, text, arguments):
    assert desk.waits(text, **arguments) == SIDE_BY_SIDE


def test_a_note_says_why_containers_run_in_order(desk):
    assert any("different outputs" in note for note in desk.plan(loop(FIT)).notes)
