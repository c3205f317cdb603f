import tracemalloc

from hypothesis import given
from hypothesis import strategies as st

from gpuqueue.planner.exports import MAX_PLAIN, following

MANY = "".join(f"export EXP_{n}=v{n}\n" for n in range(MAX_PLAIN + 5))


@given(st.lists(st.dictionaries(st.sampled_from("abcd"), st.sampled_from(["1", "2", None]))), st.randoms())
def test_changes_read_the_same_in_any_order(rows, random):
    shared = {f"V{n}": "x" for n in range(MAX_PLAIN - 1)}
    env, pairs = {}, []
    for row in rows:
        env = following(env, shared | row)
        pairs.append((env, shared | row))
    random.shuffle(pairs)
    assert all(dict(env) == expected for env, expected in pairs)


def test_jobs_with_many_variables_get_those_that_bash_gives(desk):
    lines = "python a.py\nexport EXP_3=new\npython a.py\nunset EXP_4 EXP_GIVEN\npython a.py && EXP_5= && python b.py"
    desk.assert_same_as_bash(MANY + lines)


def test_the_jobs_id_reaches_a_job_with_many_variables(desk):
    (step,) = desk.plan(MANY + "export EXP_ID=$GPUQUEUE_JOB_ID\npython a.py").steps
    assert (step.prelude, len(step.env)) == ('export EXP_ID="$GPUQUEUE_JOB_ID"', MAX_PLAIN + 5)


def test_the_latest_of_many_variables_names_the_jobs(desk):
    steps = desk.plan(MANY + "for s in 1 2; do export A_SEED=$s; python a.py; done").steps
    assert [step.name for step in steps] == ["A_SEED=1", "A_SEED=2"]


def test_a_new_variable_for_each_job_costs_the_same_however_many_came_before():
    def kept_bytes(jobs):
        variables = [(f"V{n}", "x") for n in range(jobs)]
        tracemalloc.start()
        envs = [{}]
        for count in range(jobs):
            envs.append(following(envs[-1], dict(variables[:count])))
        size, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return size

    assert kept_bytes(800) < 2.2 * kept_bytes(400)


def test_too_many_variables_are_refused(desk, monkeypatch):
    monkeypatch.setattr("gpuqueue.planner.evaluate.state.MAX_EXPORTS", MAX_PLAIN)
    assert "more than 100 variables" in desk.refusal(MANY + "python a.py")
