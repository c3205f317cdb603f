"""Commands in a new Python, as users start them. Most other tests fork theirs from one that has imported everything."""

import pytest


def test_a_job_goes_from_submit_to_its_log_with_nothing_imported_beforehand(lab):
    lab.fork_servers = None
    lab.add("a")
    (job,) = lab.submit("python train.py --seed 1\n")
    assert "1 succeeded" in lab.run("wait", job).stdout
    assert "succeeded" in lab.run("ls").stdout and "succeeded" in lab.run("show", job).stdout
    assert lab.run("logs", job).stdout.startswith("step ")


@pytest.mark.parametrize("args", [["--help"], ["show", 9], ["submit", "--dry-run", "--json", "-f", "-"]], ids=str)
def test_a_forked_command_answers_as_a_new_one_does(lab, args):
    def answer():
        done = lab.run(*args, input="python train.py --note é\n", code=None)
        return done.returncode, done.stdout, done.stderr

    forked = answer()
    lab.fork_servers = None
    assert answer() == forked
